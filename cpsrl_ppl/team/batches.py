"""Dividing a team's planning among cores."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.arrays import Array, joined, wide_jit
from ..runtime.limits import memory
from ..runtime.parallel import CELL_BYTES, on_cores
from ..spec.statistics import Statistics
from .config import TeamConfig
from .planning import Plans, Requests, plan_agents

LEAST_SHARE = 2**18  # in units of `plan_cost`: a few milliseconds, which is worth handing to another core


def plan_cost(config: TeamConfig) -> int:
    """Roughly, the work of one agent's plan, in cells of a dense row. A cell of a short row counts as four."""
    S, A, K = config.model.space.member_shape
    return 256 // config.width + S * A * (4 * config.short_rows if config.short_rows else K)


def plan_in_batches(
    config: TeamConfig, plan: Callable[[np.ndarray, int], Any], count: int, capacity: int, cores: int
) -> Any:
    """On the host, split `count` requests into batches, and plan them on as many of these cores as they are worth.

    `plan(rows, size)` gets `capacity` row numbers, of which the first `size` matter. It gives arrays with a
    row for each, which are joined.
    """
    affordable = memory() / (4 * CELL_BYTES * math.prod(config.model.space.member_shape))
    threads = max(int(min(count * plan_cost(config) // LEAST_SHARE, cores, affordable)), 1)
    longest = min(-(-count // (threads * config.width)) * config.width, capacity)

    def batch(first: int) -> Any:
        size = min(longest, count - first)
        made = plan(first + np.arange(capacity).clip(max=size - 1), size)
        return jax.tree.map(lambda rows: np.asarray(rows)[:size], made)

    return joined(on_cores(batch, range(0, count, longest), threads))


def batch_plans(config: TeamConfig, statistics: Statistics, epoch: Array, requests: Requests, count: Array) -> Plans:
    """`plan_agents` as a call of its own, whose results all have a row for each request."""
    size = len(requests.agents)
    plans = plan_agents(config, statistics, epoch, requests, count, jnp.zeros_like(config.no_policies(size)))
    return plans._replace(failed=jnp.full(size, plans.failed))


plan_batch = wide_jit(batch_plans)
