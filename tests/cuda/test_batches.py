"""A GPU's batches and tables, as compiled code. The CPU stands in for the device, with one lane and its own copies."""

import numpy as np
import pytest

import fastq as fq
from fastq.compiler.kernels import Device, map_leaves
from fastq.train import episode_storage, running, trainer
from tests.agents.test_memory import Everything
from tests.cuda import cases


class StandIn(Device):
    name = "cuda"

    def __init__(self):
        super().__init__()
        self.room = 2**30
        self.launches = []

    def free_bytes(self):
        return self.room

    def put(self, nest):
        return map_leaves(lambda leaf: leaf.copy(), nest)

    def fetch(self, held, into):
        into[...] = held

    def _launch(self, compiled, leaves, n_items):
        self.launches.append(n_items)
        compiled(leaves)


GPU = StandIn()
MASKED = cases.models()["masked"]


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    real = running.find_device
    monkeypatch.setattr(running, "find_device", lambda name: GPU if name == "cuda" else real(name))
    monkeypatch.setattr(GPU, "launches", [])
    return GPU


@pytest.mark.parametrize("keep_q", [True, False])
@pytest.mark.parametrize("q0", [2.0, np.arange(36.0).reshape(12, 3), np.arange(252.0).reshape(7, 12, 3)], ids=np.ndim)
def test_batches_that_span_agents_give_each_its_own_start(gpu, monkeypatch, keep_q, q0):
    monkeypatch.setattr(gpu, "room", 6000)
    agents = [fq.QLearning(q0=q0), fq.QLearning(q0=-q0), fq.QLearning(q0=0 * q0)]
    run = {"seeds": 7, "steps": 50, "points": 2, "keep_q": keep_q, "record": ["q_error"] * (np.ndim(q0) == 2)}
    on_gpu, on_cpu = (fq.sweep(MASKED, agents, **run, device=x) for x in ("cuda", "cpu"))
    assert 1 < max(gpu.launches) < 21 and max(gpu.launches) != 7
    for i in range(len(agents)):
        cases.assert_same(on_gpu[i], on_cpu[i], keep_q)


def test_each_row_may_have_as_many_entries_as_a_whole_batch_on_the_cpu(gpu, monkeypatch):
    monkeypatch.setattr(trainer, "MAX_ENTRIES", 40)
    fq.train(MASKED, fq.QLearning(), seeds=7, steps=50, points=2, keep_q=False, device="cuda")
    assert gpu.launches == [7]


@pytest.mark.parametrize("keep_q", [True, False])
def test_tables_stay_on_the_device_while_stored_episodes_grow(monkeypatch, keep_q):
    monkeypatch.setattr(episode_storage, "FIRST_ROOM", 2)
    on_gpu, on_cpu = (
        fq.train(MASKED, Everything(), seeds=3, steps=60, keep_q=keep_q, device=x) for x in ("cuda", "cpu")
    )
    cases.assert_same(on_gpu, on_cpu, keep_q)
