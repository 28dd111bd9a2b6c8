"""The commands. Each checks all that it was given, does its work, and gives the text to print."""

import inspect
from argparse import Namespace
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from fastq import plan
from fastq.agents.exploration import EpsilonGreedy
from fastq.cli import outputs
from fastq.cli.inputs import (
    AGENTS,
    GAMES,
    MODELS,
    WORLDS,
    Settings,
    defaults_of,
    file_in,
    find_agents,
    find_model,
    values_by_state,
)
from fastq.cli.outputs import PICTURES, as_json, check_apart, check_output, suffix_of, write_picture, write_text
from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.outlines import AnyModel, outline_of
from fastq.results.curves import CurveKey
from fastq.results.loading import load
from fastq.results.result import Result
from fastq.results.study import Study
from fastq.results.suite import Suite
from fastq.runtime.checks import one_of
from fastq.runtime.extras import import_extra
from fastq.train.job import LineUp
from fastq.train.recordable import ALWAYS_RECORDED, ON_REQUEST, Stable
from fastq.train.sweep import sweep

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STEPS = 100_000
BAND = "interval"
AGENT = "q-learning"


def solve(given: Namespace) -> str:
    """Find a model's optimal values and policy, with a proven bound on their error."""
    mdp = _prepare(given)
    if isinstance(mdp, Game) or outline_of(mdp).is_game:
        raise ValueError(f"{given.model} is a game, which has no one optimal policy; `fastq train` plays it")
    options = {name: getattr(given, name) for name in ("method", "tol", "horizon", "must_end", "threads", "device")}
    if given.final is not None:
        options["final"] = values_by_state(mdp, "--final", given.final)
    solution = plan.solve(mdp, **options)
    if given.out:
        outputs.write_solution(given.out, mdp, solution)
    if given.plot:
        write_picture(given.plot, mdp.show(*outputs.first_step(solution)))
    return as_json(outputs.solution_facts(mdp, solution)) if given.json else outputs.solution_report(mdp, solution)


def train(given: Namespace) -> str:
    """Train many independent agents on a model, or sweep over their settings."""
    settings = [*given.settings]
    if given.alpha:
        settings.append(("alpha", given.alpha))
    if given.epsilon:
        settings.append(("explore", list(map(EpsilonGreedy, given.epsilon))))
    first_players = find_agents(given.agent or [AGENT], _each_once(settings))
    learners: Sequence[LineUp] = first_players
    until = None if given.until_stable is None else Stable(given.until_stable)
    record = [name.replace("-", "_") for names in given.record for name in names.split(",")]
    if given.curve:
        record.append(one_of("--curve", given.curve, ALWAYS_RECORDED + ON_REQUEST))
    if given.band and not given.plot:
        raise ValueError("--band needs --plot")
    mdp = _prepare(given)
    outline = outline_of(mdp)
    if given.against:
        if len(outline.actions) < 2:
            raise ValueError(f"--against needs a game of several players, and {given.model} is none")
        rivals = find_agents(given.against, {})
        learners = [(agent, *[rival] * (len(outline.actions) - 1)) for agent in first_players for rival in rivals]
    saved_as = suffix_of(given.out or "")
    if saved_as == ".csv":
        import_extra("pandas", "pandas")

    names = "seeds", "episodes", "points", "dtype", "threads", "device", "checkpoint", "max_states"
    options = {name: getattr(given, name) for name in names}
    steps = STEPS if given.steps is None and given.episodes is None else given.steps
    keep_q = saved_as == ".npz" or given.checkpoint is not None  # so that a rerun may add --out
    study = sweep(mdp, learners, steps=steps, until=until, record=record, keep_q=keep_q, **options)
    outcome = study if len(study) > 1 else study[0]

    def facts() -> str:
        runs = [{"label": label} | outputs.result_facts(x) for label, x in zip(study.labels, study, strict=True)]
        return as_json({"results": runs} if outcome is study else runs[0])

    if saved_as == ".npz":
        outcome.save(given.out)
    elif saved_as:
        write_text(given.out, outcome.to_frame().to_csv(index=False) if saved_as == ".csv" else facts())
    if given.plot:
        curve = given.curve or next(iter(record), None)
        write_picture(given.plot, outcome.plot(curve, band=given.band or BAND))
    if given.json:
        return facts()
    if outline.is_game and outcome is study:
        return "\n\n".join([repr(mdp), *(f"player {i}: {own.summary()}" for i, own in enumerate(study.players))])
    return f"{mdp!r}\n{outcome.summary()}"


