"""Tuned JAX Q-learning on the CPU: float32, epsilon-greedy, random ties, a reward sum and no curves.

It improves on plain vmap and scan through a flat table, hashed random numbers
drawn ahead, cache-sized groups of agents, 512-bit vectors and one device for each core.
"""

import os
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from bench.models import Model

CORES = 2 ** (len(os.sched_getaffinity(0)).bit_length() - 1)  # a power of two, so that the agents divide evenly
os.environ["XLA_FLAGS"] = f"--xla_cpu_prefer_vector_width=512 --xla_force_host_platform_device_count={CORES}"

EPSILON, ALPHA, GAMMA = 0.1, 0.1, 0.99
AHEAD = 128  # steps whose random numbers are drawn at once
U32, I32 = jnp.uint32, jnp.int32
UNCHECKED = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def mix(x):
    x = (x ^ (x >> 16)) * U32(0x7FEB352D)
    x = (x ^ (x >> 15)) * U32(0x846CA68B)
    return x ^ (x >> 16)


def take(table, index):
    return table.at[index].get(**UNCHECKED)


def build(model: Model, agents: int, steps: int, group: int) -> Callable[[], np.ndarray]:
    """A function that trains fresh agents and returns each one's total reward."""
    S, A, K = model.next_states.shape
    per_core, limit, n_starts = agents // jax.device_count(), model.time_limit or 2**30, len(model.starts)
    group = min(group, per_core)
    thresholds = np.round(model.probabilities.cumsum(2) * 2**24).astype(np.int32).reshape(S * A, K)
    landings = (model.next_states * 2 + model.terminated).astype(np.int32).reshape(S * A, K)
    rewards = model.rewards.astype(np.float32).reshape(S * A, K)
    tables = {"starts": model.starts.astype(np.int32)}
    if K == 1:
        tables["packed"] = np.hstack([landings, rewards.view(np.int32)])
    else:
        tables |= {"thresholds": thresholds[:, :-1], "landings": landings.ravel(), "rewards": rewards.ravel()}

    def best(row):
        top = row[:, 0]
        for a in range(1, A):
            top = jnp.maximum(top, row[:, a])
        return top

    def greedy(row, u):
        top = best(row)
        tied = [(row[:, a] == top).astype(I32) for a in range(A)]
        pick, seen, action = (sum(tied) * u) >> 12, 0, 0
        for tie in tied[:-1]:
            seen = seen + tie
            action = action + (seen <= pick).astype(I32)
        return action

    def outcome(tables, pair, word):
        if K == 1:
            packed = lax.optimization_barrier(take(tables["packed"], pair))
            return packed[:, 0], lax.bitcast_convert_type(packed[:, 1], jnp.float32)
        edges, index = take(tables["thresholds"], pair), pair * K
        for k in range(K - 1):
            index = index + ((word >> 8).astype(I32) >= edges[:, k]).astype(I32)
        return take(tables["landings"], index), take(tables["rewards"], index)

    def step(tables, carry, words):
        q, state, age, total = carry
        base = jnp.arange(group) * S
        row, u = take(q, base + state), (words[0] & 4095).astype(I32)
        action = jnp.where((words[0] >> 12) < U32(EPSILON * 2**20), (u * A) >> 12, greedy(row, u))
        landing, reward = outcome(tables, state * A + action, words[1])
        successor, done = landing >> 1, (landing & 1) == 1
        old = row[:, 0]
        for a in range(1, A):
            old = jnp.where(action == a, row[:, a], old)
        target = reward + jnp.where(done, 0.0, GAMMA * best(take(q, base + successor)))
        q = q.at[base + state, action].set(old + ALPHA * (target - old), unique_indices=True, **UNCHECKED)
        over, first = done | (age + 1 >= limit), int(model.starts[0])
        if n_starts > 1:
            first = take(tables["starts"], (mix(words[1]) % U32(n_starts)).astype(I32))
        return (q, jnp.where(over, first, successor), jnp.where(over, 0, age + 1), total + reward), None

    def one_core(tables, seed, states):
        def one_group(arguments):
            key, state = arguments

            def block(i, carry):
                k = jax.random.bits(jax.random.fold_in(key, i), (2,), U32)
                words = mix(mix(lax.iota(U32, 2 * AHEAD * group).reshape(2, AHEAD, group) + k[0]) ^ k[1])
                return lax.scan(lambda c, w: step(tables, c, w), carry, (words[0], words[1]))[0]

            carry = jnp.zeros((group * S, A)), state, jnp.zeros(group, I32), jnp.zeros(group)
            q, _, _, total = lax.fori_loop(0, steps // AHEAD, block, carry)
            return q, total

        keys = jax.random.split(jax.random.key(seed[0]), per_core // group)
        return lax.map(one_group, (keys, states.reshape(-1, group)))

    mesh, split, whole = Mesh(np.array(jax.devices()), ("core",)), PartitionSpec("core"), PartitionSpec()
    run = jax.jit(jax.shard_map(one_core, mesh=mesh, in_specs=(whole, split, split), out_specs=split, check_vma=False))
    tables = jax.device_put(tables, NamedSharding(mesh, whole))
    first_states = np.random.default_rng(0).choice(model.starts, agents).astype(np.int32)
    seeds = np.arange(jax.device_count(), dtype=np.uint32)
    return lambda: np.asarray(jax.block_until_ready(run(tables, seeds, first_states))[1]).ravel()
