"""The commands, their flags and their help."""

import argparse
import ast
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from typing import NoReturn

from fastq.cli import commands
from fastq.cli.inputs import AGENTS, GYMNASIUM_GAMMA
from fastq.plan import METHODS
from fastq.runtime.version import __version__
from fastq.train.recordable import ON_REQUEST

AddFlag = Callable[..., argparse.Action]
EXAMPLES = {
    "models": ["fastq models"],
    "worlds": ["fastq worlds"],
    "games": ["fastq games"],
    "agents": ["fastq agents"],
    "solve": [
        "fastq solve grid-2x3",
        "fastq solve frozen-lake --set size=8 --plot policy.png",
        "fastq solve Taxi-v4 --gamma 0.9 --json",
    ],
    "train": [
        "fastq train cliff-walking",
        "fastq train FrozenLake8x8-v1 --seeds 1000 --record policy_value --plot curve.png",
        "fastq train cliff-walking --agent q-learning sarsa --alpha 0.1 0.5 --episodes 500 --out study.npz",
        "fastq train dyna-maze --agent dyna-q --with planning_steps=0,5,50 --until-stable 1000",
    ],
    "plot": ["fastq plot study.npz --out curves.pdf", "fastq plot study.npz --setting alpha --out alpha.png"],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message}; see {self.prog} --help")


def build_parser() -> argparse.ArgumentParser:
    def with_examples(parser: argparse.ArgumentParser, examples: Iterable[str]) -> None:
        parser.epilog = "\n  ".join(["examples:", *examples])
        parser.formatter_class = argparse.RawDescriptionHelpFormatter

    def add(command: Callable[[argparse.Namespace], str]) -> AddFlag:
        subparser = subparsers.add_parser(command.__name__, help=command.__doc__, description=command.__doc__)
        subparser.set_defaults(command=command)
        with_examples(subparser, EXAMPLES[command.__name__])
        return subparser.add_argument

    parser = _Parser("fastq", description="Tabular reinforcement learning at the speed of the hardware.")
    with_examples(parser, chain(*EXAMPLES.values()))
    parser.add_argument("--version", action="version", version=f"fastq {__version__}")
    subparsers = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    _solve_flags(add(commands.solve))
    _train_flags(add(commands.train))
    _plot_flags(add(commands.plot))
    for command in commands.models, commands.worlds, commands.games, commands.agents:
        add(command)("--json", action="store_true", help="print one JSON object")
    return parser


def _shared_flags(flag: AddFlag) -> None:
    flag("model", metavar="MODEL", help="a built-in name (see `fastq models`, `worlds` and `games`), file.py:Class, "
         "a Gymnasium id, or a .csv, .npz or map")  # fmt: skip
    flag("--gamma", type=float, help=f"the discount (default: the model's own; {GYMNASIUM_GAMMA} for Gymnasium)")
    flag("--set", type=assignment, nargs="+", action="extend", default=[], metavar="NAME=VALUE",
         help="an argument of the model, such as size=8, start=3 or terminal_values={won:1,lost:-1}")  # fmt: skip
    flag("--threads", type=count, help="default: one for each core")
    flag("--device", default="cpu", help="cpu or cuda")
    flag("--json", action="store_true", help="print one JSON object in place of the summary")


def _solve_flags(flag: AddFlag) -> None:
    _shared_flags(flag)
    flag("--method", default="auto", type=snake_case, help=", ".join(METHODS))
    flag("--tol", type=float, default=1e-6, help="the error to prove (default: %(default)s)")
    flag("--horizon", type=count, help="plan for this many steps")
    flag("--final", type=literal, metavar="VALUES",
         help="the states' values after the horizon: a number, a list, or a dict such as {3:10}")  # fmt: skip
    flag("--must-end", action="store_true", help="at gamma 1, the best among the policies that surely end")
    flag("--out", metavar="FILE", help="write the solution to a .csv, .json or .npz")
    flag("--plot", metavar="FILE", help="draw the policy and its values to a .png, .pdf or .svg")


