"""What training must know of a model of any kind: an `MDP`, a `World` or a `Game`."""

from typing import NamedTuple, TypeAlias

from fastq.model.base_world import action_box, overrides, state_box
from fastq.model.game import Game
from fastq.model.mdp import MDP
from fastq.model.world import World

AnyModel: TypeAlias = MDP | World | Game


class Outline(NamedTuple):
    n_states: int
    n_observations: int
    actions: tuple[int, ...]  # how many each player has
    is_game: bool = False
    has_observations: bool = False  # agents do not see the state itself
    has_turns: bool = False
    box: tuple[int, ...] = ()  # of a world's states
    has_allowed: bool = False  # it is a world with that method

    @property
    def is_world(self) -> bool:
        return bool(self.box)

    def __str__(self) -> str:
        seen = f", seen as {self.n_observations} observations" if self.has_observations else ""
        seen = ", seen through `observe`" if self.has_observations and self.is_world else seen
        kind = "a game of " * self.is_game + "turns in " * self.has_turns
        return f"{kind}{self.n_states} states with {' x '.join(map(str, self.actions))} actions{seen}"


def outline_of(model: AnyModel) -> Outline:
    if isinstance(model, MDP):
        has_observations = model.observations is not None
        return Outline(model.n_states, model.n_observations, (model.n_actions,), has_observations=has_observations)
    if isinstance(model, Game):
        return Outline(model.n_states, model.n_states, model.actions, is_game=True)
    if not isinstance(model, World):
        return model.outline  # of a world that a file only names
    box = state_box(model)
    return Outline(
        n_states=box.size,
        n_observations=box.size,
        actions=(action_box(model).size,) * (model.players or 1),
        is_game=model.players is not None,
        has_observations=overrides(model, "observe"),
        has_turns=overrides(model, "turn"),
        box=box.sizes,
        has_allowed=overrides(model, "allowed"),
    )
