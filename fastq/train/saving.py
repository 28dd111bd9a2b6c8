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
from fastq.model.outlines import outline_of
from fastq.model.world import World
from fastq.runtime.checks import real_number, whole_number
from fastq.runtime.memory import read_only
from fastq.simulate.records import STATE
from fastq.simulate.rule import is_built_in, structure_of
from fastq.simulate.sampled_world import identity_of
from fastq.simulate.views import BY_PAIR
from fastq.train.descriptions import Saved, describe
from fastq.train.job import Doubling, Job
from fastq.train.learners import Learners, names_by_pair
from fastq.train.learnt import Learnt
from fastq.train.population import Population, check_population
from fastq.train.recordable import Stable, Visits
from fastq.train.saved_models import SavedWorld, pack_model, unpack_model
from fastq.train.version_1 import RENAMED_TABLES, upgraded


class Run(NamedTuple):
    """One line-up's seeds, trained. If it comes from a file, it has an origin for each player that is a user's."""

    job: Job
    population: Population
    seconds: float
    origins: "tuple[Origin | None, ...]" = ()

    @property
    def origin(self) -> "Origin | None":
        """That of the job's player."""
        return self.origins[self.job.player or 0] if self.origins else None

    @property
    def by_player(self) -> "list[Run]":
        return [self._replace(job=job, population=self.population.of_player(job.player)) for job in self.job.by_player]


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
    job.require_whole("saved")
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
    if job.max_states:
        header["max_states"] = job.max_states
    archive = Archive(kind, header, {"seeds": job.seeds, "marks": job.window_ends})
    identities: dict[object, str] = {}
    for segment in (segment for segment in job.segments if segment.new_world):
        identities |= dict.fromkeys(segment.models, code_identity(segment.models, job.dtype))
    for model, i in models.items():
        archive.put(f"model {i}", pack_model(model, identities[model]))
    return archive


def code_identity(models: Sequence[Any], dtype: np.dtype) -> str:
    """Of the code of some worlds."""
    if isinstance(models[0], SavedWorld):
        return models[0].identity
    return identity_of(models, dtype) if isinstance(models[0], World) else ""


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
    for i, run in enumerate(runs):
        inner = pack_population(run.population, {"seconds": run.seconds})
        for own in run.by_player:
            if own.job.player is None:
                _pack_agent(own, inner, fingerprints)
            else:
                inner.put(f"player {own.job.player}", _pack_agent(own, Archive("player", {}, {}), fingerprints))
        archive.put(f"run {i}", inner)
    return archive


def _pack_agent(run: Run, archive: Archive, fingerprints: dict[Hashable, str]) -> Archive:
    """Add one player's agent to the archive."""
    job = run.job
    origin = run.origin
    agent = run.job.agents[0]
    archive.header["agent"] = describe(origin.saved if origin else agent, archive.arrays)
    archive.header["tables"] = origin.tables if origin else names_by_pair(agent)
    if origin:
        archive.header["fingerprint"] = origin.fingerprint
    elif not is_built_in(agent):
        structure = job.player, structure_of(agent)
        fingerprints[structure] = fingerprints.get(structure) or Learners(job).rule.fingerprint
        archive.header["fingerprint"] = fingerprints[structure]
    archive.arrays.update(origin.worked_out if origin else _worked_out(job, run.population))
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
        self._agents = run.population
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
    header = archive.header
    inner = inner_archives(archive)
    models: dict[str, Any] = {name: unpack_model(model) for name, model in inner.items() if name.startswith("model ")}
    outline = outline_of(models["model 0"])
    shape = outline.n_states, max(outline.actions)
    record = [key if isinstance(key, str) else Visits(*map(_decode_key, key, shape)) for key in header["record"]]
    job = Job.checked(
        (), archive.arrays["seeds"], (), header["dtype"], header["keep_q"], None, header.get("max_states")
    )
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
    population = unpack_population(archive)
    parts = [archive if own.player is None else archive.get(f"player {own.player}") for own in job.by_player]
    agents, origins = zip(*map(_unpack_agent, parts), strict=True)
    job = replace(job, line_ups=(agents,))
    check_population(job, population, [len(part.header["tables"]) for part in parts])
    run = Run(job, population, real_number("seconds", archive.header["seconds"], 0), origins)
    for own in run.by_player:
        for name, array in own.origin.worked_out.items() if own.origin else ():
            if "/" not in name and array.shape != own.population.memory[BY_PAIR][:, 0].shape:
                raise ValueError("its q does not fit its tables")
    return run


def _unpack_agent(archive: Archive) -> tuple[Agent | Saved, Origin | None]:
    header = archive.header
    saved = Saved(header["agent"], {key: x for key, x in archive.arrays.items() if key.startswith("setting")})
    tables = [RENAMED_TABLES.get(name, str(name)) if archive.version == 1 else str(name) for name in header["tables"]]
    agent: Any = next(namesakes(saved, tables), saved)
    if "fingerprint" in header:
        arrays = archive.arrays
        worked_out = {name: x for name, x in arrays.items() if name in ("q", "probabilities") or name[:7] == "tables/"}
        return agent, Origin(saved, str(header["fingerprint"]), tables, worked_out)
    if agent is saved or not is_built_in(agent):
        raise ValueError(f"this version of fastq has no agent such as {saved!r}")
    return agent, None


def namesakes(saved: Saved, tables: list[str]) -> Iterator[Agent]:
    return (agent for agent in saved.revived() if isinstance(agent, Agent) and names_by_pair(agent) == tables)