def _train_flags(flag: AddFlag) -> None:
    _shared_flags(flag)
    several = {"nargs": "+", "action": "extend"}
    flag("--agent", **several,
         help=f"{', '.join(AGENTS)} or file.py:Class (default: {commands.AGENT}). Several make a sweep")  # fmt: skip
    flag("--against", **several, metavar="AGENT",
         help="in a game, the agent of every player but the first, with its defaults (default: self-play)")  # fmt: skip
    flag("--with", type=setting, **several, default=[], dest="settings", metavar="NAME=VALUES",
         help="a setting (see `fastq agents`) with one value or several, such as trace=0,0.9")  # fmt: skip
    flag("--alpha", type=float, **several, help="the step size, or several (default: the agent's)")
    flag("--epsilon", type=float, **several, help="the probability of exploring, or several (default: the agent's)")
    flag("--seeds", type=count, default=100, help="independent runs of each agent (default: %(default)s)")
    flag("--steps", type=count, help=f"of each run (default: {commands.STEPS:,}); with --episodes, a cap")
    flag("--episodes", type=count, help="of each run")
    flag("--until-stable", type=count, metavar="STEPS",
         help="stop each run once its policy has not changed for so many steps; its length is then a cap")  # fmt: skip
    flag("--record", **several, default=[], metavar="CURVE", help=f"more curves: {', '.join(ON_REQUEST)}")
    flag("--points", type=count, help="on each curve (default: 100, or one for each episode)")
    flag("--max-states", type=count, help="give each agent rows only for the states that it meets, up to so many")
    flag("--dtype", default="float64", help="of the tables: float64 or float32")
    flag("--checkpoint", metavar="FILE", help="save progress here, and go on from it if it exists")
    flag("--out", metavar="FILE", help="save the run to a .npz, or write its curves to a .csv or .json")
    flag("--plot", metavar="FILE", help="draw the learning curve to a .png, .pdf or .svg")
    _curve_flags(flag, snake_case)


def _plot_flags(flag: AddFlag) -> None:
    flag("saved", metavar="SAVED", help="a .npz that holds a result, a study, a suite or a model")
    flag("--out", "--plot", metavar="FILE", help="a .png, .pdf or .svg (default: SAVED's name with .png)")
    _curve_flags(flag, str)
    flag("--setting", help="draw a study's outcome against this setting, such as alpha")
    flag("--task", help="draw this task's study from a suite")


def _curve_flags(flag: AddFlag, name: Callable[[str], str]) -> None:
    flag("--curve", type=name, help="which to draw (default: the first in --record, or the return or reward)")
    flag("--band", choices=("interval", "spread"), help="of the mean (the default), or of the seeds")


# argparse names these in its errors: "invalid count value".


def count(text: str) -> int | float:
    """1e6 and 1_000_000 will do. Whatever takes the number checks its range."""
    return int(text) if text.lstrip("-").isdecimal() else float(text)


def snake_case(text: str) -> str:
    return text.replace("-", "_")


def assignment(text: str) -> tuple[str, object]:
    name, value = text.split("=", 1)
    return snake_case(name), literal(value)


def setting(text: str) -> tuple[str, list[object]]:
    name, values = text.split("=", 1)
    return snake_case(name), list(map(literal, values.split(",")))


def literal(text: str) -> object:
    """The Python value that the text spells, or else the text. A dict's keys need no quotes, as in {won:1,lost:-1}."""
    with suppress(ValueError, SyntaxError, TypeError):
        return ast.literal_eval({"true": "True", "false": "False", "-inf": "-1e999"}.get(text, text))
    entries = [entry.rpartition(":") for entry in text[1:-1].split(",")]
    if text.startswith("{") and text.endswith("}") and all(key.strip() for key, _, _ in entries):
        return {literal(key.strip()): literal(value.strip()) for key, _, value in entries}
    return text
