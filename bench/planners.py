"""The peers in planning. Each builds its model, and gives a function that solves it to a true error of TOL."""

from functools import partial

import numpy as np
import scipy.sparse as sp

TOL = 1e-6


def quantecon(T, R, gamma, method="mpi", k=20):
    from quantecon.markov import DiscreteDP

    if sp.issparse(T):
        feasible = np.flatnonzero(-np.inf < R)
        problem = DiscreteDP(R.ravel()[feasible], T[feasible], gamma, *np.divmod(feasible, R.shape[1]))
    else:
        problem = DiscreteDP(R, T, gamma)
    return lambda: problem.solve(method, epsilon=2 * TOL, max_iter=10**6, k=k).v


def storm(T, R, gamma, method="OPTIMISTIC_VALUE_ITERATION"):
    """Discounting becomes a jump to a sink with probability 1 - gamma; rewards must share a sign."""
    import stormpy as st

    S, A = R.shape
    goes_on = np.full(S * A, float(gamma))
    if gamma == 1:  # the goal, an absorbing state, leads to the sink
        goes_on[np.repeat((np.reshape(T[np.arange(S * A), np.arange(S * A) // A].A, (S, A)) > 1 - 1e-12).all(1), A)] = 0
    to_sink = sp.csr_matrix(1 - goes_on[:, None])
    matrix = sp.bmat([[sp.diags(goes_on) @ T, to_sink], [None, sp.eye(1)]], "csr").sorted_indices().tocoo()
    builder = st.datastructures.SparseMatrixBuilder[float](
        rows=0, columns=0, entries=0, force_dimensions=False, has_custom_row_grouping=True, row_groups=0
    )
    builder.add_next_values(matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist(), [*range(0, S * A + 1, A)])
    labels = st.models.StateLabeling(S + 1)
    for label, state in (("init", 0), ("sink", S)):
        labels.add_label(label)
        labels.add_label_to_state(label, state)
    sign, goal = (-1, "min") if R.max() <= 0 else (1, "max")
    pay = st.models.SparseRewardModel[float](optional_state_action_reward_vector=[*(sign * R).ravel(), 0.0])
    parts = st.models.SparseModelComponents[float](builder.build(), labels, {"r": pay})
    model, question = st.models.SparseMdp[float](parts), st.parse_properties(f'R{goal}=? [F "sink"]')[0]
    optimistic = method.startswith("OPTIMISTIC")
    settings = st.environments.default(model) if optimistic else st.Environment()
    solver = settings.solver()
    minmax = getattr(solver, next(x for x in dir(solver) if "minmax" in x.replace("_", "")))
    minmax = minmax() if callable(minmax) else minmax
    minmax.method = getattr(st.environments.MinMaxMethod, method)
    minmax.relative_termination_criterion = False
    minmax.precision = st.Rational(TOL if optimistic else TOL * (1 - gamma))
    check = partial(st.model_checking, model, question, environment=settings)
    return lambda: sign * np.array(check().get_finite_value_vector())[:S]


def storm_query(query):
    """A `verification_models.Query` as Storm asks it, with its default settings. Its result is read by `values_of`."""
    import stormpy as st

    T, R, goal, is_chance, sign = query
    rows = np.flatnonzero(-np.inf < R)
    matrix = T[rows].sorted_indices().tocoo()
    builder = st.datastructures.SparseMatrixBuilder[float](
        rows=0, columns=len(R), entries=0, force_dimensions=False, has_custom_row_grouping=True, row_groups=0
    )
    groups = np.searchsorted(rows, np.arange(0, R.size, R.shape[1]))
    builder.add_next_values(matrix.row.tolist(), matrix.col.tolist(), matrix.data.tolist(), groups.tolist())
    labels = st.models.StateLabeling(len(R))
    for label, states in (("init", [0]), ("goal", np.flatnonzero(goal).tolist())):
        labels.add_label(label)
        for state in states:
            labels.add_label_to_state(label, state)
    pay = st.models.SparseRewardModel[float](optional_state_action_reward_vector=(sign * R.ravel()[rows]).tolist())
    parts = st.models.SparseModelComponents[float](builder.build(len(rows), len(R)), labels, {"r": pay})
    model = st.models.SparseMdp[float](parts)
    question = st.parse_properties(f'{"P" if is_chance else "R"}{"max" if sign > 0 else "min"}=? [F "goal"]')[0]
    return partial(st.model_checking, model, question)


def values_of(result, query):
    """Storm's values, signed as rewards. Copying them out takes as long as some queries, so it is not timed."""
    return query.sign * np.array(result.get_finite_value_vector())
