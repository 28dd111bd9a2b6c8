"""Runs the real host code (compile, link, copy, launch) against `fake_driver.c`, and prints what it did as JSON.

No kernel is executed, so results mean nothing here.
"""

import ctypes
import json
import re

import numpy as np

import fastq as fq
from fastq.compiler.cuda import the_gpu
from fastq.plan.methods import cuda as planning
from tests.cuda import cases

# A product with no rounding mode may be fused later, which changes nothing only if it is by a power of two.
FUSABLE = r"\b(?:fma|mad)\.[\w.]*f(?:32|64)|\bmul\.f(?:32|64)(?!.*0d...0{13};)|\.approx\b|\.ftz\b"
DRIVER = ctypes.CDLL("libcuda.so.1")


def counter(name):
    return ctypes.c_size_t.in_dll(DRIVER, name).value


def fusable_in(kernel):
    """After link-time optimisation, which is the code that a GPU gets."""
    return [x for compiled in kernel.overloads.values() for x in re.findall(FUSABLE, compiled.inspect_lto_ptx(None))]


def last_launch():
    return {"blocks": counter("last_blocks"), "threads": counter("last_blocks") * counter("last_threads")}


found = {"fusable": {}}
for case in cases.LEARNING:
    cases.train(case, "cuda")
    found["fusable"][case] = fusable_in(next(reversed(the_gpu()._kernels.values())))

sent = counter("bytes_sent")
large = fq.envs.garnet(100_000, 8, 1)
fq.train(large, fq.QLearning(q0=1), seeds=20_000, steps=10, points=1, keep_q=False, device="cuda")
found["large tables"] = last_launch() | {"bytes sent": counter("bytes_sent") - sent}

for case in "masked", "dense":
    mdp = cases.models()[case]
    fq.bellman(mdp, np.zeros(mdp.n_states), device="cuda")
    found[case] = last_launch()
found["fusable in planning"] = fusable_in(planning.dense_row_values)
print(json.dumps(found))
