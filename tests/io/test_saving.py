import csv
import dataclasses
import io
import json
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from fastq.io.archive import Archive, read_archive, write_archive
from tests.model.reference import assert_same_model, optimal_v, random_tensors

VERSION_1 = Path(__file__).with_name("version_1.npz")
suffixes = pytest.mark.parametrize("suffix", [".npz", ".csv"])


def with_every_option():
    return fq.MDP.from_successors(
        [[[0, 1], [2, 2], [0, 0]], [[1, 2], [0, 0], [0, 0]], [[2, 2], [2, 2], [2, 2]]],
        np.broadcast_to([0.25, 0.75], (3, 3, 2)),
        [[[1, 2], [3, 4], [0, 0]], [[5, 6], [-np.inf, 0], [0, 0]], [[9, 9], [9, 9], [9, 9]]],
        terminated=np.arange(18).reshape(3, 3, 2) == 1,
        gamma=0.5,
        start=[0.1, 0.9, 0],
        terminal=[2],
        allowed=np.broadcast_to([True, True, False], (3, 3)),
        time_limit=12,
        reward_std=np.arange(9).reshape(3, 3) / 10,
        observations=[[0.3, 0.7], [1, 0], [0, 1]],
        state_names=["=A1", (1, ("x", None)), 2.5],
        action_names=["go", "-", "3"],
    )


def through_a_file(mdp, path):
    mdp.save(path)
    return fq.load(path)


MODELS = fq.envs.MODELS | {
    "every option": with_every_option,
    "dense": lambda: fq.MDP(*random_tensors(0, density=1), gamma=1 / 3),
    "lake": lambda: fq.MDP.from_gymnasium("FrozenLake-v1", gamma=0.9),
    "from a log": lambda: fq.MDP.from_experience([0, 0], [1, 1], [1, 2], [0, 2], gamma=0.9, n_states=5),
}


@suffixes
@pytest.mark.parametrize("build", MODELS.values(), ids=MODELS)
def test_a_model_comes_back_whole(tmp_path, build, suffix):
    mdp = build()
    assert_same_model(through_a_file(mdp, tmp_path / f"model{suffix}"), mdp)
    assert fq.load(tmp_path / f"model{suffix}", gamma=0.125).gamma == 0.125


def test_the_first_version_of_the_format_still_opens():
    mdp = fq.load(VERSION_1)
    assert_same_model(mdp, with_every_option())
    assert_allclose(optimal_v(mdp), [3.75, 5.75 / (1 - 0.125), 0])


atoms = st.text(max_size=5) | st.integers() | st.floats(allow_nan=False) | st.none() | st.binary(max_size=2)
any_name = st.recursive(atoms, lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=2), max_leaves=4)
texts = st.text("=+-@'\",;\t\n\r #a1.é", max_size=4)


@suffixes
@given(st.lists(any_name, min_size=2, max_size=2, unique=True), st.lists(texts, min_size=2, max_size=2, unique=True))
def test_any_names_come_back(tmp_path_factory, suffix, states, actions):
    mdp = fq.envs.farm().replace(state_names=states, action_names=actions)
    assert_same_model(through_a_file(mdp, tmp_path_factory.getbasetemp() / f"names{suffix}"), mdp)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    mdp = fq.envs.farm().replace(state_names=["=A1", "@SUM(1)"], action_names=["+1", "\t=2"])
    assert_same_model(through_a_file(mdp, tmp_path / "model.csv"), mdp)
    cells = [cell for row in csv.reader(io.StringIO((tmp_path / "model.csv").read_text())) for cell in row]
    assert "'=A1" in cells
    assert not any(cell.startswith(tuple("=+-@\t")) for cell in cells)


@dataclasses.dataclass(frozen=True)
class Soil:
    rich: bool


@suffixes
def test_a_users_objects_still_find_their_states(tmp_path, suffix):
    mdp = fq.envs.farm().replace(state_names=[Soil(True), Soil(False)])
    assert through_a_file(mdp, tmp_path / f"model{suffix}").index(Soil(False)) == 1


