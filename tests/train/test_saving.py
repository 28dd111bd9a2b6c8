import contextlib
import json
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import fastq as fq
from fastq.io.archive import read_archive, write_archive
from tests.model.reference import assert_same_model
from tests.results.common import LAKE, Hysteretic, assert_same_bits

AGENTS = {
    "schedule": fq.QLearning(fq.Linear(1, 0.1, 99), explore=fq.UCB(), q0=np.ones((16, 4))),
    "traces": fq.Sarsa(trace=0.5),
    "double": fq.DoubleQ(),
    "dyna": fq.DynaQ(bonus=0.01),
    "model": fq.ModelBased(),
    "own": Hysteretic(),
}
MINE = """
class Mine(fq.DoubleQ):
    note: str = "<b>"
    tries = fq.Table()

    def update(self, q, step):
        self.tries[step.state, (step.action + 1) % 4] += 1
        q[step.state, step.action] += {rate} * step.reward
"""


@pytest.fixture(scope="module")
def study():
    return fq.sweep(LAKE, AGENTS, seeds=[3, 1], steps=200, points=5)


@pytest.fixture(scope="module")
def saved(study, tmp_path_factory):
    study.save(path := tmp_path_factory.mktemp("saved") / "study.npz")
    return path


def through_a_file(thing, folder):
    thing.save(folder / "saved.npz")
    return fq.load(folder / "saved.npz")


def test_a_result_of_version_1_still_opens():
    """Q-learning with alpha=1 on the 2 x 3 grid, for long enough to reach Q*."""
    path = Path(__file__).with_name("result_version_1.npz")
    result = fq.load(path)
    assert result.agent == fq.QLearning(1, explore=fq.Uniform()) and result.seeds.tolist() == [7, 417]
    assert result.q.max(2) == pytest.approx(np.array([[90, 100, 0, 81, 90, 100]] * 2))
    assert_array_equal(result.total_reward, 100 * result.episodes)
    assert_array_equal(result.curves["q_error"].x, [250, 500, 750, 1000])
    with np.load(path) as stored:
        assert_array_equal(result.curves["total_reward"].values, stored["run 0/history/total"])
    longer = result.resume(250)
    assert_array_equal(longer.q, result.q)
    assert (longer.total_reward > result.total_reward).all() and longer.curves["q_error"].values[:, -1].max() < 1e-9


def test_the_curves_of_version_1_keep_their_meaning_and_go_on():
    """A cap cut the second window short. The best gain is 4 without the time limit, and 3 with it."""
    path = Path(__file__).with_name("curves_version_1.npz")
    old = fq.load(path)
    with np.load(path) as stored:
        t, total, optimal, visits = (stored[f"run 0/history/{x}"] for x in ("t", "total", "optimal", "visits 0"))
    assert_array_equal(old.curves["reward"].values, total / t)
    assert_array_equal(old.curves["regret"].values, 4 * t - total)
    assert_array_equal(old.curves["optimal_action"].values, optimal / t)
    assert_array_equal(old.curves[fq.Visits(1, 0)].values, visits)  # the index, though a state is named 1

    resumed = old.resume(episodes=4)
    record = ["regret", fq.Visits(fq.Index(1), 0)]
    unbroken = fq.train(old.mdp, old.agent, seeds=2, episodes=12, points=3, record=record)
    assert_array_equal(resumed.q, unbroken.q)
    assert_array_equal(resumed.trajectory(1), unbroken.trajectory(1))
    for key, curve in unbroken.curves.items():
        assert_array_equal(resumed.curves[key].values, curve.values)


