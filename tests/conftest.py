import os

from hypothesis import settings

os.environ.setdefault("MPLBACKEND", "Agg")

# No deadline, since an example may wait for a kernel to compile.
settings.register_profile("fastq", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("fastq")
