"""Random models that are held as lists of pairs, each beside the ordinary model that means the same."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import scipy.sparse as sp
from hypothesis import strategies as st

import fastq as fq
from fastq.model.pairs import pair_arrays
from fastq.plan.pairs import plain

LAYOUTS = ["sparse", "dense", "blocks", "interleaved", "own rows"]


@contextmanager
def always_listing_pairs():
    with patch.multiple(pair_arrays, MANY_PAIRS=0, FEW_LISTED=2):
        yield


@contextmanager
def as_if_large():
    """Small models then take the paths that large ones do."""
    with patch.multiple(plain, MODEST_WORK=0, GROWTH=0, LEAST_GROUP=2):
        yield


def sixteenths(rng, n_rows, n_columns):
    """Rows that sum to exactly 1."""
    return rng.multinomial(16, rng.dirichlet(np.full(n_columns, 0.4), n_rows)) / 16


def twins(seed, layout, n_actions, gamma, *, ends=0.0, masks=0.0, worth=False, pay=None, scale=1.0):
    rng = np.random.default_rng(seed)
    n_states = 6
    shape = n_states, n_actions
    rows = {
        "blocks": np.kron(np.eye(3), sixteenths(rng, 2, 2)),
        "interleaved": np.kron(sixteenths(rng, 2, 3), np.eye(2)),
    }.get(layout, sixteenths(rng, 5, n_states))
    afterstates = rng.integers(0, len(rows), shape)
    rewards = scale * (rng.normal(size=shape) if pay is None else rng.choice(pay, shape))
    allowed = rng.random(shape) >= masks
    allowed[np.arange(n_states), rng.integers(0, n_actions, n_states)] = True
    terminal = (rng.random(n_states) < ends) & (np.arange(n_states) > 0)
    options = {
        "gamma": gamma,
        "terminal": terminal,
        "terminal_values": rng.integers(-4, 5, n_states) * terminal * worth,
    }
    if seed % 2:
        rewards = np.where(allowed, rewards, -np.inf)
    else:
        options["allowed"] = allowed
    if layout != "own rows":
        given = rows if layout == "dense" else sp.csr_array(rows)
        listed = fq.MDP.from_afterstates(afterstates, given, rewards, **options)
        return listed, fq.MDP(rows[afterstates], rewards, **options)

    chances = rows[afterstates]
    state, action, next_state = np.indices(chances.shape)
    flags = rng.random(chances.shape) < ends / 2
    paid = np.broadcast_to(rewards[..., None], chances.shape) + (pay is None) * scale * rng.integers(
        0, 2, chances.shape
    )
    columns = dict(zip(COLUMNS, (x.ravel() for x in (state, action, next_state, chances, paid, flags)), strict=True))
    with always_listing_pairs():
        listed = fq.MDP.from_outcomes(columns, **options)
    return listed, fq.MDP.from_successors(next_state, chances, paid, terminated=flags, **options)


COLUMNS = "state", "action", "next_state", "probability", "reward", "terminated"


def any_twins(gammas, **fixed):
    choices = {"ends": st.sampled_from([0.0, 0.3]), "masks": st.sampled_from([0.0, 0.5])}
    sizes = st.integers(0, 10**6), st.sampled_from(LAYOUTS), st.sampled_from([1, 2, 3, 9])
    return st.builds(twins, *sizes, st.sampled_from(gammas), **(choices | fixed))


def household(n_assets, incomes, chances, *, interest=0.005, gamma=0.96):
    """Aiyagari's household, with log utility. A state is (assets, income), and an action the next assets."""
    assets = np.linspace(1e-10, 20, n_assets)
    wage = 0.67 * (0.33 / (interest + 0.05)) ** (0.33 / 0.67)
    consumed = (wage * np.asarray(incomes) + (1 + interest) * assets[:, None]).reshape(-1, 1) - assets
    utility = np.log(consumed, where=consumed > 0, out=np.full(consumed.shape, -np.inf))
    afterstates = np.arange(n_assets) * len(incomes) + np.arange(len(consumed))[:, None] % len(incomes)
    transitions = sp.kron(sp.eye_array(n_assets), np.asarray(chances), format="csr")
    listed = fq.MDP.from_afterstates(afterstates, transitions, utility, gamma=gamma)
    return listed, assets.repeat(len(incomes)), lambda: fq.MDP(transitions[afterstates.ravel()], utility, gamma=gamma)