def plot(given: Namespace) -> str:
    """Draw a saved run's learning curves, a suite's performance profiles, or a model's optimal policy."""
    saved = load(given.saved)
    path = given.out or str(Path(given.saved).with_suffix(".png"))
    if not given.out and Path(path).exists():
        raise ValueError(f"{path} exists already; name the picture with --out, which may replace a file")
    check_output("--out", path, PICTURES)
    check_apart({"SAVED": given.saved, "--out": path})
    write_picture(path, _draw(saved, given))
    return f"wrote {path}"


def _draw(saved: MDP | Game | Result | Study | Suite, given: Namespace) -> "Axes":
    if given.task is not None:
        if not isinstance(saved, Suite):
            raise ValueError(f"--task needs a suite, and {given.saved} holds none")
        saved = saved[one_of("--task", given.task, list(saved))]
    if isinstance(saved, Suite) and (given.setting or given.band):
        raise ValueError(f"{given.saved} holds a suite, so --setting and --band need --task: {', '.join(saved)}")
    if given.setting and not isinstance(saved, Study):
        raise ValueError(f"--setting needs a study, and {given.saved} holds none")
    if given.setting and given.band not in (None, BAND):
        raise ValueError(f"--setting draws the interval of the mean, and no --band {given.band}")
    if isinstance(saved, Game):
        raise ValueError(f"{given.saved} holds a game, which has no curves; `fastq train` plays it")
    if isinstance(saved, MDP):
        if given.curve or given.band:
            raise ValueError(f"{given.saved} holds a model, which has no curves")
        return saved.show(*outputs.first_step(plan.solve(saved)))
    curve = None if given.curve is None else _find_curve(saved, given.curve)
    if isinstance(saved, Suite):
        return saved.plot_profile(curve)
    if given.setting and isinstance(saved, Study):
        return saved.plot_sensitivity(given.setting, curve)
    return saved.plot(curve, band=given.band or BAND)


def _find_curve(saved: Result | Study | Suite, name: str) -> CurveKey:
    """A user's own curve may have any name, so hyphens stand for underscores only where nothing matches as typed."""
    study = saved[next(iter(saved))] if isinstance(saved, Suite) else saved
    results = study if isinstance(study, Study) else [study]
    keys = {str(key): key for result in results for key in result.curves}
    return keys[name if name in keys else one_of("--curve", name.replace("-", "_"), keys)]


def models(given: Namespace) -> str:
    """List the built-in models."""
    advice = "Change an argument with --set, as in: fastq solve frozen-lake --set size=8"
    return _catalogue(MODELS, given.json, advice)


def worlds(given: Namespace) -> str:
    """List the built-in worlds."""
    advice = "Change a setting with --set, as in: fastq solve perishable-stock --set life=3"
    return _catalogue(WORLDS, given.json, advice)


def games(given: Namespace) -> str:
    """List the built-in games."""
    advice = "Change an argument with --set, as in: fastq train prisoners-dilemma --set memory=2 --against sarsa"
    return _catalogue(GAMES, given.json, advice)


def agents(given: Namespace) -> str:
    """List the built-in agents."""
    advice = "Change a setting with --with, as in: fastq train cliff-walking --agent dyna-q --with planning_steps=0,50"
    return _catalogue(AGENTS, given.json, advice)


def _catalogue(makers: Mapping[str, Callable[..., object]], is_json: bool, advice: str) -> str:
    about = {name: (inspect.getdoc(make) or "").partition("\n")[0] for name, make in makers.items()}
    if is_json:
        return as_json(about)
    width = max(map(len, makers))
    lines = []
    for name, make in makers.items():
        defaults = " ".join(f"{key}={value}" for key, value in defaults_of(make).items())
        lines += [f"{name:{width}}  {about[name]}", f"{'':{width}}  {defaults}"]
    return "\n".join([*lines, "", advice])


def _prepare(given: Namespace) -> AnyModel:
    """The model, once the files to write are known to be writable."""
    check_output("--out", given.out, (".npz", ".csv", ".json"))
    check_output("--plot", given.plot, PICTURES)
    files = {"MODEL": file_in(given.model), "--out": given.out, "--plot": given.plot}
    check_apart(files | {"--checkpoint": getattr(given, "checkpoint", None)})
    settings = [*given.set]
    if given.gamma is not None:
        settings.append(("gamma", given.gamma))
    return find_model(given.model, _each_once(settings))


def _each_once(settings: Sequence[tuple[str, object]]) -> Settings:
    for name, count in Counter(name for name, _ in settings).items():
        if count > 1:
            raise ValueError(f"{name} is given {count} times; give it once")
    return dict(settings)
