"""The models of a run in an archive. A world is saved as an agent is: by its class's name and its settings."""

from collections.abc import Iterator
from dataclasses import dataclass

from fastq.io.archive import Archive
from fastq.model import MDP
from fastq.model.game import Game
from fastq.model.outlines import AnyModel, Outline, outline_of
from fastq.model.world import World
from fastq.runtime.checks import real_number, whole_number
from fastq.train.descriptions import BUILT_IN, Saved, describe


@dataclass(frozen=True, eq=False, repr=False)
class SavedWorld:
    """Stands in for a user's world that a file names. `identity` is that of the worlds with which it was run."""

    saved: Saved
    outline: Outline
    gamma: float
    time_limit: int | None
    identity: str

    def revived(self) -> Iterator[World]:
        """What each class of this name and shape makes of the settings, the likeliest first."""
        return (x for x in self.saved.revived() if isinstance(x, World) and outline_of(x) == self.outline)

    def __repr__(self) -> str:
        return repr(self.saved)


def pack_model(model: AnyModel | SavedWorld, identity: str) -> Archive:
    if isinstance(model, MDP | Game):
        return model.to_archive()
    archive = Archive("world", {"gamma": model.gamma, "time_limit": model.time_limit, "identity": identity}, {})
    archive.header["outline"] = outline_of(model)._asdict()  # type: ignore[arg-type]
    archive.header["world"] = describe(model.saved if isinstance(model, SavedWorld) else model, archive.arrays)
    return archive


def unpack_model(archive: Archive) -> AnyModel | SavedWorld:
    if archive.kind != "world":
        return Game.from_archive(archive) if archive.kind == "game" else MDP.from_archive(archive)
    header = archive.header
    outline = Outline(**header["outline"])
    outline = outline._replace(actions=tuple(outline.actions), box=tuple(outline.box))
    limit = header["time_limit"] and whole_number("time_limit", header["time_limit"], 1)
    gamma = real_number("gamma", header["gamma"], 0, 1)
    world = SavedWorld(Saved(header["world"], archive.arrays), outline, gamma, limit, str(header["identity"]))
    if header["world"]["module"] != BUILT_IN:
        return world
    for built_in in world.revived():
        return built_in
    raise ValueError(f"this version of fastq has no world such as {world!r}")