def test_a_study_of_version_1_still_opens():
    """Each kind of memory on the farm, whose estimated rewards are exact once every pair has been tried."""
    path = Path(__file__).with_name("study_version_1.npz")
    study = fq.load(path)
    assert study.labels == ["traces", "double", "dyna", "model"] and study[0].mdp.state_names[1] == "poor"
    assert study["traces"].agent == fq.Sarsa(fq.Linear(1, 0.1, 99), trace=0.5, q0=np.ones((2, 2)))
    assert_array_equal(study["model"].model(0).rewards, [[100, 0], [10, 0]])
    with np.load(path) as stored:
        assert_array_equal([x.total_reward for x in study], [stored[f"run {i}/state/total"] for i in range(4)])
        assert_array_equal(study["double"].q, stored["run 1/q"])
    for before, after in zip(study, study.resume(100), strict=True):
        assert after.steps.tolist() == [300, 300] and (after.total_reward > before.total_reward).all()


def test_a_study_comes_back_whole_and_resumes_to_the_bit(study, saved):
    loaded = fq.load(saved)
    assert (loaded.agents, loaded.labels, loaded.summary()) == (study.agents, study.labels, study.summary())
    assert_same_model(loaded[0].mdp, LAKE)
    assert_same_bits(loaded, study)
    assert_same_bits(loaded.resume(300), study.resume(300))
    assert_array_equal(loaded["model"].model(1).transitions, study["model"].model(1).transitions)


def test_a_run_of_several_legs_and_worlds_comes_back_whole(tmp_path):
    worlds = [LAKE, LAKE.replace(time_limit=7)]
    result = fq.train(LAKE, fq.QLearning(), seeds=2, episodes=9, steps=30, record=[fq.Visits(0, "up")])
    result = result.resume(20, mdp=worlds).resume(episodes=3)
    loaded = through_a_file(result, tmp_path)
    assert [mdp.time_limit for mdp in loaded.mdp] == [100, 7]
    assert_same_bits(loaded.resume(episodes=4), result.resume(episodes=4))
    assert_array_equal(loaded.trajectory(1), result.trajectory(1))


class Halving(fq.Linear):
    def at(self, clock):
        return super().at(clock) / 2


@pytest.mark.parametrize(
    ("mdp", "agent"),
    [
        (fq.envs.grid_2x3(), fq.QLearning(Halving(1, 0, 99), trace=0.9)),
        (fq.envs.short_corridor(), fq.ModelBased(gamma=0.9)),
    ],
    ids=["masks and a user's schedule", "observations"],
)
def test_other_kinds_of_run_resume_to_the_bit(tmp_path, mdp, agent):
    result = fq.train(mdp, agent, seeds=2, episodes=5, dtype="float32")
    assert_same_bits(through_a_file(result, tmp_path).resume(episodes=5), result.resume(episodes=5))


def test_a_model_has_room_for_the_episodes_that_a_cap_left_undone(tmp_path):
    mdp = LAKE.replace(time_limit=5)
    result = fq.train(mdp, fq.ModelBased(), seeds=2, episodes=99, steps=2).resume(episodes=1)
    assert_array_equal(through_a_file(result, tmp_path).q, fq.train(mdp, fq.ModelBased(), seeds=2, episodes=100).q)


def test_a_run_without_tables_keeps_its_curves(tmp_path):
    result = fq.train(LAKE, fq.QLearning(), seeds=2, steps=50, keep_q=False)
    assert_same_bits(loaded := through_a_file(result, tmp_path), result)
    with pytest.raises(ValueError, match="keep_q=False"):
        loaded.resume(1)


def test_a_users_agent_is_never_taken_from_the_file(tmp_path):
    def define(rate, lines_above=0):
        exec("\n" * lines_above + MINE.format(rate=rate), names := {"fq": fq, "__name__": "absent_module"})
        return names["Mine"]

    result = fq.train(LAKE, define(0.5)(), seeds=2, steps=50)
    result.save(tmp_path / "mine.npz")
    q, tries, later = result.q, result.tables["tries"], result.resume(50).q
    type(result.agent).__qualname__ = "Forgotten"

    loaded = through_a_file(fq.load(tmp_path / "mine.npz"), tmp_path)
    assert_array_equal([loaded.q, loaded.tables["tries"]], [q, tries])
    assert "Mine(alpha=0.1, note='<b>'" in loaded.summary() and fq.Study([loaded]).to_frame()["note"][0] == "<b>"
    with pytest.raises(ValueError, match="define or import Mine"):
        loaded.resume(50)
    classes = [define(0.25)]
    with pytest.raises(ValueError, match="not the one that made this run"):
        loaded.resume(50)
    classes.append(define(0.5, lines_above=3))
    assert_array_equal(loaded.resume(50).q, later)
    assert "absent_module" not in sys.modules


