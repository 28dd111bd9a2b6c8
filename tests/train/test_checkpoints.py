import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from fastq.io.archive import read_archive, write_archive
from fastq.runtime import files
from fastq.train import checkpoints, pieces, running
from fastq.train.job import Job
from tests.results.common import CHILD_ENV, LAKE, Hysteretic, assert_same_bits

AGENTS = [fq.QLearning(0.5), Hysteretic(), fq.QLearning(0.2)]
SMALL = {"mdp": LAKE, "agents": AGENTS, "seeds": 12, "steps": 500}


def interrupt_at(patch, n_stages):
    """Make stages tiny, and press Ctrl-C as stage `n_stages` begins. Gives where each stage began."""
    begun = []

    def advanced(piece, *arguments):
        begun.append(piece.done)
        if len(begun) == n_stages:
            raise KeyboardInterrupt
        return pieces.advanced(piece._replace(stride=7), *arguments)

    patch.setattr(running, "advanced", advanced)
    return begun


@given(st.integers(1, 5), st.integers(1, 7), st.integers(1, 40), st.integers(1, 40))
def test_pieces_hold_each_row_once(n_agents, n_seeds, size, then):
    agents = fq.grid(fq.QLearning, q0=range(n_agents))
    job = Job.checked(agents, n_seeds, (), "float64", True).extended(LAKE, 1, None, None)
    cut = [x for piece in pieces.Piece(0, 0, job.n_rows, None).split(job, size) for x in piece.split(job, then)]
    rows = [(agent.q0, seed) for x in cut for agent in x.part_of(job).agents for seed in x.part_of(job).seeds]
    assert rows == list(np.ndindex(n_agents, n_seeds)) and max(x.stop - x.first for x in cut) <= min(size, then)


@pytest.mark.parametrize(
    "length",
    [
        {"steps": 60, "points": 4, "record": ["regret", "q_error", "optimal_action", fq.Visits(0, 1)]},
        {"steps": 60, "points": 1, "keep_q": False},
        {"episodes": 30, "points": 12},
        {"episodes": 8, "steps": 60, "record": ["q_error"]},
    ],
    ids=["steps", "one point", "episodes", "capped"],
)
def test_an_interrupted_sweep_goes_on_where_it_stopped(tmp_path, monkeypatch, length):
    agents = fq.grid(fq.QLearning, alpha=[0.1, 0.5])
    if "keep_q" in length:
        agents += [fq.Sarsa(trace=0.5), fq.DynaQ(), fq.ModelBased(explore=fq.ExploreThenCommit(25))]
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        fq.sweep(LAKE, agents, seeds=12, checkpoint=tmp_path / "sweep.npz", **length)
    begun = interrupt_at(monkeypatch, None)
    study = fq.sweep(LAKE, agents, seeds=12, checkpoint=tmp_path / "sweep.npz", **length)
    assert begun[0] >= 14
    assert_same_bits(study, fq.sweep(LAKE, agents, seeds=12, **length))

    begun.clear()
    assert_same_bits(fq.sweep(LAKE, agents, seeds=12, checkpoint=tmp_path / "sweep.npz", **length), study)
    assert not begun


def test_pieces_that_end_before_their_cap_fit_the_others(tmp_path, monkeypatch):
    interrupt_at(monkeypatch, None)
    monkeypatch.setattr(running, "PIECE_BYTES", 1)
    arguments = {"seeds": 5, "episodes": 3, "steps": 150, "threads": 1}
    assert_same_bits(*(fq.sweep(LAKE, [fq.ModelBased()], checkpoint=x, **arguments) for x in (tmp_path, None)))


