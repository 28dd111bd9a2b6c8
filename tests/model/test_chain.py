"""The chain of a policy, against exact arithmetic and closed forms."""

from fractions import Fraction
from unittest.mock import patch

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given
from hypothesis import strategies as st

import fastq as fq
from fastq.model.chain import long_run
from tests.model.twins import any_twins, household
from tests.plan.reference import continuing, exact, models, solve_linear


def chain_of(matrix, rewards=None, gamma=0.9, **options):
    n_states = matrix.shape[0]
    mdp = fq.MDP(sp.csr_array(matrix), np.ones(n_states) if rewards is None else rewards, gamma=gamma, **options)
    return mdp.under(np.zeros(n_states, int))


def birth_and_death(up):
    """A step goes up with these chances, and otherwise down. The ends reflect by staying."""
    stay = np.zeros(len(up))
    stay[[0, -1]] = 1 - up[0], up[-1]
    return sp.diags_array([1 - up[1:], stay, up[:-1]], offsets=[-1, 0, 1])


def detailed_balance(up):
    logs = np.append(0, np.cumsum(np.log(up[:-1]) - np.log(1 - up[1:])))
    shares = np.exp(logs - logs.max())
    return shares / shares.sum()


@given(
    st.one_of(any_twins([0.5, 1.0], worth=st.booleans()), models([0.0, 0.9]).map(lambda mdp: (mdp, mdp))),
    st.integers(0, 99),
)
def test_a_chain_has_the_exact_long_run_and_visits(twins, seed):
    mdp, ordinary = twins
    rng = np.random.default_rng(seed)
    live = ~mdp.terminal
    picks = (rng.random((2, *ordinary.allowed.shape)) * ordinary.allowed).argmax(axis=2)
    chances = np.eye(mdp.n_actions)[picks[: 1 + seed % 2]].mean(axis=0)
    start = np.eye(mdp.n_states)[rng.choice(np.flatnonzero(live), 2)].mean(axis=0)
    chain = mdp.replace(start=start).under(chances if seed % 2 else picks[0])

    T, R = continuing(ordinary.with_terminal_values_as_rewards())
    P = np.einsum("sa,sat->st", chances, T)
    np.testing.assert_allclose(chain.matrix.toarray(), P, 0, 1e-15)
    np.testing.assert_allclose(chain.rewards, (chances * R).sum(axis=1), 1e-13, 1e-14 * abs(R).max())
    near_one = 1 - Fraction(1, 10**40)
    restarting = exact(P + np.outer(1 - P.sum(axis=1), start))
    shares = solve_linear(near_one * restarting.T, (1 - near_one) * exact(start)).astype(float)
    np.testing.assert_allclose(chain.stationary(), shares, 1e-13, 1e-30)
    assert chain.gain == pytest.approx(shares @ chain.rewards, abs=1e-13 * abs(R).max())
    visits = solve_linear(min(Fraction(mdp.gamma), near_one) * exact(P).T, exact(start)).astype(float)
    np.testing.assert_allclose(chain.occupancy(), np.where(visits > 1e25, np.inf, visits), 1e-13)


def test_a_long_cycle_shares_its_time_evenly():
    n_states = 5000
    cycle = sp.eye_array(n_states, k=1) + sp.eye_array(n_states, k=1 - n_states)
    chain = chain_of(cycle, start=0, gamma=0.999)
    np.testing.assert_allclose(chain.stationary(), 1 / n_states, 1e-12)
    np.testing.assert_allclose(chain.occupancy(), 0.999 ** np.arange(n_states) / (1 - 0.999**n_states), 1e-11)


@pytest.mark.parametrize("up", [np.full(4000, 0.3), np.full(4000, 0.7), np.repeat([0.4, 0.6], [400, 401])])
def test_shares_of_any_size_and_wells_that_are_rarely_left(up):
    np.testing.assert_allclose(chain_of(birth_and_death(up), start=0).stationary(), detailed_balance(up), 1e-8, 1e-250)


def well_mixed(rng, n_states):
    """Every column sums to 1 too, so the long run is uniform."""
    moves = [sp.eye_array(n_states, format="csr")[rng.permutation(n_states)] for _ in range(4)]
    return sum(moves) / 4


@pytest.mark.parametrize("shared", [False, True])
def test_a_rare_passage_between_two_parts_is_not_mistaken_for_none(shared):
    rng = np.random.default_rng(0)
    half = 400
    leaks = np.array([[1 - 1e-14, 1e-14], [3e-14, 1 - 3e-14]])
    matrix = sp.kron(leaks, well_mixed(rng, half), format="csr")
    if shared:
        afterstates = np.arange(2 * half)[:, None] // half * half + np.arange(half)
        mdp = fq.MDP.from_afterstates(afterstates, matrix, np.ones(2 * half), gamma=0.9, start=0)
        chain = mdp.under(np.full(afterstates.shape, 1 / half))
    else:
        chain = chain_of(matrix, start=0)
    np.testing.assert_allclose(chain.stationary(), np.repeat([0.75, 0.25], half) / half, 1e-9)


