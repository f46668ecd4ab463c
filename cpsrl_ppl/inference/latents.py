"""A prior as a function of a *position*: one vector of unconstrained coordinates for the sites that are not exact."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..beliefs import family_of
from ..beliefs.base import Parameters, RewardFamily
from ..beliefs.dirichlet.belief import DirichletTransitions
from ..beliefs.exchangeable import Exchangeable
from ..beliefs.fixed import FixedDistribution, FixedRewards, FixedTransitions
from ..beliefs.tied import TiedRewards, TiedTransitions
from ..ppl.dependencies import ROWS, Dependencies
from ..ppl.distributions import Plain, Site, TracedRewards
from ..ppl.program import Program
from ..ppl.tracing import Outputs, replay
from ..runtime.arrays import Array, array_module, pytree, sized_jit, static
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
    support: Support | None  # of one group, if the rows come dense, and must be stored in this layout
    reward_support: Support | None  # the layout of random rewards on transitions
    ties: dict[str, Array]  # for a part whose exact site is tied: the site's entry behind each of the part's own
    layout: Layout = static()
    standardised: tuple[str, ...] = static()
    exact_shapes: tuple[tuple[str, tuple[int, ...]], ...] = static()
    rows_site: str | None = static()
    reward_sites: tuple[tuple[str, str], ...] = static()  # roles and sites
    rows_shape: tuple[int, ...] = static()
    rewards_shape: tuple[int, ...] = static()
    family: RewardFamily = static()
    exchangeable: tuple[str, ...] = static()  # the parts in which each group draws its own from the same belief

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
        dense_layout = prior.spec.nameless().member.support if has_rows and prior.has_dense_rows else None
        family = family_of(graph.reward_family)
        ties, alike = _sharing_of(graph, rows_site, roles, dense_layout)
        layout = Layout.of({name: prior.sites[name] for name in sampled}, enumerated_sites(graph, routing.exact))
        return cls(
            program,
            dense_layout,
            support if has_rewards and prior.pays_on_transitions and prior.domain else None,
            ties,
            _with_funnels(layout, graph, routing),
            _standardised(graph, routing),
            tuple((name, prior.shapes[name]) for name in exact),
            rows_site,
            tuple(roles.items()),
            prior.rows_shape,
            prior.rewards_shape,
            family,
            alike if sampled else (),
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

    @sized_jit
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

    @sized_jit
    def carried(self, positions: Array, steps: Array) -> tuple[Array, Array, Array]:
        """The positions after these steps, with the centred sites at the same standard scores.

        Also the log scale of each of their entries, before and after.
        """

        def carry(position: Array, step: Array) -> tuple[Array, Array, Array]:
            scores, log_scales = self._converted(position, to_scores=True)
            moved, new_log_scales = self._converted(scores + step, to_scores=False)
            return moved, log_scales, new_log_scales

        return jax.vmap(carry)(positions, steps)

    def _converted(self, position: Array, to_scores: bool) -> tuple[Array, Array]:
        """With the centred sites' coordinates turned into standard scores, or back; and their log scales."""
        sites, pieces, log_scales = dict(self.layout.sites), {}, []

        def choose(name: str, site: Site) -> Array:
            if name not in sites:
                return jnp.ones(dict(self.exact_shapes)[name])
            pieces[name] = free = position[self.layout.slices[name]].reshape(sites[name].coordinate_shape)
            if name in self.layout.centred:
                loc, scale = _location(site)
                pieces[name] = (free - loc) / scale if to_scores else loc + scale * free
                log_scales.append(jnp.log(jnp.broadcast_to(scale, free.shape)).ravel())
            return self._constrain(name, site, free if to_scores else pieces[name])[0]

        replay(self.program, choose)
        return jnp.concatenate([pieces[name].ravel() for name in sites]), jnp.concatenate(log_scales)

    def _constrain(self, name: str, site: Site, free: Array) -> tuple[Array, Array]:
        if name not in self.standardised:
            return site.constrain(free)
        loc, scale = _location(site)
        value, density = site.constrain(loc + scale * free)
        return value, density + jnp.log(jnp.broadcast_to(scale, free.shape)).sum()

    def _transitions(self, rows: Array | None, exact: dict[str, Plain]) -> Any:
        if self.rows_site is None:
            return None if rows is None else FixedTransitions(without_rounding(self._stored(rows)))
        site, shape = self.rows_site, self.rows_shape
        if "transitions" in self.ties:
            entries = DirichletTransitions(self._parameters(site, exact, (-1, 1, shape[-1]))["concentration"])
            return TiedTransitions(entries, self.ties["transitions"])
        if "transitions" in self.exchangeable:
            each = _spread(exact[site].parameters["concentration"], (1, *shape[1:]))
            return Exchangeable(self._dirichlet(each), shape[0], "transitions")
        return self._dirichlet(self._parameters(site, exact, shape)["concentration"])

    def _dirichlet(self, concentration: Array) -> DirichletTransitions:
        if self.support is None:
            return DirichletTransitions(self._stored(concentration))
        # Concentration outside the support cannot be dropped in silence: NaN makes the belief's check refuse it.
        xp = array_module(concentration, self.support)
        outside = ((concentration != 0) & ~self.support.expand(1.0 * self.support.mask).astype(bool)).any(-1)
        return DirichletTransitions(
            xp.where(outside.reshape(-1, outside.shape[-1], 1), np.nan, self._stored(concentration))
        )

    def _rewards(self, rewards: Any, exact: dict[str, Plain]) -> Any:
        given = self.rewards_shape
        shape = given if len(self.rows_shape) == 3 else (given[0] * given[1], *given[2:])

        def stacked(table: Array) -> Array:
            return _spread(table, given).reshape(shape)

        if "rewards" in self.exchangeable:

            def each(table: Array) -> Array:
                return _spread(table, (1, *given[1:]))[0]

            sites = {role: jax.tree.map(each, exact[name].parameters) for role, name in self.reward_sites}
            return Exchangeable(self.family.belief(sites, self._noise(rewards, each)), given[0], "rewards")
        if "rewards" in self.ties:
            sites = {role: self._parameters(name, exact, (-1, 1)) for role, name in self.reward_sites}
            entries = self.family.belief(sites, self._noise(rewards, lambda _: 0 * jax.tree.leaves(sites)[0] + 1))
            return TiedRewards(entries, self.ties["rewards"], self._noise(rewards, stacked).get("scale"))
        if self.reward_sites:
            sites = {role: self._parameters(name, exact, shape) for role, name in self.reward_sites}
            return self.family.belief(sites, self._noise(rewards, stacked))
        if isinstance(rewards, Plain) and shape != given:
            rewards = replace(rewards, parameters=jax.tree.map(stacked, rewards.parameters), batch_shape=shape)
        elif isinstance(rewards, TracedRewards):
            rewards = replace(rewards, means=rewards.means.reshape(shape))
        if isinstance(rewards, Plain | TracedRewards):
            return FixedDistribution(rewards.build(), self.family, shape, self.reward_support)
        return None if rewards is None else FixedRewards(stacked(rewards))

    def _noise(self, rewards: Plain, lay_out: Callable[[Array], Array]) -> Parameters:
        """The parameters of the rewards that are not an exact site."""
        return {name: lay_out(x) for name, x in rewards.parameters.items() if name not in dict(self.reward_sites)}

    def _parameters(self, name: str, exact: dict[str, Plain], shape: tuple[int, ...]) -> Parameters:
        """An exact site's parameters, with an entry for each of its values, in the shape that those take in the MDP."""
        own = dict(self.exact_shapes)[name]
        return {field: _spread(value, own).reshape(shape) for field, value in exact[name].parameters.items()}

    def _stored(self, rows: Array) -> Array:
        rows = _spread(rows, rows.shape)
        rows = rows if self.support is None else self.support.compress(rows)
        return rows.reshape(-1, *rows.shape[-2:])


