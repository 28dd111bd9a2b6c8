"""Names, indices, and dicts by state."""

import pickle
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastq as fq

RING = [[1, 0], [2, 1], [0, 2]]


def ring(**options):
    return fq.MDP.deterministic(RING, [[1, 0], [2, 0], [4, 0]], gamma=0.5, **options)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(-1, 4), min_size=3, max_size=3, unique=True), st.integers(-1, 4))
def test_an_integer_means_its_one_reading_or_is_refused(names, number):
    mdp = ring(state_names=names)
    readings = {i for i, name in enumerate(names) if number in (i, name)}
    if len(readings) == 1:
        assert mdp.replace(start=number).start.argmax() == readings.pop()
    else:
        for options in {"start": number}, {"terminal": [number]}, {"start": {number: 1}}:
            with pytest.raises(ValueError, match=r"fq\.Name.*fq\.Index" if readings else "run from 0 to 2"):
                mdp.replace(**options)
    for i, name in enumerate(names):
        for state in fq.Index(i), fq.Name(name), pickle.loads(pickle.dumps(mdp.index(name))):
            assert mdp.replace(terminal=state).terminal.argmax() == i


@pytest.mark.parametrize(("stored", "typed"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_a_name_is_found_in_either_unicode_form(stored, typed):
    name, other = (unicodedata.normalize(form, "été") for form in (stored, typed))
    mdp = ring(state_names=["a", name, (name, 1)], start=other)
    assert (mdp.start.argmax(), mdp.index((other, 1))) == (1, 2)
    found = fq.MDP.from_function(lambda *_: [(1, name, 1)], "a", [0], gamma=1, terminal=[other])
    assert found.terminal.tolist() == [False, True]


def test_options_and_rewards_as_dicts_by_state():
    names = {"state_names": {2: "c", 0: "a", 1: "b"}, "action_names": ["go", "stay"]}
    options = {"start": {"b": 0.25, "a": 0.75}, "terminal": {"c": True, "a": False}, "allowed": {"b": ["go"]}}
    mdp = fq.MDP.deterministic(RING, {"c": 0, "b": 2, "a": 1}, gamma=1, **names, **options)
    assert mdp.start.tolist() == [0.75, 0.25, 0]
    assert mdp.terminal.tolist() == [False, False, True]
    assert mdp.allowed[:2].tolist() == [[True, True], [True, False]]
    assert mdp.rewards[:2, 0].tolist() == [1, 2]
    with pytest.raises(ValueError, match="terminal_values"):
        mdp.replace(terminal={"c": 10})
    with pytest.raises(ValueError, match="not terminal"):
        mdp.replace(terminal_values={"b": 10})


@pytest.mark.parametrize(
    ("policy", "values"),
    [
        ({1: 0, 0: 0}, [2, 2, 0]),
        ({"a": "go", "b": "stay", "c": None}, [1, 0, 0]),
        ({"a": "go", "b": {"go": 0.5, "stay": 0.5}}, [5 / 3, 4 / 3, 0]),
        ({"a": [1, 0], "b": (0.5, 0.5)}, [5 / 3, 4 / 3, 0]),
        ([{0: 0, 1: 0}, {0: 0, 1: [0, 1]}], [[2, 2, 0], [1, 0, 0]]),
        ([[1, 1 - 0.8 - 0.2]] * 3, [2, 2, 0]),
        ([0, 0, -1], [2, 2, 0]),
        ([0, 0, None], [2, 2, 0]),
        ([[1, 0], [1, 0], [np.nan, np.nan]], [2, 2, 0]),
    ],
)
def test_policies_by_state_and_with_placeholders(policy, values):
    mdp = ring(state_names=list("abc"), action_names=["go", "stay"], terminal="c")
    assert fq.evaluate(mdp, policy) == pytest.approx(np.array(values))


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({7: 5, 8: 5}, "no action for state named 9"),
        ({7: 5, 8: 5, 9: 0}, r"fq\.Name\(0\)"),
        ({7: 5, fq.Index(0): 5}, "twice"),
    ],
)
def test_a_faulty_dict_is_refused(policy, message):
    with pytest.raises(ValueError, match=message):
        fq.evaluate(ring(state_names=[7, 8, 9], action_names=[5, 0]), policy)
