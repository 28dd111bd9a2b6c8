"""Seeds give what they gave in release 0.1.0, and its files open, resume and replay to the same bits."""

import json

import numpy as np
import pytest

import fastq as fq
from tests.model.reference import assert_same_model
from tests.released import runs

DIGESTS = json.loads((runs.HERE / "digests.json").read_text())
EXACT = [name for name in runs.SAVED if name != "own, with a power"]


@pytest.fixture(scope="module")
def study():
    return fq.load(runs.HERE / "study.npz")


@pytest.mark.parametrize("name", runs.RUNS)
def test_a_seed_gives_its_released_run(name):
    assert runs.digest(runs.train(name)) == DIGESTS["runs"][name]


@pytest.mark.parametrize("name", runs.SAVED)
def test_a_released_run_opens_whole(study, name):
    assert runs.digest(study[name]) == DIGESTS["saved"][name]


@pytest.mark.parametrize("name", EXACT)
def test_a_released_run_resumes_and_replays(study, name):
    assert runs.digest(study[name].resume(100, threads=1)) == DIGESTS["resumed"][name]
    assert runs.replay_digest(study[name]) == DIGESTS["replayed"][name]


def test_a_released_rule_whose_rounding_has_changed_still_resumes(study):
    fresh = fq.train(runs.MODELS["masked"](), runs.Polynomial(), seeds=5, steps=250)
    np.testing.assert_allclose(study["own, with a power"].resume(100).q, fresh.q, atol=1e-12)


def test_a_released_result_resumes_by_episodes():
    assert runs.digest(fq.load(runs.HERE / "result.npz").resume(episodes=3)) == DIGESTS["result"]


def test_a_released_model_opens():
    assert_same_model(fq.load(runs.HERE / "model.npz"), runs.MODELS["masked"]())
    np.testing.assert_equal(fq.load(runs.HERE / "model.csv").outcomes(), runs.MODELS["masked"]().outcomes())
