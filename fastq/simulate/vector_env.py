"""A model as many Gymnasium environments, for users' own loops."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler import Lanes, Mask, branching
from fastq.compiler.arrays import Flat
from fastq.compiler.kernels import CPU, Options
from fastq.compiler.streams import seed_streams
from fastq.io.numbers import flags, indices, require
from fastq.model import MDP
from fastq.runtime.checks import whole_number
from fastq.runtime.extras import import_extra
from fastq.runtime.memory import require_memory
from fastq.simulate.sampled_mdp import NO_LIMIT, World, WorldArrays, pack_worlds

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = import_extra("gymnasium", "gymnasium")

OVER = -1  # in place of the age of an episode that has ended
Steps = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]


class VectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` independent copies of a model, stepped by one kernel.

    As is Gymnasium's default, the step after an episode's end ignores its action and begins the next. `reset(seed=n)`
    gives copy i the seed n + i, and so the same random draws as that seed in `train`. Where the model forbids any
    action, `info["action_mask"]` marks the allowed ones.
    """

    def __init__(self, mdp: MDP, num_envs: int) -> None:
        if not isinstance(mdp, MDP):
            raise TypeError(f"an fq.MDP is needed, not {type(mdp).__name__}")
        self.mdp = mdp
        self.num_envs = whole_number("num_envs", num_envs, 1, 2**31 - 1)
        require_memory(250 * self.num_envs, f"{self.num_envs:,} environments", "use fewer")
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP, "render_modes": []}
        self.single_observation_space = gymnasium.spaces.Discrete(mdp.n_observations)
        self.single_action_space = gymnasium.spaces.Discrete(mdp.n_actions)
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, self.num_envs)
        self.action_space = gymnasium.vector.utils.batch_space(self.single_action_space, self.num_envs)

        self._world = pack_worlds([mdp]).arrays
        self._mask = None if mdp.allowed.all() else mdp.allowed.astype(np.int8)
        self._state, self._seen, self._age = np.zeros((3, self.num_envs), np.int64)
        self._streams = seed_streams(np.random.default_rng().integers(2**63, size=self.num_envs))
        self._is_reset = False

    def reset(
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        """Begin new episodes: in every copy, or in those of `options["reset_mask"]`."""
        if options is not None and not isinstance(options, Mapping):
            raise TypeError(f"options must be a dict, not {type(options).__name__}")
        if unknown := [name for name in options or () if name != "reset_mask"]:
            raise ValueError(
                f"reset has no option {unknown[0]!r}, only 'reset_mask'; to start elsewhere, use mdp.replace(start=...)"
            )
        chosen = flags("reset_mask", (options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        if chosen.shape != (self.num_envs,) or not (self._is_reset or chosen.all()):
            raise ValueError(f"reset_mask must be [{self.num_envs}], and the first reset must take every copy")
        if seed is not None:
            self._seed(seed, chosen)
        self._age[chosen] = OVER
        self._is_reset = True
        seen, *_, info = self._advance(None, chosen)
        return seen, info

    def _seed(self, seed: int | Sequence[int | None], chosen: np.ndarray) -> None:
        if not isinstance(seed, Sequence | np.ndarray) or np.ndim(seed) == 0:  # type: ignore[arg-type]
            super().reset(seed=whole_number("seed", seed))
            seeds = whole_number("seed", seed) + np.arange(self.num_envs)
        elif len(seed) == self.num_envs:
            seeds = np.array([-1 if one is None else whole_number("a seed", one) for one in seed])
        else:
            raise ValueError(f"there are {len(seed)} seeds for {self.num_envs} environments")
        self._streams[chosen & (seeds >= 0)] = seed_streams(seeds[chosen & (seeds >= 0)])

    def step(self, actions: ArrayLike) -> Steps:
        """One step of every copy. A bad action raises, and then no copy has moved."""
        if not self._is_reset:
            raise gymnasium.error.ResetNeeded("call reset() before step()")
        if not (type(actions) is np.ndarray and actions.dtype == np.int64 and actions.flags.c_contiguous):
            actions = indices("actions", actions).astype(np.int64)
        if actions.shape != (self.num_envs,):
            raise ValueError(f"actions must be [{self.num_envs}], not {list(actions.shape)}")
        n_actions = self.mdp.n_actions
        if actions.view(np.uint64).max() >= n_actions:
            require("actions", actions, (actions >= 0) & (actions < n_actions), f"from 0 to {n_actions - 1}")
        if self._mask is not None:
            is_legal = self.mdp.allowed[self._state, actions] | (self._age == OVER)
            require("actions", actions, is_legal, "an action that its state allows; see info['action_mask']")
        return self._advance(actions, None)

    def _advance(self, actions: np.ndarray | None, chosen: np.ndarray | None) -> Steps:
        """Step by `actions`, or without any begin the `chosen` copies again."""
        rewards = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        time_limit = np.int64(self.mdp.time_limit or NO_LIMIT)
        copies = self._streams, self._state, self._seen, self._age
        arguments = _Arguments(self._world, time_limit, *copies, actions, chosen, rewards, terminated, truncated)
        CPU.run(_advance_copies, "VectorEnv", Options(), arguments, self.num_envs)
        info = {}
        if self._mask is not None:
            info = {"action_mask": self._mask[self._state], "_action_mask": np.ones(self.num_envs, bool)}
        return self._seen.copy(), rewards, terminated, truncated, info


class _Arguments(NamedTuple):
    world: WorldArrays
    time_limit: np.int64
    streams: Flat
    states: Flat
    seen: Flat
    ages: Flat
    actions: Flat | None
    chosen: Flat | None
    rewards: Flat
    terminated: Flat
    truncated: Flat


@branching
def _advance_copies(copies: _Arguments, first: Lanes, stop: Lanes) -> None:
    for i in range(first, stop):
        world = World(copies.world, copies.streams, i, 0)
        age = copies.ages[i]
        if copies.actions is not None and age != OVER:
            state, reward, terminated = world.step(copies.states[i], copies.actions[i])
            truncated: Mask = not terminated and age + 1 >= copies.time_limit
            copies.states[i] = state
            copies.seen[i] = world.observe(state)
            copies.rewards[i] = reward
            copies.terminated[i] = terminated
            copies.truncated[i] = truncated
            copies.ages[i] = OVER if terminated or truncated else age + 1
        elif copies.chosen is None or copies.chosen[i]:
            copies.states[i] = world.start()
            copies.seen[i] = world.observe(copies.states[i])
            copies.ages[i] = 0
        world.put_back()
