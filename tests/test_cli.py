import csv
import io
import json
import shlex
import subprocess
import sys

import numpy as np
import pytest
from matplotlib import pyplot

import fastq as fq
from fastq.cli import commands, main
from fastq.cli.inputs import AGENTS, find_agents
from fastq.cli.parser import EXAMPLES
from tests.results.common import CHILD_ENV, assert_same_bits


@pytest.fixture
def fastq(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder, and gives what it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0):
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        if status:
            assert printed.out == "" and printed.err.startswith("fastq: error: ") and printed.err.count("\n") == 1
        return printed.err if status else printed.out

    return run


def test_solve_prints_the_known_values(fastq):
    facts = json.loads(fastq("solve grid-2x3 --json"))
    assert facts["v"] == pytest.approx([90, 100, 0, 81, 90, 100]) and facts["error_bound"] <= 1e-6
    assert facts["policy"][:2] == [1, 1]
    assert "rich   529.06977   plant" in fastq("solve farm")
    assert "from the start: 7.93\n" in fastq("solve Taxi-v4 --gamma 1")
    assert json.loads(fastq("solve farm --gamma 1 --horizon 2 --json"))["v"][0] == [119, 91]
    assert len(json.loads(fastq("solve frozen_lake --set size=5 time-limit=9 --json"))["v"]) == 25


def test_solve_reads_and_writes_files(fastq, tmp_path):
    fq.envs.farm().replace(state_names=["=A1", "poor"]).save("farm.csv")
    fastq("solve farm.csv --out values.csv --plot policy.svg")
    first = next(csv.DictReader((tmp_path / "values.csv").read_text().splitlines()))
    assert (first["state"], float(first["value"]), first["action"]) == ("'=A1", pytest.approx(529.069767), "plant")
    fastq("solve farm.csv --gamma 0 --out values.npz")
    assert np.load("values.npz")["v"].tolist() == [100, 10] and "<svg" in (tmp_path / "policy.svg").read_text()


def test_train_gives_what_the_library_does(fastq, tmp_path):
    line = "train farm --agent Sarsa --alpha 0.3 --epsilon 0.2 --seeds 40 --steps 1e3"
    result = fq.train(fq.envs.farm(), fq.Sarsa(0.3, explore=fq.EpsilonGreedy(0.2)), seeds=40, steps=1000)
    facts = json.loads(fastq(line + " --json --out run.npz"), parse_constant=pytest.fail)
    assert facts["total_reward"]["mean"] == pytest.approx(result.total_reward.mean())
    assert facts["curves"]["episode_return"]["mean"] == [None] * 100
    assert_same_bits(fq.load("run.npz"), result)
    fastq(line + " --out curves.csv")
    assert len((tmp_path / "curves.csv").read_text().splitlines()) == 1 + 40 * 100

    assert fastq("plot run.npz") == "wrote run.png\n"
    assert "exists already" in fastq("plot run.npz", 2) and "needs a study" in fastq(
        "plot run.npz --setting a --out b.png", 2
    )
    assert "'reward'" in fastq("plot run.npz --curve regret --out b.png", 2) and "not a model" in fastq(
        "solve run.npz", 2
    )


def test_several_values_make_a_sweep(fastq):
    facts = json.loads(fastq("train farm --agent sarsa model-based --alpha 0.1 0.5 --steps 10 --json"))
    assert [run["label"] for run in facts["results"]] == ["Sarsa, alpha=0.1", "Sarsa, alpha=0.5", "ModelBased"]


def test_every_built_in_agent_is_listed_and_takes_its_settings(fastq):
    assert {kind.__name__ for kind in AGENTS.values()} == set(fq.agents.__all__)
    assert {"q-learning", "expected-sarsa", "dyna-q", "model-based", "td"} <= set(AGENTS)
    assert list(json.loads(fastq("agents --json"))) == list(AGENTS)
    assert "planning_steps=5" in fastq("agents")
    for name, kind in AGENTS.items():
        assert find_agents([name, kind.__name__], kind().settings()) == [kind(), kind()]


def test_a_setting_goes_to_each_agent_that_has_it(fastq):
    fastq("train farm --agent q-learning dyna-q --with planning-steps=0,2 q0=5 --steps 10 --out study.npz")
    expected = [fq.QLearning(q0=5), fq.DynaQ(planning_steps=0, q0=5), fq.DynaQ(planning_steps=2, q0=5)]
    assert [result.agent for result in fq.load("study.npz")] == expected
    facts = json.loads(fastq("train grid-2x3 --agent monte-carlo --with first_visit=true,false --steps 10 --json"))
    assert [run["label"] for run in facts["results"]] == ["first_visit=True", "first_visit=False"]


def test_train_stops_at_a_stable_policy(fastq):
    result = fq.train(fq.envs.farm(), fq.QLearning(), seeds=20, steps=300, until=fq.Stable(298))
    facts = json.loads(fastq("train farm --seeds 20 --steps 300 --until-stable 298 --json --out run.npz"))
    assert_same_bits(fq.load("run.npz"), result)
    assert 0 < facts["converged"] == result.converged.sum() < 20
    assert facts["steps"] == pytest.approx(result.steps.mean())


