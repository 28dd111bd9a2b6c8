"""A model as many Gymnasium environments, for users' own loops."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fastq.compiler import Lanes, Mask, Number, branching
from fastq.compiler.arrays import Flat, Record, record_dtype
from fastq.compiler.kernels import Options, run_checked
from fastq.compiler.streams import seed_streams
from fastq.compiler.values import within
from fastq.io.numbers import flags, indices, require
from fastq.model import MDP
from fastq.model.outlines import outline_of
from fastq.model.world import World
from fastq.model.world_rules import NO_LIMIT
from fastq.runtime.checks import whole_number
from fastq.runtime.extras import import_extra
from fastq.runtime.memory import require_memory
from fastq.simulate.packing import pack
from fastq.simulate.sampler import Packed, Sampler

if TYPE_CHECKING:
    import gymnasium
else:
    gymnasium = import_extra("gymnasium", "gymnasium")

OVER = -1  # in place of the age of an episode that has ended
Steps = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, dict[str, np.ndarray]]


class VectorEnv(gymnasium.vector.VectorEnv):
    """`num_envs` independent copies of `mdp`, a model or a world, stepped by one kernel.

    As is Gymnasium's default, the step after an episode's end ignores its action and begins the next. `reset(seed=n)`
    gives copy i the seed n + i, and so the same random draws as that seed in `train`. Where the model forbids any
    action, `info["action_mask"]` marks the allowed ones.

    >>> env = fq.VectorEnv(fq.envs.frozen_lake(), num_envs=4)
    >>> states, info = env.reset(seed=0)
    >>> states, rewards, terminated, truncated, info = env.step([1, 1, 2, 2])
    """

    def __init__(self, mdp: MDP | World, num_envs: int) -> None:
        if not isinstance(mdp, MDP | World):
            raise TypeError(f"an fq.MDP or an fq.World is needed, not {type(mdp).__name__}")
        outline = outline_of(mdp)
        if outline.is_game:
            raise TypeError("a Gymnasium environment has one player, and this world is a game")
        self.mdp = mdp
        self.num_envs = whole_number("num_envs", num_envs, 1, 2**31 - 1)
        require_memory(250 * self.num_envs, f"{self.num_envs:,} environments", "use fewer")
        self.metadata = {"autoreset_mode": gymnasium.vector.AutoresetMode.NEXT_STEP, "render_modes": []}
        self.single_observation_space = gymnasium.spaces.Discrete(min(outline.n_observations, 2**63 - 1))
        self.single_action_space = gymnasium.spaces.Discrete(outline.actions[0])
        self.observation_space = gymnasium.vector.utils.batch_space(self.single_observation_space, self.num_envs)
        self.action_space = gymnasium.vector.utils.batch_space(self.single_action_space, self.num_envs)

        self._packed = pack([mdp], np.dtype(float))
        self._fields = {"state": "int32", "age": "int64"} | dict(self._packed.state)
        self._records = np.zeros(self.num_envs, record_dtype(self._fields))
        self._age = self._records["age"]
        self._seen = np.zeros(self.num_envs, np.int64)
        self._mask = np.ones((self.num_envs, outline.actions[0]), np.int8) if outline.has_allowed else None
        self._allowed = mdp.allowed.astype(np.int8) if isinstance(mdp, MDP) and not mdp.allowed.all() else None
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
        n_actions = int(self.single_action_space.n)  # type: ignore[attr-defined]
        if actions.view(np.uint64).max() >= n_actions:
            require("actions", actions, (actions >= 0) & (actions < n_actions), f"from 0 to {n_actions - 1}")
        if self._mask is not None:
            is_legal = (self._mask[np.arange(self.num_envs), actions] != 0) | (self._age == OVER)
            require("actions", actions, is_legal, "an action that its state allows; see info['action_mask']")
        return self._advance(actions, None)

    def _advance(self, actions: np.ndarray | None, chosen: np.ndarray | None) -> Steps:
        """Step by `actions`, or without any begin the `chosen` copies again."""
        rewards = np.zeros(self.num_envs)
        terminated, truncated = np.zeros((2, self.num_envs), bool)
        copies = _Copies(
            world=self._packed.arrays,
            time_limit=np.int64(self.mdp.time_limit or NO_LIMIT),
            streams=self._streams.reshape(-1),
            records=self._records.view(np.int64),
            seen=self._seen,
            mask=self._mask.reshape(-1) if self._mask is not None and self._allowed is None else None,
            n_actions=int(self.single_action_space.n),  # type: ignore[attr-defined]
            actions=actions,
            chosen=chosen,
            rewards=rewards,
            terminated=terminated,
            truncated=truncated,
        )
        body = partial(_advance_copies, self._packed, self._fields)
        variant = "VectorEnv", self._packed.variant
        self._is_reset = False  # if a world fails, only some copies have moved
        run_checked(body, variant, Options(), copies, self.num_envs, self.mdp, self._packed.can_loop)
        self._is_reset = True
        if self._allowed is not None:
            self._mask = self._allowed[self._records["state"]]
        info = {}
        if self._mask is not None:
            info = {"action_mask": self._mask.copy(), "_action_mask": np.ones(self.num_envs, bool)}
        return self._seen.copy(), rewards, terminated, truncated, info


class _Copies(NamedTuple):
    world: object
    time_limit: np.int64
    streams: Flat
    records: Flat
    seen: Flat
    mask: Flat | None  # of a world that has `allowed`
    n_actions: int
    actions: Flat | None
    chosen: Flat | None
    rewards: Flat
    terminated: Flat
    truncated: Flat


@branching
def _advance_copies(packed: Packed, fields: dict[str, str], copies: _Copies, first: Lanes, stop: Lanes) -> None:
    for i in range(first, stop):
        me = Record(copies.records, i, fields)
        world = packed.sampler(copies.world, copies.streams, i, me, 0)
        if copies.actions is not None and me.age != OVER:
            rewards, terminated = world.step([within(copies.actions[i], 0, copies.n_actions - 1)])
            truncated: Mask = not terminated and me.age + 1 >= copies.time_limit
            copies.rewards[i] = rewards[0]
            copies.terminated[i] = terminated
            copies.truncated[i] = truncated
            me.age = OVER if terminated or truncated else me.age + 1
            _show(world, copies, i)
        elif copies.chosen is None or copies.chosen[i]:
            world.start()
            me.age = 0
            _show(world, copies, i)
        world.put_back()
        me.put_back()


@branching
def _show(world: Sampler, copies: _Copies, i: Number) -> None:
    copies.seen[i] = world.observe(0)
    if copies.mask is not None:
        some_action = 0
        for action in range(copies.n_actions):
            is_allowed = world.allows(action, 0)
            copies.mask[i * copies.n_actions + action] = is_allowed
            some_action = action if is_allowed else some_action
        world.require_allowed(some_action, 0)