@suffixes
def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch, suffix):
    def full_disk(_):
        raise OSError("no space left")

    path = tmp_path / f"model{suffix}"
    fq.envs.farm().save(path)
    monkeypatch.setattr("os.fsync", full_disk)
    with pytest.raises(OSError, match="no space"):
        fq.envs.forest().save(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_model(fq.load(path), fq.envs.farm())


@pytest.mark.parametrize("name", ["farm.npz", "farm.csv"])
def test_a_path_that_cannot_be_written_is_named(tmp_path, name):
    with pytest.raises(FileNotFoundError, match=f"cannot write .*{name}"):
        fq.envs.farm().save(tmp_path / "absent" / name)


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"\.npz or \.csv"):
        fq.envs.farm().save(tmp_path / "model.pkl")


def test_a_model_nests_in_another_archive(tmp_path):
    outer = Archive("example", {"note": [1]}, {"rewards": np.arange(3)})
    outer.put("model", with_every_option().to_archive())
    write_archive(tmp_path / "outer.npz", outer)
    back = read_archive(tmp_path / "outer.npz")
    assert (back.kind, back.header["note"], back.fastq_version) == ("example", [1], fq.__version__)
    assert_array_equal(back.arrays["rewards"], [0, 1, 2])
    assert_same_model(fq.MDP.from_archive(back.get("model")), with_every_option())
    with pytest.raises(ValueError, match="holds a 'example'"):
        fq.load(tmp_path / "outer.npz")


def test_a_cut_or_flipped_file_is_refused_or_unharmed(tmp_path):
    whole = VERSION_1.read_bytes()
    path = tmp_path / "damaged.npz"
    refused = 0
    cuts = [whole[:length] for length in range(0, len(whole), 41)]
    flips = [whole[:i] + bytes([whole[i] ^ 1 << i % 8]) + whole[i + 1 :] for i in range(0, len(whole), 7)]
    for damaged in cuts + flips:
        path.write_bytes(damaged)
        try:
            mdp = fq.load(path)
        except ValueError as error:
            assert "damaged.npz is cut off, corrupt" in str(error)
            refused += 1
        else:
            assert_same_model(mdp, with_every_option())
    assert refused > len(cuts) + len(flips) / 2


def edited(path, header=None, **arrays):
    """The fixture with sound checksums but other contents."""
    contents = dict(np.load(VERSION_1))
    about = json.loads(contents["fastq"].tobytes())
    for key, value in (header or {}).items():
        (about if key in about else about["header"])[key] = value
    np.savez(path, **(contents | arrays | {"fastq": np.frombuffer(json.dumps(about).encode(), np.uint8)}))
    return path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"header": {"format_version": 3}}, "format version 3, from a newer fastq"),
        ({"header": {"gamma": 7}}, "gamma must be"),
        ({"header": {"state_names": {"range": [0, 10**15, 1]}}}, "1,000,000,000,000,000 names"),
        ({"header": {"arrays": ["rewards"]}}, "lacks 'outcome_probabilities'"),
        ({"outcome_offsets": np.arange(10) * 10**9}, "offsets"),
        ({"outcome_next_states": np.full(18, 10**9)}, "leads to state 1000000000"),
        ({"outcome_rewards": np.ones(2)}, "offsets do not fit"),
        ({"rewards": np.ones((10**12, 0))}, "needs 1 to"),
        ({"rewards": np.array([{}], object)}, "not numbers"),
    ],
)
def test_what_a_file_holds_is_validated(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        fq.load(edited(tmp_path / "model.npz", **change))


@pytest.mark.parametrize(("shape", "n_bytes", "message"), [(10**12, 8, "declares shape"), (2**22, 2**25, "far more")])
def test_an_absurd_size_is_refused_before_it_is_allocated(tmp_path, shape, n_bytes, message):
    with zipfile.ZipFile(VERSION_1) as old, zipfile.ZipFile(tmp_path / "model.npz", "w", zipfile.ZIP_DEFLATED) as new:
        new.writestr("fastq.npy", old.read("fastq.npy"))
        with new.open("rewards.npy", "w") as member:
            np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": (shape,)})
            member.write(bytes(n_bytes))
    tracemalloc.start()
    with pytest.raises(ValueError, match=message):
        fq.load(tmp_path / "model.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e6


def test_someone_elses_arrays_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", T=np.eye(2))
    with pytest.raises(ValueError, match="no fastq header"):
        fq.load(tmp_path / "arrays.npz")
