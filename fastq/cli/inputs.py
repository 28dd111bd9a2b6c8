"""Models and agents from the words that name them."""

import difflib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from fastq import envs
from fastq.agents import DoubleQ, DynaQ, ExpectedSarsa, ModelBased, QLearning, Sarsa
from fastq.agents.base import Agent
from fastq.agents.exploration import EpsilonGreedy
from fastq.cli import states
from fastq.io.labels import Index
from fastq.model import MDP
from fastq.model.options import OPTIONS
from fastq.results.labels import grid
from fastq.results.loading import load

GYMNASIUM_GAMMA = 0.99  # its environments have none
MODELS = {name.replace("_", "-"): make for name, make in envs.MODELS.items()}
AGENTS: dict[str, type[Agent]] = {
    "q-learning": QLearning,
    "sarsa": Sarsa,
    "expected-sarsa": ExpectedSarsa,
    "double-q": DoubleQ,
    "dyna-q": DynaQ,
    "model-based": ModelBased,
}


def find_model(name: str, options: dict[str, Any]) -> MDP:
    """A file, or else a built-in model, or else a Gymnasium environment. `options` may include gamma."""
    by_state = {key: value for key, value in options.items() if key in states.BY_STATE}
    # Which states these options mean is known only once there is a model, so stand-ins let it be built first.
    stand_ins: dict[str, Any] = {"start": Index(0), "terminal_values": 0}
    if Path(name).is_file() and Path(name).suffix.lower() != ".npz":  # a terminal state may have no rows
        stand_ins["terminal"] = states.name_test(options.get("terminal"))
    first = {key: value for key, value in options.items() if key not in by_state}
    first |= {key: value for key, value in stand_ins.items() if by_state.get(key) is not None}
    mdp = _build(name, first)
    return mdp.replace(**states.resolved(mdp, by_state)) if by_state else mdp


def _build(name: str, options: dict[str, Any]) -> MDP:
    if not Path(name).is_file():
        if make := _look_up(name, MODELS):
            mdp = make(**{key: value for key, value in options.items() if key not in OPTIONS})
            changes = {key: options[key] for key in options.keys() & set(OPTIONS) - set(states.BY_STATE)}
            return mdp.replace(**changes) if changes else mdp
        if re.search(r"-v\d+$", name):
            try:
                return MDP.from_gymnasium(name, **({"gamma": GYMNASIUM_GAMMA} | options))
            except (LookupError, AssertionError, AttributeError) as error:  # an environment meets a bad argument
                raise ValueError(f"Gymnasium cannot make {name} with {options}: {error!r}") from None
        if not Path(name).suffix and not Path(name).exists():
            guesses = difflib.get_close_matches(name.lower(), MODELS, 1)
            advice = f"did you mean {guesses[0]}?" if guesses else "`fastq models` lists the built-in ones"
            raise ValueError(f"{name!r} is no built-in model, file or Gymnasium id such as Taxi-v4; {advice}")
    mdp = load(name, **options)
    if not isinstance(mdp, MDP):
        raise ValueError(f"{name} holds a {type(mdp).__name__.lower()}, not a model; `fastq plot` draws it")
    return mdp


def find_agents(names: Sequence[str], alphas: Sequence[float] | None, epsilons: Sequence[float] | None) -> list[Agent]:
    """One for each combination. An agent that has no step size is not repeated for each."""
    agents: list[Agent] = []
    for name in names:
        if (kind := _look_up(name, AGENTS)) is None:
            raise ValueError(f"there is no agent {name!r}; choose from {', '.join(AGENTS)}")
        settings: dict[str, Any] = {"alpha": alphas} if alphas and hasattr(kind, "alpha") else {}
        agents += grid(kind, **settings, **({"explore": map(EpsilonGreedy, epsilons)} if epsilons else {}))
    if alphas and not any(hasattr(agent, "alpha") for agent in agents):
        raise ValueError(f"{names[0]} has no step size, so --alpha means nothing to it")
    return agents


def _look_up(name: str, known: dict[str, Any]) -> Any:
    """Case, hyphens and underscores do not matter, so QLearning is q-learning."""
    plain = re.sub("[-_]", "", name.lower())
    return next((value for key, value in known.items() if key.replace("-", "") == plain), None)
