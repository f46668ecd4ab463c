"""Plans that rank every action, for agents that may find their first choice ruled out."""

import jax.numpy as jnp
import numpy as np

from ..planning import finite, stationary
from ..planning.world import World
from ..runtime.arrays import Array, wide_jit
from ..spec.statistics import Statistics
from .config import TeamConfig
from .planning import Plans, Requests, plan_agents
from .protocols import TeamProtocol

_LONG_RUN = 1e6  # in steps: a higher gain outweighs a higher bias


@wide_jit
def rank_batch(config: TeamConfig, statistics: Statistics, epoch: Array, requests: Requests, count: Array) -> Plans:
    """As `plan_batch`, but each plan `[stages, S, A]` holds the number of actions that are better than this one."""
    protocol, size, (S, A, _) = config.protocol, len(requests.agents), config.model.space.member_shape
    dtype = np.min_scalar_type(A)

    def rank(world: World) -> tuple[Array, Array]:
        gaps, solved = action_gaps(protocol, world)
        gaps = gaps.reshape(protocol.stages, S, -1, A).min(2)  # a strategy may offer each action several times
        own, other = gaps[..., None], gaps[..., None, :]
        return ((other < own) | ((other == own) & np.tri(A, k=-1, dtype=bool))).sum(-1, dtype=dtype), solved

    empty = jnp.zeros((size, protocol.stages, S, A), dtype)
    plans = plan_agents(config, statistics, epoch, requests, count, empty, rank)
    return plans._replace(failed=jnp.full(size, plans.failed))


def action_gaps(protocol: TeamProtocol, world: World) -> tuple[Array, Array]:
    """Numbers `[stages, S, A]` that are lower for better actions, and whether they can be trusted."""
    world = world.as_float64()
    gaps, solved = _stationary_gaps(world) if protocol.is_continuing else _finite_gaps(world, protocol.stages)
    return gaps.reshape(protocol.stages, *world.rewards.shape), solved


def _finite_gaps(world: World, horizon: int) -> tuple[Array, Array]:
    values, gaps = finite.gaps(world.centred(), horizon)
    return gaps, jnp.isfinite(values).all()


def _stationary_gaps(world: World) -> tuple[Array, Array]:
    """The solver's own choice comes first, whatever rounding says."""
    best = stationary.solve(world)
    scores = world.action_values(best.values) + _LONG_RUN * (world.expected(best.gain) - best.gain[:, None])
    return (-scores).at[jnp.arange(len(scores)), best.policy].set(-jnp.inf), best.converged