def _sharing_of(
    graph: Dependencies, rows_site: str | None, roles: dict[str, str], dense_layout: Support | None
) -> tuple[dict[str, Array], tuple[str, ...]]:
    """What pairs have in common through these exact sites: the `ties`, and the parts that are `exchangeable`."""
    spec, ties, alike = graph.prior.spec, {}, []
    if rows_site and graph.is_tied(ROWS, rows_site):
        index = np.asarray(graph.entries(ROWS, rows_site))
        index = index if dense_layout is None else dense_layout.compress(index + 1) - 1
        ties["transitions"] = index.reshape(spec.support.shape).astype(np.int32)
    elif rows_site and not graph.differs_by_group(("site", rows_site)):
        alike.append("transitions")
    if roles:
        parameter, site = next(iter(roles.items()))
        others = [("rewards", name) for name in graph.outputs.rewards.parameters if name != parameter]
        if graph.is_tied(("rewards", parameter), site):
            ties["rewards"] = np.array(graph.entries(("rewards", parameter), site), np.int32).reshape(spec.shape)
        elif len(roles) == 1 and not any(map(graph.differs_by_group, [("site", site), *others])):
            alike.append("rewards")
    return ties, tuple(alike) if spec.group_count > 1 else ()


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
        name for name in _located(graph, routing) if graph.parents("site", name) & set(routing.taking("gibbs"))
    )


def _located(graph: Dependencies, routing: Routing) -> list[str]:
    """The sites of NUTS that have a location and a scale."""
    names = routing.taking("nuts")
    return [name for name in names if {"loc", "scale"} <= getattr(graph.sites[name], "parameters", {}).keys()]


def _with_funnels(layout: Layout, graph: Dependencies, routing: Routing) -> Layout:
    free = set(routing.taking("nuts")) & layout.slices.keys()
    located = free.intersection(_located(graph, routing)).difference(_standardised(graph, routing))
    centred = tuple(name for name in sorted(located) if any(graph.reads(("site", name), x, "scale") for x in free))
    above = free.intersection(parent for name in centred for parent in graph.parents("site", name))
    spreads = tuple(x for x in sorted(above) if any(graph.reads(("site", name), x, "scale") for name in centred))
    return replace(layout, centred=centred, hyperparameters=tuple(sorted(above)), spreads=spreads)
