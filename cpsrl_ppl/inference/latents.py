"""A prior as a function of a *position*: one vector of unconstrained coordinates for the sites that are not exact."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..beliefs import family_of
from ..beliefs.base import Parameters, RewardBelief, RewardFamily, TransitionBelief
from ..beliefs.dirichlet.belief import DirichletTransitions
from ..beliefs.fixed import FixedDistribution, FixedRewards, FixedTransitions
from ..ppl.dependencies import Dependencies
from ..ppl.distributions import Plain, Site, TracedRewards
from ..ppl.program import Program
from ..ppl.tracing import Outputs, replay
from ..runtime.arrays import Array, array_module, pytree, static
from ..runtime.parallel import in_blocks
from ..runtime.streams import key_from, key_words
from ..spec.mdp import without_rounding
from ..spec.support import Support
from .layout import Layout
from .routing import Routing, enumerated_sites

PRIOR_BLOCK = 32  # prior draws in one call of compiled code


class Point(NamedTuple):
    """The prior at one position."""

    log_prior: Array  # of the sites that are not enumerated
    log_discrete: Array  # of those that are
    log_factor: Array
    transitions: Any  # the beliefs that hold there, or None for a part that was left out
    rewards: Any
    values: dict[str, Array]  # of the sites in the position


@pytree
class Latents:
    """The part of a prior's program that gives some of its beliefs, with the other sites' density."""

    program: Program
    support: Support | None  # if the rows come dense, and must be stored in this layout
    reward_support: Support | None  # the layout of random rewards on transitions
    layout: Layout = static()
    standardised: tuple[str, ...] = static()
    exact_shapes: tuple[tuple[str, tuple[int, ...]], ...] = static()
    rows_site: str | None = static()
    reward_sites: tuple[tuple[str, str], ...] = static()  # roles and sites
    rows_shape: tuple[int, ...] = static()
    family: RewardFamily = static()

    @classmethod
    def of(cls, graph: Dependencies, routing: Routing, parts: Collection[str], sampled: Sequence[str]) -> Self:
        """For these `parts`, "transitions" or "rewards", which depend only on exact and `sampled` sites."""
        prior, outputs = graph.prior, graph.outputs
        has_rows, has_rewards = "transitions" in parts, "rewards" in parts
        rows_site, roles = routing.rows_site if has_rows else None, routing.reward_sites if has_rewards else {}
        exact = [name for name in prior.shapes if name in (rows_site, *roles.values())]
        wanted = Outputs(
            outputs.rows if has_rows and not rows_site else None,
            outputs.rewards if has_rewards else None,
            {name: outputs.values[name] for name in (*sampled, *exact)},
            outputs.factors if sampled else {},
        )
        program, support = prior.program.returning(wanted), prior.spec.nameless().support
        return cls(
            program,
            support if has_rows and prior.rows_shape != support.shape else None,
            support if has_rewards and prior.pays_on_transitions and prior.domain else None,
            Layout.of({name: prior.sites[name] for name in sampled}, enumerated_sites(graph, routing.exact)),
            _standardised(graph, routing),
            tuple((name, prior.shapes[name]) for name in exact),
            rows_site,
            tuple(roles.items()),
            prior.rows_shape,
            family_of(graph.reward_family),
        )

    @property
    def has_factor(self) -> bool:
        return bool(self.program.results.factors)

    def evaluate(self, position: Array) -> Point:
        """The prior at a position, without `jit`. Exact sites are set to 1, so a parameter c * site ** p gives c."""
        exact: dict[str, Any] = {}
        densities: dict[bool, list[Array]] = {False: [], True: []}  # by whether the site is enumerated
        sites = dict(self.layout.sites)

        def choose(name: str, site: Site) -> Array:
            if name not in sites:
                exact[name] = site
                return np.broadcast_to(1.0, dict(self.exact_shapes)[name])
            free = position[self.layout.slices[name]].reshape(sites[name].coordinate_shape)
            value, density = self._constrain(name, site, free)
            densities[name in self.layout.enumerated_sites].append(density)
            return value

        outputs = replay(self.program, choose)
        beliefs = self._transitions(outputs.rows, exact), self._rewards(outputs.rewards, exact)
        totals = sum(densities[False], 0.0), sum(densities[True], 0.0), sum(outputs.factors.values(), 0.0)
        return Point(*totals, *beliefs, {name: outputs.values[name] for name in sites})

    @jax.jit
    def at(self, position: Array) -> Point:
        return self.evaluate(position)

    def draw(self, rng: np.random.Generator, count: int, stratum: np.ndarray | None = None) -> np.ndarray:
        """Positions drawn from the prior's sites, leaving its factors aside.

        The enumerated coordinates are held at `stratum` if it is given: one row of values, or one for each position.
        """
        words, held = key_words(rng, count + -count % PRIOR_BLOCK), np.full((count, self.layout.size), np.nan)
        if stratum is not None:
            held[:, self.layout.enumerated] = stratum
        return in_blocks(jax.device_put(self)._draw_block, PRIOR_BLOCK, words[:count], held)

    @jax.jit
    def _draw_block(self, words: Array, held: Array) -> Array:
        def draw(key: Array, held: Array) -> Array:
            pieces: dict[str, Array] = {}

            def choose(name: str, site: Site) -> Array:
                if name not in self.layout.slices:
                    return jnp.ones(dict(self.exact_shapes)[name])
                free = site.draw(jax.random.fold_in(key, len(pieces)))
                if name in self.standardised:
                    free = (free - _location(site)[0]) / _location(site)[1]
                given = held[self.layout.slices[name]].reshape(free.shape)
                pieces[name] = jnp.where(jnp.isnan(given), free, given)
                return self._constrain(name, site, pieces[name])[0]

            replay(self.program, choose)
            return jnp.concatenate([pieces[name].ravel() for name in self.layout.slices])

        return jax.vmap(draw)(key_from(words), held)

    def _constrain(self, name: str, site: Site, free: Array) -> tuple[Array, Array]:
        if name not in self.standardised:
            return site.constrain(free)
        loc, scale = _location(site)
        value, density = site.constrain(loc + scale * free)
        return value, density + jnp.log(jnp.broadcast_to(scale, free.shape)).sum()

    def _transitions(self, rows: Array | None, exact: dict[str, Plain]) -> TransitionBelief | None:
        if self.rows_site is None:
            return None if rows is None else FixedTransitions(without_rounding(self._stored(rows)))
        concentration = self._parameters(self.rows_site, exact, self.rows_shape)["concentration"]
        if self.support is None:
            return DirichletTransitions(concentration)
        # Concentration outside the support cannot be dropped in silence: NaN makes the belief's check refuse it.
        xp = array_module(concentration, self.support)
        outside = ((concentration != 0) & ~self.support.expand(1.0 * self.support.mask).astype(bool)).any(-1)
        return DirichletTransitions(xp.where(outside[..., None], np.nan, self._stored(concentration)))

    def _rewards(self, rewards: Any, exact: dict[str, Plain]) -> RewardBelief | None:
        S, A, _ = self.rows_shape
        if self.reward_sites:
            sites = {role: self._parameters(name, exact, (S, A)) for role, name in self.reward_sites}
            return self.family.belief(sites, {name: _spread(x, (S, A)) for name, x in rewards.parameters.items()})
        if isinstance(rewards, Plain | TracedRewards):
            shape = self.reward_support.shape if self.reward_support else (S, A)
            return FixedDistribution(rewards.build(), self.family, shape, self.reward_support)
        return None if rewards is None else FixedRewards(_spread(rewards, rewards.shape))

    def _parameters(self, name: str, exact: dict[str, Plain], shape: tuple[int, ...]) -> Parameters:
        """An exact site's parameters, with an entry for each of its values, in the shape that those take in the MDP."""
        own = dict(self.exact_shapes)[name]
        return {field: _spread(value, own).reshape(shape) for field, value in exact[name].parameters.items()}

    def _stored(self, rows: Array) -> Array:
        rows = _spread(rows, rows.shape)
        return rows if self.support is None else self.support.compress(rows)


def _spread(value: Array, shape: tuple[int, ...]) -> Array:
    xp = array_module(value)
    return xp.broadcast_to(xp.asarray(value, float), shape)


def _location(site: Any) -> tuple[Array, Array]:
    return site.parameters["loc"], site.parameters["scale"] * 1.0


def _standardised(graph: Dependencies, routing: Routing) -> tuple[str, ...]:
    """The sites whose location and scale follow an indicator. Their coordinates are standard scores.

    A flip of the indicator then carries the site along, from a spike into a slab, where its value alone would
    rule the flip out.
    """
    return tuple(
        name
        for name in routing.taking("nuts")
        if {"loc", "scale"} <= getattr(graph.sites[name], "parameters", {}).keys()
        and graph.parents("site", name) & set(routing.taking("gibbs"))
    )
