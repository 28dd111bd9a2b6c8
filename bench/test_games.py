"""Games, beside Numba loops that are written and tuned for one game. fastq records its curves, and they do not."""

from functools import partial

import numpy as np
import pytest

import fastq as fq
from bench import game_peers as peers
from bench.test_worlds import assert_same_mean
from bench.world_peers import EPSILON


def pricing_job(firms, seeds):
    game = fq.envs.logit_pricing(firms)
    q0 = game.payoffs[..., 0].reshape(peers.PRICES, -1).mean(1) / (1 - peers.GAMMA)
    epsilon = fq.Exponential(1.0, np.exp(-400), over=400 / peers.DECAY)
    firm = fq.QLearning(peers.ALPHA, explore=fq.EpsilonGreedy(epsilon), q0=np.tile(q0, (game.n_states, 1)))
    ours = partial(fq.train, game, firm, seeds=seeds, steps=10**8, until=fq.Stable(peers.STABLE))
    return ours, partial(peers.pricing, (0,) * firms, game.payoffs.reshape(-1, firms), q0, seeds)


@pytest.mark.parametrize(("firms", "seeds", "target"), [(2, 256, 2.2), (3, 64, 2)], ids=["two firms", "three firms"])
def test_pricing(race, firms, seeds, target):
    result, (periods, totals) = race(*pricing_job(firms, seeds), against="a tuned Numba loop", target=target, rounds=3)
    assert_same_mean(result.steps, periods)
    assert_same_mean(result.players[0].total_reward / result.steps, totals / periods)


def test_prisoners_dilemma(race):
    game = fq.envs.prisoners_dilemma()
    ours = partial(
        fq.train, game, fq.QLearning(peers.ALPHA, explore=fq.EpsilonGreedy(EPSILON)), seeds=1024, steps=10**5
    )
    peer = partial(peers.dilemma, game.payoffs.reshape(4, 2), 1024, 10**5)
    result, totals = race(ours, peer, against="a tuned Numba loop", target=4)
    assert_same_mean(result.players[0].total_reward, totals)


def test_every_analysis_of_the_pricing_game(race):
    train = pricing_job(2, 256)[0]
    result = train()

    def analyse():
        return result.long_run(), result.cycle_lengths(), result.best_response_gaps(), result.play(15, force={0: 0})

    race(analyse, train, against="the training", target=1, rounds=3, once=True)
