"""How runs lie in an archive. docs/saved-runs.md describes it, and every later release must read it."""

import os
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastq.agents.base import Agent
from fastq.io.archive import Archive, write_archive
from fastq.io.labels import Index, Name, decode_name, encode_names
from fastq.model import MDP
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.memory import read_only
from fastq.simulate.recorder import STATE
from fastq.simulate.rule import is_built_in, structure_of
from fastq.simulate.views import BY_PAIR
from fastq.train.descriptions import Saved, class_name, describe
from fastq.train.job import Doubling, Job, Stable, Visits
from fastq.train.learners import Learners, Learnt, names_by_pair
from fastq.train.population import Population, check_population
from fastq.train.replay import repeats
from fastq.train.version_1 import RENAMED_TABLES, upgraded

RULES_IN_VERSION_1 = "weighted step.expected(table) by that table's own policy, and did not stop a diverged agent"


class Run(NamedTuple):
    """One agent's seeds, trained."""

    job: Job
    population: Population
    seconds: float
    origin: "Origin | None" = None


class Origin(NamedTuple):
    """What a file says of a user's agent, whose class may be absent from this process or differ in it."""

    saved: Saved
    fingerprint: str  # of its rule
    tables: list[str]  # those by pair
    worked_out: dict[
        str, np.ndarray
    ]  # "q", "probabilities" and "tables/NAME", where they are not simply what is stored


def save(path: str | os.PathLike[str], archive: Archive) -> None:
    if Path(path).suffix.lower() in (".csv", ".tsv", ".xlsx", ".xls", ".ods"):
        raise ValueError(f"a {archive.kind} is saved as .npz, not as {path}; for a table, use .to_frame().to_csv(...)")
    write_archive(path, archive)


def inner_archives(archive: Archive) -> dict[str, Archive]:
    """All that were `put` in this one. Sorting the arrays once keeps a file of thousands of models quick to open."""
    arrays: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for key, array in archive.arrays.items():
        arrays[key.partition("/")[0]][key] = array
    names = (name for name, value in archive.header.items() if isinstance(value, dict) and "kind" in value)
    return {name: archive._replace(arrays=arrays[name]).get(name) for name in names}


def pack_job(kind: str, job: Job) -> Archive:
    """All of a job but its agents."""
    models = {mdp: i for i, mdp in enumerate(dict.fromkeys(mdp for segment in job.segments for mdp in segment.models))}
    record = [key if isinstance(key, str) else [_encode_key(key.state), _encode_key(key.action)] for key in job.record]
    legs = [
        {"models": [models[x] for x in segment.models] if segment.new_world else None, "steps": segment.steps}
        | {"episodes": segment.episodes, "points": len(segment.window_ends)}
        for segment in job.segments
    ]
    header = {"record": record, "dtype": job.dtype.name, "keep_q": job.keep_q, "legs": legs}
    if job.until and job.doubling:
        header["until"] = {"steps": job.until.steps, **job.doubling._asdict()}
    archive = Archive(kind, header, {"seeds": job.seeds, "marks": job.window_ends})
    for mdp, i in models.items():
        archive.put(f"model {i}", mdp.to_archive())
    return archive


def _encode_key(key: Hashable) -> object:
    """The state or the action of a `Visits`, as JSON."""
    return {"name": encode_names([key.value])[0]} if isinstance(key, Name) else encode_names([key])[0]


def _decode_key(value: object, count: int) -> Hashable:
    """An integer below `count` is an index, whatever the model's names are."""
    if isinstance(value, dict) and "name" in value:
        return Name(decode_name(value["name"]))
    return Index(value) if type(value) is int and 0 <= value < count else decode_name(value)


def pack_population(population: Population, header: dict[str, Any]) -> Archive:
    arrays = {"streams": population.streams} | {f"memory/{name}": x for name, x in population.memory.items()}
    for name, records in ("state", population.state), ("history", population.history):
        arrays |= {f"{name}/{field}": records[field] for field in records.dtype.names or ()}
    return Archive("run", header, arrays)


def unpack_population(archive: Archive) -> Population:
    """Its meaning is for `check_population` to check."""

    def folder(name: str) -> dict[str, np.ndarray]:
        return {key.partition("/")[2]: x for key, x in archive.arrays.items() if key.startswith(name + "/")}

    state = folder("state")
    history = folder("history")
    memory = folder("memory")
    if "total_then" in state:
        state, history, memory = upgraded(state, history, memory)
    state = {
        name: np.zeros(len(state["t"]), "f8" if kind == "float64" else "i8") for name, kind in STATE.items()
    } | state
    return Population(_records(state), archive.arrays["streams"], _records(history), memory)


def _records(fields: dict[str, np.ndarray]) -> np.ndarray:
    shapes = {array.shape for array in fields.values()}
    if len(shapes) != 1:
        raise ValueError(f"the arrays {', '.join(fields)} must have one shape")
    records = np.empty(shapes.pop(), [(name, "f8" if x.dtype.kind == "f" else "i8") for name, x in fields.items()])
    for name, array in fields.items():
        records[name] = array
    return records


def pack_runs(kind: str, runs: Sequence[Run]) -> Archive:
    """Runs whose jobs differ only in their agent."""
    archive = pack_job(kind, runs[0].job)
    archive.header["runs"] = len(runs)
    archive.header["from_version_1"] = any(run.job.from_version_1 for run in runs)
    fingerprints: dict[Hashable, str] = {}
    for i, (job, population, seconds, origin) in enumerate(runs):
        inner, agent = pack_population(population, {"seconds": seconds}), job.agents[0]
        inner.header["agent"] = describe(origin.saved if origin else agent, inner.arrays)
        inner.header["tables"] = origin.tables if origin else names_by_pair(agent)
        if origin:
            inner.header["fingerprint"] = origin.fingerprint
        elif not is_built_in(agent):
            structure = structure_of(agent)
            fingerprints[structure] = fingerprints.get(structure) or Learners(job).rule.fingerprint
            inner.header["fingerprint"] = fingerprints[structure]
        inner.arrays.update(origin.worked_out if origin else _worked_out(job, population))
        archive.put(f"run {i}", inner)
    return archive


