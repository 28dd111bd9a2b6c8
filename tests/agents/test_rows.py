"""Rows, against the same rules on NumPy's arrays. Those of over 16 entries are compiled in another way."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import fastq as fq
from tests.agents.plain import assert_as_in_python
from tests.agents.reference import random_model, steps_of

MDP = random_model()


class Rows(fq.Agent):
    size: int = 3
    w = fq.Table(0.25, shape=("S", "size"))
    z = fq.Table(shape=("S", "A", "size"))
    counts = fq.Table(shape=("S", "size"), dtype=int)
    found = fq.Table(shape=10)


class Arithmetic(Rows):
    def update(self, q, step):
        place = step.t * 7 % self.size
        self.w[step.state, place] = step.reward
        self.counts[step.state] += fq.one_hot(place, self.size) * (2**55 + step.action)
        row = self.w[step.state]
        other = self.w[step.next_state]
        self.z[step.state, step.action] = fq.where(row > other, fq.sqrt(abs(row)), 1 - other / 2) + fq.softmax(3 * row)
        self.z[step.state][0] -= fq.log(1 + fq.exp(-row)) * np.linspace(0, 1, self.size)
        self.found[0] += row.max() - other.min() + row.sum() + other.mean()
        self.found[1] += row.argmax() + 100 * other.argmin()
        self.found[2] += (row * other)[place] + row[-1]
        self.found[3] += (row > 0).sum() + 100 * (row > 1).any() + 10_000 * (other > -1).all()
        self.found[4] += self.counts[step.state].argmax() + self.counts[step.state].max() % 5
        self.found[5] += fq.maximum(row, other).sum() + (row**2).sum()


class Views(Rows):
    def update(self, q, step):
        row = self.w[step.state]
        before = row.copy()
        doubled = 2 * row
        row[step.t % self.size] = step.reward
        row -= 0.1 * row[0]
        self.found[0] += row.sum() - 2 * before.sum() + doubled.max()
        self.w[step.next_state] = self.w[step.next_state] - self.w[step.next_state].mean()
        self.found[1] += row[1]
        chosen = row if step.reward > 0 else self.w[0]
        chosen *= 0.9
        chosen %= 5.0
        tail = row[1:]
        tail += 0.125
        self.w[step.state, 1] -= 0.25
        self.found[2] += tail[0] + row @ before
        self.z[step.state, step.action] = row[::-1]
        if step.terminated:
            self.z[step.next_state, 1] = 0.5


@pytest.mark.parametrize(("agent", "size"), [(Arithmetic, 3), (Arithmetic, 19), (Views, 3), (Views, 19)])
def test_rows_act_as_numpy_arrays(agent, size):
    assert_as_in_python(fq.train(MDP, agent(size), seeds=4, steps=300))


class Masked(fq.Agent):
    other = fq.Table(1.0)
    found = fq.Table(shape=7)

    def update(self, q, step):
        row = q[step.state]
        q[step.state] += step.reward * fq.one_hot(step.action, q.n_actions) - 0.1
        self.other[step.state] = fq.softmax(row)
        self.found[0] += row.sum()
        self.found[1] += row.min() + row.mean()
        self.found[2] += (-row).max() + (-row).argmax()
        self.found[3] += (row * self.other[step.state]).sum()
        self.found[4] += self.other[step.next_state].min() + self.other[step.next_state].sum()
        self.found[5] += (row < 1e9).sum()
        self.found[6] += (row - row.max()).argmin()


@pytest.mark.parametrize("n_actions", [4, 21])
def test_rows_of_q_leave_out_forbidden_actions(n_actions):
    mdp = random_model(n_actions=n_actions, masked=True)
    result = fq.train(mdp, Masked(), seeds=4, steps=300)
    q = np.where(mdp.allowed, 0.0, -np.inf)
    other = np.ones(q.shape)
    found = np.zeros(7)
    for state, action, reward, next_state, _, _ in steps_of(result.trajectory(3)):
        (allowed,) = mdp.allowed[state].nonzero()
        q[state] += reward * (np.arange(n_actions) == action) - 0.1
        row = q[state, allowed]
        other[state, allowed] = special.softmax(row)
        ahead = other[next_state, mdp.allowed[next_state]]
        found += [
            row.sum(),
            row.min() + row.mean(),
            -row.min() + allowed[row.argmin()],
            row @ other[state, allowed],
            ahead.min() + ahead.sum(),
            len(row),
            allowed[row.argmin()],
        ]
    assert not result.diverged.any()
    assert_allclose(result.q[3], q)
    assert_allclose(result.tables["other"][3][mdp.allowed], other[mdp.allowed])
    assert_allclose(result.tables["found"][3], found)


def test_softmax_does_not_overflow():
    class Extreme(fq.Agent):
        chances = fq.Table(shape=4)

        def update(self, q, step):
            self.chances[:] = fq.softmax([1e30, step.reward, -1e30, 1e30])

    assert_array_equal(fq.train(MDP, Extreme(), steps=1, dtype="float32").tables["chances"], [[0.5, 0, 0, 0.5]])


def unequal_rows(self, q, step):
    q[step.state] += self.w[step.state]


def hot_beyond_the_row(self, q, step):
    q[step.state] += fq.one_hot(step.action + 1, q.n_actions)


def entry_beyond_the_row(self, q, step):
    self.found[0] = self.w[step.state][step.t]


def reals_among_whole_numbers(self, q, step):
    self.counts[step.state] += self.w[step.state]


def truth_of_a_row(self, q, step):
    self.found[0] = 1 if q[step.state] > 0 else 0


@pytest.mark.parametrize(
    ("update", "message"),
    [
        (unequal_rows, "rows of 3 and 5 entries"),
        (hot_beyond_the_row, "index 3 is out of range"),
        (entry_beyond_the_row, "index 5 is out of range for a row of w"),
        (reals_among_whole_numbers, "holds whole numbers"),
        (truth_of_a_row, "any"),
    ],
)
def test_a_misused_row_is_reported_at_its_line(update, message):
    with pytest.raises(fq.RuleError, match=rf"(?s)line {update.__code__.co_firstlineno + 1}\b.*{message}"):
        fq.train(MDP, type("Mine", (Rows,), {"update": update})(5), steps=200)


def test_a_draw_from_two_states_rows_leaves_out_what_either_forbids():
    class TwoStates(fq.Agent):
        ones = fq.Table(1.0)
        found = fq.Scalar()

        def update(self, q, step):
            low = self.ones[step.state]
            high = self.ones[step.next_state]
            self.found += step.rng.uniform(low, high).sum()

    mdp = random_model(n_actions=4, masked=True)
    result = fq.train(mdp, TwoStates(), steps=100)
    run = result.trajectory(0)
    assert result.tables["found"][0] == (mdp.allowed[run.states] & mdp.allowed[run.next_states]).sum()
