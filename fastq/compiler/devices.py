"""The devices that `device=` can name."""

from fastq.compiler.processor import CPU, Processor
from fastq.runtime.checks import one_of

DEVICES = "cpu", "cuda"


def find_device(name: str) -> Processor:
    """The device that `device=` names, or an error that says what it lacks."""
    if one_of("device", name, DEVICES) == "cpu":
        return CPU
    from fastq.compiler.cuda import the_gpu

    return the_gpu()
