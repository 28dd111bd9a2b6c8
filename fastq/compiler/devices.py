"""The devices that `device=` can name."""

from fastq.compiler.kernels import CPU, Device
from fastq.runtime.checks import one_of

DEVICES = "cpu", "cuda"


def find_device(name: str) -> Device:
    """The device that `device=` names, or an error that says what it lacks."""
    if one_of("device", name, DEVICES) == "cpu":
        return CPU
    from fastq.compiler.cuda import the_gpu

    return the_gpu()
