"""Whole MDPs drawn from a posterior, as batches on the host, and the values of the sites behind them."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..beliefs.base import Parameters
from ..ppl.distributions import Site
from ..ppl.program import Program
from ..ppl.tracing import replay
from ..runtime.arrays import Array, aligned_empty, sized_jit, to_host, wide_jit, with_float64
from ..runtime.parallel import on_cores
from ..spec.mdp import MDP
from ..spec.rewards import stackable, stacked
from ..spec.statistics import Statistics
from .latents import Latents
from .model import ConditionalPosterior, Model
from .prior import CompiledPrior

_MOST_ENTRIES = 512  # of one table, in `mdp_entries`


class Draws(NamedTuple):
    mdps: MDP
    exact_sites: Parameters  # the values of the exact sites behind the rewards and behind tied rows, by role
    positions: np.ndarray


def draw_mdps(model: Model, statistics: Statistics, key: Array, positions: np.ndarray) -> Draws:
    """One MDP for each position. Blocks of them are drawn on every core, straight into the result."""
    count, block = len(positions), max(1, min(64, 2**16 // math.prod(model.space.support.shape)))
    posterior = _given(model, statistics)
    shapes = _draw_block.eval_shape(posterior, key, 0, positions[[0] * block])
    rows, rewards, sites = batch = jax.tree.map(lambda x: aligned_empty((count, *x.shape[1:]), x.dtype), shapes)

    def fill(start: int) -> None:
        size, own = min(block, count - start), positions.take(range(start, start + block), 0, mode="clip")
        made = _draw_block(posterior, key, start, own)
        for whole, part in zip(jax.tree.leaves(batch), jax.tree.leaves(made), strict=True):
            whole[start : start + size] = np.asarray(part)[:size]

    on_cores(fill, range(0, count, block))
    return Draws(MDP.assemble(to_host(model.space), rows, stacked(rewards)), sites, positions)


@with_float64
def site_values(prior: CompiledPrior, draws: Draws, log_prior: bool = False) -> dict[str, np.ndarray]:
    """For each of the draws, every site's value, deterministic ones included, or else each sampled site's density."""
    traced, routing = prior.traced, prior.routing
    if not traced.shapes:
        return {}
    exact = {name: draws.exact_sites[role] for role, name in routing.reward_sites.items()}
    if routing.rows_site and "rows" in draws.exact_sites:
        exact[routing.rows_site] = draws.exact_sites["rows"]
    elif routing.rows_site:
        rows = traced.spec.support.adopt(prior.model.space.support, draws.mdps.rows)
        rows = rows.reshape(len(rows), -1, *traced.spec.member_shape)
        exact[routing.rows_site] = traced.spec.member.support.expand(rows) if traced.has_dense_rows else rows
    exact = {name: value.reshape(len(value), *traced.shapes[name]) for name, value in exact.items()}
    program = traced.program.returning(traced.program.results.values)
    values, densities = to_host(_site_values(program, prior.model.latents, exact, draws.positions, log_prior))
    if not log_prior:
        return {name: value for name, value in values.items() if name not in traced.parts}
    totals: dict[str, np.ndarray] = {}
    for name, density in densities.items():
        whole = traced.parts.get(name, name)
        totals[whole] = totals.get(whole, 0) + density
    return totals


def sampled_sites(latents: Latents, positions: np.ndarray) -> dict[str, np.ndarray]:
    """The values of just the sites in these positions, as `[positions, entries]`."""
    return {name: np.reshape(value, (len(positions), -1)) for name, value in _sampled(latents, positions).items()}


def mdp_entries(latents: Latents, positions: np.ndarray) -> np.ndarray:
    """`[positions, entries]`: the scalar sites, and some of the numbers that set the MDP or its exact sites."""
    return np.asarray(_mdp_entries(latents, positions))


_given = sized_jit(Model.given)


@wide_jit
def _draw_block(posterior: ConditionalPosterior, key: Array, start: Array, positions: Array) -> Any:
    def draw(index: Array) -> Any:
        mdp, sites = posterior.draw(jax.random.fold_in(key, start + index), positions[index])
        return mdp.rows, stackable(mdp.reward_model, mdp.reward_shape), sites

    return lax.map(draw, np.arange(len(positions)))


@wide_jit
def _mdp_entries(latents: Latents, positions: Array) -> Array:
    def entries(position: Array) -> Array:
        point = latents.at(position)
        scalars = [value for value in point.values.values() if value.size == 1]
        tables = [jnp.ravel(table) for table in jax.tree.leaves((point.transitions, point.rewards, scalars))]
        spread = [table[np.linspace(0, table.size - 1, min(table.size, _MOST_ENTRIES), dtype=int)] for table in tables]
        return jnp.concatenate([jnp.zeros(0), *spread])

    return lax.map(entries, positions)


@jax.jit
def _sampled(latents: Latents, positions: Array) -> dict[str, Array]:
    return jax.vmap(lambda position: latents.at(position).values)(positions)


@functools.partial(jax.jit, static_argnums=4)
def _site_values(
    program: Program, latents: Latents | None, exact: dict[str, Array], positions: Array, log_prior: bool
) -> Any:
    def replayed(values: dict[str, Array]) -> tuple[dict[str, Array], dict[str, Array]]:
        densities = {}

        def choose(name: str, site: Site) -> Array:
            if log_prior:
                densities[name] = site.log_prob(values[name])
            return values[name]

        return replay(program, choose), densities

    return jax.vmap(replayed)(exact | (_sampled(latents, positions) if latents else {}))
