"""Compiles each kernel that the cases launch, for sm_90 and without a GPU, and prints what its PTX holds as JSON."""

import contextlib
import json
import re
from types import SimpleNamespace

import numba.cuda.dispatcher
import numpy as np
from cuda.core import Linker, LinkerOptions, ObjectCode
from numba import cuda
from numba.cuda.typing.typeof import typeof

import fastq as fq
from fastq.compiler import cuda as runtime
from fastq.plan.methods import cuda as planning
from tests.cuda import cases

# A product with no rounding mode may be fused later, which changes nothing only if it is by a power of two.
FUSABLE = r"\b(?:fma|mad)\.[\w.]*f(?:32|64)|\bmul\.f(?:32|64)(?!.*0d...0{13};)|\.approx\b|\.ftz\b"
found = {}


class LaunchedError(Exception):
    """Stops a run at its first launch."""


def compile_kernel(name, kernel, arguments):
    signature = tuple(map(typeof, arguments))
    ptx = cuda.compile(kernel.py_func, signature, device=False, abi="numba", cc=(9, 0))[0]
    cubin = Linker(ObjectCode.from_ptx(ptx.encode()), options=LinkerOptions(arch="sm_90")).link("cubin")
    found[name] = {"sm_90": ".target sm_90" in ptx and len(cubin.code) > 0, "fusable": re.findall(FUSABLE, ptx)}


def learning_launch(kernel, blocks, threads, *arguments):
    compile_kernel(case, kernel, arguments)
    raise LaunchedError


def planning_launch(kernel, blocks, threads, *arguments):
    compile_kernel(kernel.__name__, kernel, arguments)
    if kernel is planning.back_up_states:
        raise LaunchedError


# Host arrays have the types of device arrays, which is all that compiling needs.
numba.cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(9, 0))
cuda.is_available, cuda.to_device, cuda.device_array = lambda: True, np.array, np.empty
runtime.Gpu.free_bytes, runtime.launch, planning.launch = lambda self: 2**30, learning_launch, planning_launch
runtime.Gpu.interrupt = lambda self, alarm: None

for case in cases.LEARNING:
    with contextlib.suppress(LaunchedError):
        cases.train(case, "cuda")
for case in "masked", "dense":
    with contextlib.suppress(LaunchedError):
        fq.solve(cases.models()[case], device="cuda")
print(json.dumps(found))
