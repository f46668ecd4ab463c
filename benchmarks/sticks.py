"""Would stick-breaking free an agent's plan from S², at concentration 1/S and with no declared support?

A row is then a Dirichlet over the observed successors, plus a Dirichlet process of total mass 1 over all states.
48 sticks leave less than float32 rounding of that process in all but one row in 10⁹.
"""

import jax
import jax.numpy as jnp
import numpy as np
from timing import cold_and_warm, row, table

from cpsrl_ppl.core.runtime import root_key, x64
from cpsrl_ppl.inference import variates
from cpsrl_ppl.planning import finite
from cpsrl_ppl.planning.world import World

ACTIONS, HORIZON, OBSERVED, STICKS = 5, 20, 8, 48


def plan(weights, successors, rewards):
    world = World(weights, 1 / weights.sum(-1), successors, rewards, jnp.zeros(len(rewards), bool), None)
    return finite.solve(world, HORIZON)[0]


@jax.jit
def dense(key, shapes, rewards):
    return plan(variates.gamma(key, shapes, jnp.float32, by_rows=True), None, rewards)


@jax.jit
def broken(key, counts, seen, rewards):
    keys, shape = jax.random.split(key, 3), (*rewards.shape, STICKS)
    gammas = variates.gamma(keys[0], jnp.pad(counts, [(0, 0), (0, 0), (0, 1)], constant_values=1), jnp.float32)
    cuts = jax.random.uniform(keys[1], shape, jnp.float32)
    sticks = gammas[..., -1:] * -jnp.diff(cuts.cumprod(-1), prepend=jnp.float32(1))
    atoms = jax.random.randint(keys[2], shape, 0, len(rewards), jnp.int32)
    return plan(jnp.concatenate([gammas[..., :-1], sticks], -1), jnp.concatenate([seen, atoms], -1), rewards)


@x64
def compare(states):
    rng, key, pairs = np.random.default_rng(0), root_key(0), (states, ACTIONS)
    seen, counts = (
        rng.integers(states, size=(*pairs, OBSERVED), dtype=np.int32),
        rng.integers(9, size=(*pairs, OBSERVED)),
    )
    rewards, shapes = rng.random(pairs, np.float32), np.full((*pairs, states), 1 / states, np.float32)
    np.add.at(shapes, (*np.indices(pairs)[..., None], seen), counts)
    shapes = jax.device_put(shapes)
    full = cold_and_warm(lambda: dense(key, shapes, rewards).block_until_ready())[1]
    short = cold_and_warm(lambda: broken(key, counts, seen, rewards).block_until_ready())[1]
    row(states, 1e3 * full, 1e3 * short, full / short)


if __name__ == "__main__":
    table("S", "dense draw and plan, ms", "with sticks", "ratio")
    for size in (100, 500, 2000):
        compare(size)
