"""Every other function and command, on tiny and large inputs. Run with -s to see the times of the first runs."""

import os
import subprocess
import sys
import timeit

import pytest

from bench.everyday_jobs import JOBS

FIRST_RUNS = (
    "solve a world",
    "learn in a continuous world",
    "learn a game with turns",
    "best response gaps",
    "soft values",
    "stationary",
    "sweep and score a suite",
)
COMMANDS = (
    "agents",
    "solve perishable-stock --set life=4",
    "train blackjack --seeds 1000",
    "train prisoners-dilemma --against sarsa --seeds 1000",
    "train dyna-maze --agent dyna-q --with planning_steps=0,5,50 --until-stable 1000",
    "train taxi.py:model --seeds 1000 --record policy_value --out run.npz --plot run.png",
)


@pytest.mark.parametrize("size", ["tiny", "large"])
@pytest.mark.parametrize("name", JOBS)
def test_job(race, name, size):
    ours, peer, against, agree = JOBS[name][size]()
    answers = race(ours, peer, against=against, rounds=3, once=name == "stationary" and size == "large")
    if agree:
        agree(*answers)


def report_first_and_later(name, arguments, folder):
    """A new process each time. The first has an empty cache of kernels."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder), "PYTHONPATH": os.getcwd()}

    def run():
        subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True, capture_output=True)

    first, later = timeit.repeat(run, number=1, repeat=2)
    print(f"\n| {name} | {first:.1f} s | {later:.1f} s |")


@pytest.mark.parametrize("name", FIRST_RUNS)
def test_first_run(name, tmp_path):
    code = f"from bench.everyday_jobs import JOBS; JOBS[{name!r}]['large']().ours()"
    report_first_and_later(name, ["-c", code], tmp_path)


@pytest.mark.parametrize("command", COMMANDS)
def test_command(command, tmp_path):
    (tmp_path / "taxi.py").write_text("import fastq as fq\nmodel = fq.MDP.from_gymnasium('Taxi-v4', gamma=0.99)")
    report_first_and_later(f"`fastq {command}`", ["-m", "fastq", *command.split()], tmp_path)
