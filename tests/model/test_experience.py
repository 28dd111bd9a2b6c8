import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.model.reference import optimal_q

steps = st.tuples(st.integers(0, 3), st.integers(0, 1), st.integers(-5, 5), st.integers(0, 3), st.booleans())


@given(st.lists(steps, min_size=1, max_size=25), st.sampled_from([0, 0.01, 1]), st.booleans())
def test_the_estimate_follows_its_formula(log, prior, with_ends):
    counts = np.zeros((2, 4, 2, 4))
    total = np.zeros((4, 2))
    for s, a, r, following, ends in log:
        counts[int(ends and with_ends), s, a, following] += 1
        total[s, a] += r
    visits = counts.sum(axis=(0, 3))
    usable = (visits > 0) | (prior > 0)
    going_on = (prior + counts[0]) / np.maximum(prior * 4 + visits, 1e-300)[..., None]
    v = np.zeros(4)
    for _ in range(60):
        q = np.where(usable, total / np.maximum(visits, 1) + 0.5 * going_on @ v, -np.inf)
        v = np.where(usable.any(axis=1), q.max(axis=1), 0)

    columns = list(zip(*log, strict=True))[: 4 + with_ends]
    mdp = fq.MDP.from_experience(*columns, gamma=0.5, prior=prior, n_states=4, n_actions=2)
    left = usable.any(axis=1)
    assert mdp.terminal[~left].all()
    assert_array_equal(mdp.allowed[left], usable[left])
    assert_allclose(optimal_q(mdp).max(axis=1), v, atol=1e-9)
    expected = (prior + counts.sum(axis=0))[usable] / (prior * 4 + visits[usable, None])
    assert_allclose(mdp.transitions[usable], expected)


def test_no_steps_leave_the_prior():
    mdp = fq.MDP.from_experience([], [], [], [], gamma=0.9, prior=1, n_states=4, n_actions=2)
    assert_array_equal(mdp.transitions, np.full((4, 2, 4), 0.25))
    assert not mdp.rewards.any()


def test_the_default_does_not_swamp_the_data():
    lake = fq.envs.frozen_lake(8)
    rng = np.random.default_rng(0)
    states = rng.choice(np.flatnonzero(~lake.terminal), 100_000)
    actions = rng.integers(0, 4, 100_000)
    following = (lake.transitions[states, actions].cumsum(axis=1) < rng.random((100_000, 1))).sum(axis=1)
    mdp = fq.MDP.from_experience(states, actions, following == 63, following, lake.terminal[following], gamma=0.99)
    policy = optimal_q(mdp).argmax(axis=1)
    assert optimal_q(lake.replace(allowed=np.eye(4, dtype=bool)[policy]))[0].max() == pytest.approx(0.41, abs=0.015)


def test_states_never_left_stay_terminal_beside_those_given():
    mdp = fq.MDP.from_experience([0, 1], [0, 0], [1, 1], [1, 2], gamma=0.9, terminal=[1], reward_std=1)
    assert_array_equal(mdp.replace(gamma=0.5).terminal, [False, True, True])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": [0]}, "one shape"),
        ({"states": [0, -1]}, r"states\[1\] is -1"),
        ({"actions": [0, 0.5]}, r"actions\[1\] is 0.5"),
        ({"rewards": [0, np.nan]}, r"rewards\[1\] is nan"),
        ({"terminated": [0, 2]}, "True or False"),
        ({"n_states": 1}, "n_states is 1"),
        ({"prior": -1}, "prior"),
        ({"prior": 1, "n_states": 10**6}, "use prior=0"),
        ({"n_states": 10**12}, "needs 1 to"),
        ({"states": [], "actions": [], "rewards": [], "next_states": []}, "no steps"),
    ],
)
def test_a_bad_log_is_refused(change, message):
    log = {"states": [0, 1], "actions": [0, 0], "rewards": [1, 1], "next_states": [1, 0]}
    with pytest.raises(ValueError, match=message):
        fq.MDP.from_experience(**(log | change), gamma=0.9)
