import numpy as np
import psutil
import pytest

from fastq.runtime import memory
from fastq.runtime.memory import aligned_zeros

MIB = 2**20


@pytest.mark.parametrize("shape", [(3, 5), (2**19 + 1, 2)])
def test_zeros_begin_on_a_cache_line(shape):
    array = aligned_zeros(shape, np.float64)
    assert array.shape == shape and array.ctypes.data % 64 == 0 and not array.any()


@pytest.mark.parametrize(
    ("groups", "files", "environment", "expected"),
    [
        (None, {}, {}, None),
        ("0::/", {"memory.max": "max"}, {}, None),
        ("0::/", {"memory.max": 5 * MIB}, {}, 5 * MIB),
        ("0::/slurm/job/step", {"slurm/job/step/memory.max": "max", "slurm/job/memory.max": 7 * MIB}, {}, 7 * MIB),
        ("0::/slurm/job", {"slurm/other/memory.max": MIB}, {}, None),
        ("5:cpu:/a\n4:memory:/slurm/job", {"memory/slurm/job/memory.limit_in_bytes": 9 * MIB}, {}, 9 * MIB),
        ("4:memory:/docker/unmounted", {"memory/memory.limit_in_bytes": 3 * MIB}, {}, 3 * MIB),
        (None, {}, {"SLURM_MEM_PER_NODE": "100"}, 100 * MIB),
        (None, {}, {"SLURM_MEM_PER_NODE": "0"}, None),
        (None, {}, {"SLURM_MEM_PER_CPU": "10", "SLURM_CPUS_ON_NODE": "4"}, 40 * MIB),
    ],
)
def test_the_limit_is_that_of_the_machine_container_or_job(tmp_path, monkeypatch, groups, files, environment, expected):
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    for name, text in (files | ({"own": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    for name in "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU", "SLURM_CPUS_ON_NODE":
        monkeypatch.setenv(name, environment.get(name, ""))
    assert memory.memory_limit.__wrapped__() == (expected or psutil.virtual_memory().total)