def test_a_failed_save_leaves_the_old_file(study, tmp_path, monkeypatch):
    def full_disk(file, **arrays):
        file.write(b"PK")
        raise OSError("no space")

    study[0].save(tmp_path / "run.npz")
    monkeypatch.setattr(np, "savez", full_disk)
    with pytest.raises(OSError, match="no space"):
        study.save(tmp_path / "run.npz")
    assert_same_bits(fq.load(tmp_path / "run.npz"), study[0])
    assert [file.name for file in tmp_path.iterdir()] == ["run.npz"]
    with pytest.raises(ValueError, match="to_frame"):
        study.save(tmp_path / "run.csv")


def test_a_cut_off_or_newer_file_is_refused(saved, tmp_path):
    (tmp_path / "cut.npz").write_bytes(saved.read_bytes()[:-100])
    with pytest.raises(ValueError, match="cut off"):
        fq.load(tmp_path / "cut.npz")
    header = json.dumps({"format_version": 3, "kind": "study"}).encode()
    np.savez(tmp_path / "new.npz", fastq=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match="newer fastq"):
        fq.load(tmp_path / "new.npz")


def damaged(saved, folder, name, value):
    archive = read_archive(saved)
    archive.arrays[name][-1] = value
    write_archive(folder / "bad.npz", archive)
    return folder / "bad.npz"


@pytest.mark.parametrize("name", ["state", "seen", "next_action", "point", "origin", "began"])
@pytest.mark.parametrize("value", [-100, 10**6])
def test_no_index_of_the_loop_is_loaded_out_of_range(saved, tmp_path, name, value):
    with pytest.raises(ValueError, match="corrupt"):
        fq.load(damaged(saved, tmp_path, f"run 0/state/{name}", value))


INDICES_OF_RULES = [
    *("run 1/state/scalar traces.count", "run 3/state/scalar model.count", "run 4/state/scalar planner.n_visited"),
    *(f"run 3/memory/table model.{name}" for name in ("place", "moves")),
    *(f"run 4/memory/table {name}" for name in ("seen.first", "planner.visited", "planner.actions")),
]


@pytest.mark.parametrize("name", INDICES_OF_RULES)
def test_an_agents_own_index_is_checked_as_it_runs(saved, tmp_path, name):
    with pytest.raises(fq.RuleError, match="out of range"):
        fq.load(damaged(saved, tmp_path, name, 10**6)).resume(300)


@settings(max_examples=150)
@given(data=st.data())
def test_any_damage_to_an_array_is_refused_or_harmless(saved, data):
    archive, path = read_archive(saved), saved.with_name("damaged.npz")
    name = data.draw(st.sampled_from([name for name, x in archive.arrays.items() if x.size and "model 0" not in name]))
    array, how = archive.arrays.pop(name), data.draw(st.sampled_from(["drop", "cut", "flatten", "retype", "change"]))
    if how == "change":
        array.flat[data.draw(st.integers(0, array.size - 1))] = data.draw(st.integers(0, 70))
    if how != "drop":
        archive.arrays[name] = {"cut": array[..., :-1], "flatten": array.ravel(), "retype": array > 0}.get(how, array)
    write_archive(path, archive)
    with contextlib.suppress(ValueError):
        assert (fq.load(path).resume(100)[0].steps >= 100).all()
