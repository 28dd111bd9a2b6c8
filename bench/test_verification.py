"""Reachability and expected costs at γ = 1, beside Storm's default solver, on generated models.

Storm's default answer carries no bound, and fastq's is proven. Every timed solve is of a model built just before it.
"""

from functools import partial

import pytest

import fastq as fq
from bench import verification_models as shapes
from bench.planners import TOL, storm_query, values_of

CASES = {
    "deadline, best chance": partial(shapes.deadline, 300, 400),
    "deadline, worst chance": partial(shapes.deadline, 300, 400, -1),
    "retries, best chance": partial(shapes.retries, 200, 1000),
    "retries, longest time": partial(shapes.retries, 200, 1000, is_timed=True),
    "shared coin, worst chance": partial(shapes.shared_coin, 5, 20),
    "shared coin, fewest steps": partial(shapes.shared_coin, 5, 20, is_timed=True),
    "errands, fewest steps": partial(shapes.errands, 10, 900),
    "spare tyres, best chance": partial(shapes.spare_tyres, 24, 13),
    "fragile parts, best chance": partial(shapes.fragile_parts, 20, 12),
    "philosophers, best chance": partial(shapes.philosophers, 7),
    "token ring, most steps": partial(shapes.token_ring, 15),
}


@pytest.mark.parametrize("name", CASES)
def test_verify(race, name):
    query = CASES[name]()
    built = {}
    ours, theirs = race(
        lambda: fq.solve(built["mdp"]),
        storm_query(query),
        setup=lambda: built.update(mdp=fq.MDP(query.T, query.R, gamma=1, terminal=query.goal)),
        against="Storm",
    )
    assert ours.error_bound <= TOL
    assert ours.v[~query.goal] == pytest.approx(values_of(theirs, query)[~query.goal], rel=1e-2, abs=1e-4)