def _worked_out(job: Job, population: Population) -> dict[str, np.ndarray]:
    """What a reader could not find without the agent's class."""
    if not job.keep_q:
        return {}
    learnt = Learnt(Learners(job), population)
    arrays = {"q": learnt.q} | {f"tables/{name}": x for name, x in learnt.tables.items() if x.ndim > 1}
    arrays |= {"probabilities": learnt.probabilities} if learnt.has_own_policy else {}
    return {
        name: x for name, x in arrays.items() if not any(np.may_share_memory(x, y) for y in population.memory.values())
    }


class SavedLearnt(Learnt):
    """What a file says that a user's agents have learnt."""

    def __init__(self, run: Run) -> None:
        assert run.origin
        arrays = {name: read_only(x) for name, x in run.origin.worked_out.items()}
        self._has_own_policy = "probabilities" in arrays
        stored = run.population.tables(run.origin.tables)
        vars(self).update(
            q=arrays.get("q", read_only(run.population.memory[BY_PAIR][:, 0])),
            tables={name: arrays.get(f"tables/{name}", x) for name, x in stored.items()},
            **({"probabilities": arrays["probabilities"]} if self._has_own_policy else {}),
        )

    @property
    def has_own_policy(self) -> bool:
        return self._has_own_policy


def unpack_runs(archive: Archive) -> list[Run]:
    header, inner = archive.header, inner_archives(archive)
    models = {name: MDP.from_archive(model) for name, model in inner.items() if name.startswith("model ")}
    shape = models["model 0"].allowed.shape
    record = [key if isinstance(key, str) else Visits(*map(_decode_key, key, shape)) for key in header["record"]]
    job = Job.checked((), archive.arrays["seeds"], (), header["dtype"], header["keep_q"])
    job = replace(job, record=tuple(record), from_version_1=bool(header.get("from_version_1", True)))
    if until := header.get("until"):
        doubling = Doubling(*(whole_number(name, until[name], 1) for name in Doubling._fields))
        job = replace(job, until=Stable(until["steps"]), doubling=doubling)
    if not header["legs"] or sum(segment["points"] for segment in header["legs"]) != len(archive.arrays["marks"]):
        raise ValueError("its points do not fit its legs")
    for segment in header["legs"]:
        world = segment["models"] and [models[f"model {i}"] for i in segment["models"]]
        job = job.extended(
            world[0] if world and len(world) == 1 else world,
            segment["steps"],
            segment["episodes"],
            None if until else segment["points"],
        )
    if not np.array_equal(job.window_ends, archive.arrays["marks"]):
        raise ValueError("its windows are not those of its legs")
    if header["runs"] < 1:
        raise ValueError("it holds no run")
    return [_unpack_run(job, inner[f"run {i}"]) for i in range(header["runs"])]


def _unpack_run(job: Job, archive: Archive) -> Run:
    header, population = archive.header, unpack_population(archive)
    saved = Saved(header["agent"], {key: x for key, x in archive.arrays.items() if key.startswith("setting")})
    tables = [RENAMED_TABLES.get(name, str(name)) if archive.version == 1 else str(name) for name in header["tables"]]
    worked_out = {
        name: x for name, x in archive.arrays.items() if name in ("q", "probabilities") or name[:7] == "tables/"
    }
    origin = None
    agent: Any = next(_namesakes(saved, tables), saved)
    if "fingerprint" in header:
        origin = Origin(saved, str(header["fingerprint"]), tables, worked_out)
    elif agent is saved or not is_built_in(agent):
        raise ValueError(f"this version of fastq has no agent such as {saved!r}")
    job = replace(job, agents=(agent,))
    check_population(job, population, len(tables))
    if any(x.shape != population.memory[BY_PAIR][:, 0].shape for name, x in worked_out.items() if "/" not in name):
        raise ValueError("its q does not fit its tables")
    return Run(job, population, real_number("seconds", header["seconds"], 0), origin)


def _namesakes(saved: Saved, tables: list[str]) -> Iterator[Agent]:
    return (agent for agent in saved.revived() if isinstance(agent, Agent) and names_by_pair(agent) == tables)


def revived_job(run: Run) -> Job:
    """The job of a loaded run, with the user's agent that did it. A class of the same name is not enough."""
    assert run.origin
    saved, fingerprint, tables, _ = run.origin
    jobs = [replace(run.job, agents=(agent,)) for agent in _namesakes(saved, tables)]
    if not jobs:
        raise ValueError(
            f"this run's agent is {saved!r}, and a file holds no code; define or import {class_name(saved)} and any "
            "other class of yours that it names, as they were, and try again"
        )
    # A fingerprint also changes with fastq's version, so a rule may prove itself by a rerun.
    same = (job for job in jobs if Learners(job).rule.fingerprint == fingerprint)
    repeating = (job for job in jobs if repeats(job.of_seeds(slice(1)), run.population.rows(slice(1))))
    if job := next(same, None) or next(repeating, None):
        return job
    message = f"the rule of {class_name(saved)} is not the one that made this run; has it been edited since?"
    if run.job.from_version_1:
        message += f" If not: the run was saved by an earlier fastq, which {RULES_IN_VERSION_1}"
    raise ValueError(message)
