import compileall
import gc
import os
import signal
from pathlib import Path

from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")

# A shell's background job ignores Ctrl-C, and so would its children. The tests that send one would then never end.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No deadline, since an example may wait for a kernel to compile.
settings.register_profile("fastq", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("fastq")


def pytest_configure():
    """Dozens of tests start a process, which must not have to compile fastq's source, even where Python saves none."""
    compileall.compile_dir(Path(__file__).parents[1] / "fastq", quiet=2)


def pytest_collection_finish():
    """What has been imported lasts to the end, so the garbage collector need not go through it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)