def test_plot_draws_a_suite_and_a_users_own_curves(fastq, monkeypatch):
    class Logger(fq.QLearning):
        def update(self, q, step):
            super().update(q, step)
            step.log("top-value", q.max(step.state))

    drawn = []
    monkeypatch.setattr(commands, "write_picture", lambda path, ax: drawn.append(ax))
    suite = fq.sweep(
        {"farm": fq.envs.farm(), "river": fq.envs.river_swim()}, [Logger(), Logger(0.5)], seeds=4, steps=50
    )
    suite.save("suite.npz")
    fastq("plot suite.npz")
    assert drawn[-1].get_xlabel().startswith("score")
    fastq("plot suite.npz --task farm --curve top-value")
    assert drawn[-1].lines[0].get_ydata() == pytest.approx(suite["farm"][0].curves["top-value"].mean)
    fastq("plot suite.npz --task river --setting alpha --curve total-reward")
    assert drawn[-1].get_xlabel() == "alpha"
    pyplot.close("all")
    assert "need --task: farm, river" in fastq("plot suite.npz --band spread", 2)
    assert "'river'" in fastq("plot suite.npz --task sea", 2)


def test_every_example_in_the_help_runs(fastq, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(commands, "STEPS", 1000)
    for command, examples in EXAMPLES.items():
        with pytest.raises(SystemExit, match="0"):
            main([command, "--help"])
        page = capsys.readouterr().out
        assert all(example in page and fastq(example.removeprefix("fastq ")) for example in examples)
    assert {file.name for file in tmp_path.glob("*.p*")} == {"policy.png", "curve.png", "curves.pdf", "alpha.png"}


def test_models_lists_each_by_a_name_that_works(fastq):
    names = json.loads(fastq("models --json"))
    assert len(names) == len(fq.envs.MODELS) and all(name in fastq("models") for name in names)
    assert all(fastq(f"solve {name} --horizon 1") for name in names)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("", "required"),
        ("fly", "invalid choice"),
        ("solve clif-walking", "did you mean cliff-walking"),
        ("solve absent.csv", "absent.csv: No such file"),
        ("solve .", "directory"),
        ("solve Absent-v0", "Absent"),
        ("solve Taxi-v1", "Taxi"),
        ("solve CartPole-v1", "no table P"),
        ("solve FrozenLake-v1 --set map_name=9x9", "9x9"),
        ("solve farm --gamma 1", "infinite"),
        ("solve farm --gamma nan", "gamma"),
        ("solve farm --set acres=3", "acres"),
        ("solve farm --set acres", "invalid assignment"),
        ("solve farm --method guess", "method"),
        ("train farm --agent oracle", "choose from"),
        ("train farm --alpha 0.1 7", "alpha"),
        ("train farm --agent model-based --alpha 0.1", "alpha is no setting of model-based"),
        ("train farm --with tarce=0.5", "trace"),
        ("train farm --agent actor-critic --epsilon 0.1", "explore is no setting"),
        ("train farm --agent td --until-stable 10", "policy"),
        ("train farm --with trace=2", "trace"),
        ("train farm --with explore=ucb", "exploration strategy"),
        ("train farm --alpha 0.1 --with alpha=0.2", "give it once"),
        ("train farm --until-stable 0", "at least 1"),
        ("train farm --seeds 0", "seeds"),
        ("train farm --seeds 1e15", "memory"),
        ("train farm --steps many", "invalid count"),
        ("train farm --steps inf", "steps"),
        ("train farm --episodes 5", "never end"),
        ("train farm --record luck", "luck"),
        ("plot absent.npz", "No such file"),
        ("solve farm --gamma 0.5 --set gamma=0.6", "give it once"),
        ("solve farm --final 1", "horizon"),
        ("train farm --band spread", "needs --plot"),
    ],
)
def test_bad_input_gets_one_line_and_status_2(fastq, line, cause):
    assert cause in fastq(line, 2)


@pytest.mark.parametrize(
    "flags", ["--out no/run.npz", "--out .", "--out run.xyz", "--plot no/a.png", "--plot a.txt", "--out farm.npz"]
)
def test_an_output_that_cannot_be_written_is_refused_before_the_run(fastq, monkeypatch, flags):
    fq.envs.farm().save("farm.npz")
    monkeypatch.setattr(commands, "sweep", pytest.fail)
    assert flags.split()[1] in fastq(f"train farm.npz {flags}", 2)


def test_it_runs_as_a_module_and_imports_nothing_heavy():
    def python(*words):
        return subprocess.run([sys.executable, *words], env=CHILD_ENV, capture_output=True, text=True, timeout=120)

    done = python("-m", "fastq", "solve", "nowhere")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    loaded = python("-c", "import sys, fastq.cli; print(*sys.modules)").stdout.split()
    assert "fastq.results" in loaded and not {"scipy.special", "pandas", "matplotlib", "dask"} & set(loaded)


