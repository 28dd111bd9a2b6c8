"""Every benchmark is a race: fastq and a peer do the same job in turn, and the ratio of their times is the result."""

import compileall
import statistics
import time

import pytest

import fastq

ROWS = []
SETTLE = 0.02  # seconds; OpenMP and BLAS threads spin on for a while after their work, on cores that fastq needs


@pytest.fixture(scope="session", autouse=True)
def bytecode():
    """pip has compiled the peers to bytecode, and does the same for fastq when it is not run from a clone."""
    compileall.compile_dir(fastq.__path__[0], quiet=1)


def seconds_of(job):
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


@pytest.fixture
def race(benchmark, request):
    """Time `ours` beside `peer`, and fail if it is not `target` times as fast. Gives what each returned.

    Each runs once untimed, which compiles it, and then the two take turns, so that a noisy spell hits both. A peer that
    is known to be warm and takes many seconds may be timed `once`. `setup` runs untimed before each turn of `ours`.
    """

    def run(ours, peer, *, against, target=None, rounds=5, once=False, setup=lambda: None):
        answers, peer_times = {}, []

        def peer_turn():
            if not (once and peer_times):
                peer_times.append(seconds_of(lambda: answers.update(peer=peer())))
            time.sleep(SETTLE)
            setup()

        setup()
        ours()
        if not once:
            peer()
        answers["ours"] = benchmark.pedantic(ours, setup=peer_turn, rounds=rounds)
        our_time, peer_time = benchmark.stats.stats.median, statistics.median(peer_times)
        benchmark.extra_info.update(peer=against, peer_seconds=peer_time, ratio=peer_time / our_time, target=target)
        ROWS.append((request.node.name.removeprefix("test_"), our_time, against, peer_time, target))
        assert target is None or peer_time / our_time >= target
        return answers["ours"], answers["peer"]

    return run


def pytest_terminal_summary(terminalreporter):
    def duration(seconds):
        return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1e3:.3g} ms"

    terminalreporter.section("fastq beside its peers")
    terminalreporter.line("| job | fastq | peer | its time | ratio | target |\n|---|--:|---|--:|--:|--:|")
    for name, ours, against, theirs, target in ROWS:
        ratio, wanted = f"{theirs / ours:.2f}", f"{target:.3g}" if target else ""
        terminalreporter.line(f"| {name} | {duration(ours)} | {against} | {duration(theirs)} | {ratio} | {wanted} |")
