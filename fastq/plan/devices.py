"""Which device a solve runs on."""

from fastq.compiler.devices import find_device
from fastq.plan.run import Run


def run_class(device: str, gamma: float = 0, horizon: int | None = None, method: str = "auto") -> type[Run]:
    """The kind of `Run` for this device. What a GPU cannot do is refused, and never done on the CPU in its place."""
    if device == "cuda":
        refusals = {
            "gamma=1": gamma == 1,
            "horizon=": horizon is not None,
            f"method={method!r}": method in ("gauss_seidel", "policy_iteration"),
        }
        for what in filter(refusals.get, refusals):
            raise ValueError(f"{what} does not run on device='cuda'; use device='cpu'")
    if find_device(device).name == "cpu":
        return Run
    from fastq.plan.cuda import GpuRun

    return GpuRun