FROM_ONE = "state,action,next_state,probability,reward\n1,1,2,1,1\n1,2,4,1,0\n2,2,3,1,2\n"


def test_it_speaks_in_the_files_own_numbers(fastq, tmp_path):
    (tmp_path / "m.csv").write_text(FROM_ONE)
    line = "solve m.csv --gamma 1 --set terminal=3,4"
    assert "from the start: 3\n" in fastq(f"{line} start=1")
    assert "from the start: 2\n" in fastq(f"{line} start=2")
    assert "no state 0" in fastq(f"{line} start=0", 2)
    facts = json.loads(fastq(f"{line} terminal_values={{4:9}} --json"))
    assert (facts["states"], facts["v"], facts["policy"][:2]) == ([1, 2, 3, 4], [9, 2, 0, 9], [2, 2])
    assert json.loads(fastq(f"{line} --horizon 1 --final {{2:5}} --json"))["v"] == [[6, 2, 0, 0]]


def test_names_need_no_quotes_and_need_not_fit_the_terminal(fastq, tmp_path, monkeypatch):
    (tmp_path / "m.csv").write_text(FROM_ONE.replace(",3,", ",s₃,").replace(",4,", ",lost,"), encoding="utf-8")
    terminal = io.TextIOWrapper(io.BytesIO(), "ascii")
    monkeypatch.setattr(sys, "stdout", terminal)
    fastq("solve m.csv --gamma 1 --set terminal=s₃,lost terminal_values={s₃:4,lost:-1} start=1")
    assert b"s\\u2083" in terminal.buffer.getvalue()
    assert b"from the start: 7" in terminal.buffer.getvalue()


def test_dead_ends_and_policies_that_must_end(fastq):
    successors = [[0, 1], [1, 1], [2, 2]]
    fq.MDP.deterministic(successors, [[0, -5], [0, 0], [-1, -1]], gamma=1, start=0).save("m.npz")
    assert "from the start: 0\n" in fastq("solve m.npz")
    assert "from the start: -5\n" in fastq("solve m.npz --must-end --plot policy.png")


def test_built_in_models_take_options(fastq):
    assert "from the start: 0.4\n" in fastq("solve gambler --set target=10 start=5")
    assert "from the start: 0.8\n" in fastq("solve gambler --set target=10 start=5 terminal_values={10:1}")


SHOP = """
import fastq as fq

class Shop(fq.World):
    states = (2, 2)
    actions = 2
    gamma = 0.5
    price: float = 1.0

    def reset(self, rng):
        return 0, 1

    def step(self, state, action, rng):
        return (action, state[0]), self.price * state[0], False

class Idle(fq.Agent):
    def act(self, q, now):
        return 1
"""


def test_a_world_and_an_agent_come_from_a_users_file(fastq, tmp_path):
    (tmp_path / "queue.py").write_text(SHOP)  # the name of a standard module
    printed = fastq("solve queue.py:Shop --set price=3 --out values.csv --plot shop.png")
    assert "from the start: 3\n" in printed or "from the start: 2.99999" in printed
    rows = list(csv.DictReader((tmp_path / "values.csv").read_text().splitlines()))
    assert (rows[2]["state"], float(rows[2]["value"]), rows[2]["action"]) == ("'(1, 0)", pytest.approx(6), "1")
    facts = json.loads(fastq("train queue.py:Shop --agent queue.py:Idle --seeds 2 --steps 5 --max-states 4 --json"))
    assert facts["total_reward"]["mean"] == 4
    assert "defines no 'Store'" in fastq("solve queue.py:Store", 2)
    assert "as in queue.py:Shop" in fastq("solve queue.py", 2)
    assert "same file" in fastq("train queue.py:Shop --checkpoint queue.py", 2)
    (tmp_path / "queue.py").write_text(SHOP + "1 / 0")
    assert "line 19: ZeroDivisionError" in fastq("solve queue.py:Shop", 2)


def test_a_game_is_played_against_another_agent(fastq):
    assert {"tic-tac-toe", "logit-pricing"} <= json.loads(fastq("games --json")).keys()
    assert "cart-pole" in fastq("worlds")
    line = "train prisoners-dilemma --set memory=0 --against sarsa --seeds 2 --steps 50"
    assert "reward of player 1" in fastq(f"{line} --out game.npz")
    alone = fq.train(fq.envs.prisoners_dilemma(0), [fq.QLearning(), fq.Sarsa()], seeds=2, steps=50)
    assert_same_bits(fq.load("game.npz"), alone)
    assert json.loads(fastq(f"{line} --json"))["players"][1]["total_reward"]["mean"] == alone.players[1].estimate().mean
    fastq("plot game.npz")
    assert "is a game" in fastq("solve tic-tac-toe", 2)
    assert "needs a game" in fastq("train farm --against sarsa", 2)
