import numpy as np
import pytest
from scipy import stats

from fastq.compiler.streams import WORDS, Stream, below, reused, seed_streams, uniform
from tests.compiler.harness import run_kernel

FROM_1_2_3_4 = [641, 1573767, 3222811527, 3517856514, 836907274, 4247214768]  # by xoshiro128++'s reference code


def draws(words, count, draw, width=8):
    """[seeds, count] results of `draw(stream)`."""
    out = np.zeros((count, len(words)))

    def body(given, index):
        stream = Stream(given["words"], index, "agent")
        for i in range(count):
            given["out"][index + i * len(words)] = draw(stream)
        stream.put_back()

    run_kernel(body, width, len(words), words=words.reshape(-1), out=out.reshape(-1))
    return out.T


@pytest.mark.parametrize("width", [1, 8])
def test_known_answers_across_a_pause(width):
    words = np.zeros((8, WORDS), np.uint32)
    words[:, :4] = 1, 2, 3, 4
    assert np.hstack([draws(words, 3, Stream.word, width) for _ in range(2)]).tolist() == [FROM_1_2_3_4] * 8


@pytest.mark.filterwarnings("ignore:overflow")
def test_known_answers_in_python():
    stream = Stream(np.array([1, 2, 3, 4], np.uint32), 0, "agent")
    assert [stream.word() for _ in range(6)] == FROM_1_2_3_4


def test_normal_draws():
    x = draws(seed_streams(np.arange(400_000)), 2, Stream.normal)
    assert stats.kstest(x.ravel(), "norm").pvalue > 1e-3
    assert stats.binomtest(int((abs(x) > 3.5).sum()), x.size, 2 * stats.norm.sf(3.5)).pvalue > 1e-3
    assert abs(np.corrcoef(x.T)[0, 1]) < 4 / np.sqrt(len(x))


def test_no_two_streams_begin_alike():
    seeds = np.concatenate([np.arange(20_000), 2 ** np.arange(15, 63), [2**63 - 1]])
    halves = seed_streams(seeds).view(np.uint64)
    assert len(np.unique(halves)) == halves.size


def test_extreme_words_stay_in_range():
    words = np.array([0, 2**32 - 1], np.uint32)
    for dtype in np.float32, np.float64:
        assert 0 == uniform(words, dtype)[0] < 0.999 < uniform(words, dtype)[1] < 1
    assert below(words, 7).tolist() == [0, 6]


def test_a_reused_word_is_even_given_its_size():
    words = np.random.default_rng(0).integers(0, 2**32 // 1000, 100_000, np.uint32)
    assert stats.chisquare(np.bincount(below(reused(words), 50))).pvalue > 1e-3