def test_a_sweep_begun_here_ends_on_an_executor_and_can_be_resumed(tmp_path, monkeypatch):
    interrupt_at(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        fq.sweep(**SMALL, checkpoint=tmp_path)
    with ThreadPoolExecutor(2) as pool:
        study = fq.sweep(**SMALL, checkpoint=tmp_path, executor=pool)
    assert_same_bits(study.resume(50), fq.sweep(**SMALL).resume(50))


def test_a_killed_sweep_gives_the_same_bits(tmp_path):
    path, steps = tmp_path / "sweep.npz", 3_000_000
    script = f"""
from tests.results.common import *
from fastq.train import checkpoints
checkpoints.INTERVAL = 0.01
fq.sweep(LAKE, [Hysteretic(), Hysteretic(0.5)], seeds=32, steps={steps}, threads=1, checkpoint={str(path)!r})
"""
    with subprocess.Popen([sys.executable, "-c", script], env=CHILD_ENV) as child:
        while not path.exists() and child.poll() is None:
            time.sleep(0.005)
        child.kill()
    assert child.returncode != 0 and 0 < read_archive(path).header["piece 0"]["header"]["done"] < steps
    agents = [Hysteretic(), Hysteretic(0.5)]
    assert_same_bits(*(fq.sweep(LAKE, agents, seeds=32, steps=steps, checkpoint=x) for x in (path, None)))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"mdp": LAKE.replace(gamma=0.9)}, "model"),
        ({"mdp": fq.envs.frozen_lake(step_reward=-0.02)}, "model"),
        ({"agents": AGENTS[::-1]}, "agents"),
        ({"agents": [fq.QLearning(0.5, q0=np.ones((16, 4))), *AGENTS[1:]]}, "agents"),
        ({"seeds": range(1, 13)}, "seeds"),
        ({"steps": 501}, "steps"),
        ({"episodes": 100}, "episodes"),
        ({"points": 5}, "points"),
        ({"record": ["regret"]}, "record"),
        ({"dtype": "float32"}, "dtype"),
        ({"keep_q": False}, "keep_q"),
    ],
)
def test_the_checkpoint_of_a_different_study_is_refused(tmp_path, change, named):
    path = tmp_path / "sweep.npz"
    fq.sweep(**SMALL, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ValueError, match=f"different study, which differs in its .*{named}"):
        fq.sweep(**(SMALL | change), checkpoint=path)
    assert path.read_bytes() == before


def test_an_edited_rule_makes_a_different_study(tmp_path, monkeypatch):
    fq.sweep(**SMALL, checkpoint=tmp_path)
    monkeypatch.setattr(Hysteretic, "update", fq.ExpectedSarsa.update)
    with pytest.raises(ValueError, match="differs in its agents' rules"):
        fq.sweep(**SMALL, checkpoint=tmp_path)


def test_other_files_are_never_taken_for_a_checkpoint_nor_overwritten(tmp_path):
    LAKE.save(tmp_path / "model.npz")
    (tmp_path / "notes.txt").write_text("mine")
    for name, message in (
        ("model.npz", "not a checkpoint"),
        ("notes.txt", "not saved by fastq"),
        ("no/x", "cannot write"),
    ):
        with pytest.raises((ValueError, OSError), match=message):
            fq.sweep(**SMALL, checkpoint=tmp_path / name)
    assert (tmp_path / "notes.txt").read_text() == "mine" and fq.load(tmp_path / "model.npz").n_states == 16


@pytest.mark.parametrize(
    "damage", [lambda x: x.header.pop("piece 1"), lambda x: x.arrays["piece 0/state/state"].fill(16)]
)
def test_a_damaged_checkpoint_is_refused(tmp_path, damage):
    path = tmp_path / "sweep.npz"
    fq.sweep(**SMALL, checkpoint=path)
    damage(archive := read_archive(path))
    write_archive(path, archive)
    with pytest.raises(ValueError, match="corrupt"):
        fq.sweep(**SMALL, checkpoint=path)


@contextmanager
def held_open(path):
    """By a reader. Elsewhere than on Windows, that system's refusal to replace the file is imitated."""
    replace = Path.replace

    def refuse(source, target):
        if target != path:
            return replace(source, target)
        error = PermissionError("Access is denied")
        error.winerror = 5
        raise error

    with open(path, "rb"), pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "WAITS_FOR_A_READER", [0])
        if sys.platform != "win32":
            patch.setattr(Path, "replace", refuse)
        yield


def test_a_reader_on_windows_does_not_stop_the_sweep(tmp_path, monkeypatch):
    path = tmp_path / "sweep.npz"
    arguments = SMALL | {"steps": 35, "checkpoint": path}
    expected = fq.sweep(**arguments | {"checkpoint": None})
    monkeypatch.setattr(checkpoints.Checkpoint, "is_due", lambda self: True)
    interrupt_at(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        fq.sweep(**arguments)
    saved = path.read_bytes()

    with held_open(path), pytest.warns(UserWarning, match="another program has it open") as caught:
        interrupt_at(monkeypatch, None)
        assert_same_bits(fq.sweep(**arguments), expected)
    assert len(caught) == 1 and path.read_bytes() == saved and list(tmp_path.iterdir()) == [path]
    assert_same_bits(fq.sweep(**arguments), expected)
    assert path.read_bytes() != saved
