import gc
import os

from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")

# No deadline, since an example may wait for a kernel to compile.
settings.register_profile("fastq", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("fastq")


def pytest_collection_finish():
    """What has been imported lasts to the end, so the garbage collector need not go through it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