def test_wide_classes_count_by_the_chance_of_ending_up_in_them():
    rng = np.random.default_rng(0)
    size = 20_000
    periodic = sp.kron([[0, 1], [1, 0]], well_mixed(rng, size // 2))
    matrix = sp.block_diag([[[0.5]], well_mixed(rng, size), periodic], format="lil")
    matrix[0, [1, size + 1]] = 0.125, 0.375
    chain = chain_of(matrix, start=0)
    np.testing.assert_allclose(chain.stationary(), np.repeat([0, 0.25, 0.75], [1, size, size]) / size, 1e-9)
    visits = chain.occupancy()
    np.testing.assert_allclose(visits, np.eye(1, len(visits))[0] + 0.9 * visits @ chain.matrix, 0, 1e-13)


def test_a_grid_restarts_at_its_endings():
    lake = fq.envs.frozen_lake(40)
    uniform = np.full((lake.n_states, 4), 0.25)
    chain = lake.under(uniform)
    visits = lake.replace(gamma=1).under(uniform).occupancy()
    np.testing.assert_allclose(chain.stationary(), visits / visits.sum(), 1e-9, 1e-13)
    values = fq.evaluate(lake.replace(rewards=np.ones(lake.n_states)), uniform)
    assert chain.occupancy().sum() == pytest.approx(lake.start @ values, rel=1e-11)


def test_slow_wide_classes_are_factorised():
    side = 70
    line = birth_and_death(np.full(side, 0.5))
    square = (sp.kron(line, sp.eye_array(side)) + sp.kron(sp.eye_array(side), line)) / 2
    matrix = sp.block_diag([[[0]], square, square], format="lil")
    matrix[0, [1, side**2 + 1]] = 0.25, 0.75
    chain = chain_of(matrix, start=0, gamma=0.9999)
    with patch.object(long_run, "LEAST_STEPS", -1000):
        shares = chain.stationary()
        visits = chain.occupancy()
    np.testing.assert_allclose(shares, np.repeat([0, 0.25, 0.75], [1, side**2, side**2]) / side**2, 1e-9)
    assert visits[1 : 1 + side**2].sum() == pytest.approx(0.25 * 9999, rel=1e-10)


def test_shared_rows_give_what_the_written_matrix_does():
    chances = np.full((12, 12), 0.02) + 0.76 * np.eye(12)
    mdp, _, _ = household(70, np.linspace(0.1, 2, 12), chances)
    chain = mdp.under(fq.solve(mdp).policy)
    shares = chain.stationary()
    visits = chain.occupancy()
    assert "matrix" not in vars(chain._steps)
    P = chain.matrix.toarray()
    np.testing.assert_allclose(shares, mdp.start @ np.linalg.matrix_power(P, 2**13), 0, 1e-12)
    np.testing.assert_allclose(visits, np.linalg.solve(np.eye(len(P)) - 0.96 * P.T, mdp.start), 0, 1e-12)


def test_a_state_that_nobody_called_terminal_absorbs():
    ruin = np.array([[1, 0, 0, 0], [0.5, 0, 0.5, 0], [0, 0.5, 0, 0.5], [0, 0, 0, 1]])
    rewards = [0, 1, 1, 0]
    np.testing.assert_allclose(chain_of(ruin, rewards, start=1).stationary(), [2 / 3, 0, 0, 1 / 3])
    assert set(chain_of(ruin, rewards, start=1).simulate(seeds=20, steps=99).states[:, -1]) == {0, 3}
    np.testing.assert_allclose(chain_of(ruin, rewards, start=1, terminal=[0, 3]).stationary(), [0, 2 / 3, 1 / 3, 0])


@pytest.mark.parametrize("name", ["access_control", "cliff_walking", "gambler", "maximization_bias"])
def test_the_gain_is_that_of_solve_average_and_of_long_paths(name):
    mdp = fq.envs.MODELS[name]()
    best = fq.solve_average(mdp)
    chain = mdp.under(best.policy)
    assert chain.gain == pytest.approx(best.gain, abs=1e-8)
    paths = chain.simulate(seeds=50, steps=4000)
    means = paths.rewards.mean(axis=1)
    assert abs(means.mean() - chain.gain) <= 5 * means.std() / 7 + 0.01 * abs(chain.gain)
    shares = np.bincount(paths.states.ravel(), minlength=mdp.n_states) / paths.states.size
    np.testing.assert_allclose(shares, chain.stationary(), 0, 0.01)


def test_paths_pay_the_rewards_that_are_drawn_and_depend_on_their_seed_alone():
    options = {"gamma": 0.5, "terminal": [1], "terminal_values": 20, "reward_std": [[0, 2], [0, 0]]}
    mdp = fq.MDP.from_successors([[[0, 1]] * 2] * 2, np.full((2, 2, 2), 0.5), [[[1, 2], [500, 490]]] * 2, **options)
    chain = mdp.under([[0.75, 0.25], [1, 0]])
    paths = chain.simulate(seeds=4, steps=10_000)
    noisy = paths.rewards[paths.rewards > 100]
    assert set(paths.rewards[paths.rewards < 100]) == {1, 12} and not paths.states.any()
    assert (noisy.size / 40_000, noisy.mean(), noisy.std()) == pytest.approx((0.25, 500, 2), rel=0.04)
    assert np.array_equal(chain.simulate(seeds=[3, 1], steps=50).rewards, paths.rewards[[3, 1], :50])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda mdp: mdp.under([[0, 1], [1, 0], [0, 0]]), "one policy, not a batch of 3"),
        (lambda mdp: mdp.under([0, 2]), "an action from 0 to 1"),
        (lambda mdp: mdp.replace(allowed={"poor": ["fallow"]}).under([0, 0]), "'plant' in state 'poor'"),
        (lambda mdp: mdp.under([0, 0]).simulate(steps=0), "steps must be"),
        (lambda mdp: mdp.under([0, 0]).simulate(seeds=[], steps=1), "seeds must be"),
        (lambda mdp: mdp.under([0, 0]).simulate(seeds=10**9, steps=10**9), "GiB"),
        (lambda mdp: mdp.replace(terminal=[1], start=1).under([0, 0]).stationary(), "starts in a terminal state"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call(fq.envs.farm())
