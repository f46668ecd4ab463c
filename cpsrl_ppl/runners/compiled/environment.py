"""The true MDP of a simulation: how it answers actions, and how much each action loses against the best."""

import math
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import Distribution

from ...planning import finite, stationary
from ...planning.world import World
from ...runtime.arrays import Array, is_traced, pytree, sized_jit, static
from ...runtime.parallel import vmap_unless_single
from ...runtime.streams import keys_at, uniforms_at
from ...spec.domain import RewardDomain
from ...spec.mdp import MDP
from ...spec.rewards import sample_at
from ...spec.support import Support
from ...team.protocols import Episodic, TeamProtocol

BUNDLE = 16  # agents whose rewards come from one key
LEAST_LISTED = 64  # with fewer states, a true MDP's dense rows are never turned into lists


def pay(mdp: MDP, key: Array, states: Array, actions: Array, slots: Array) -> Array:
    """The rewards of these steps."""
    if isinstance(mdp.reward_model, Distribution):
        index = jnp.ravel_multi_index((states, actions, slots)[: len(mdp.reward_shape)], mdp.reward_shape, mode="clip")
        paid = sample_at(mdp.reward_model, mdp.reward_shape, key, index)
    else:
        paid = (
            mdp.reward_model[states, actions, slots] if mdp.pays_on_transitions else mdp.reward_model[states, actions]
        )
    return jnp.where(mdp.terminal[states], 0.0, paid)


@pytree
class SimulatedEnv:
    """With several groups, `world` and `best` have a first axis by group, and the other tables are stacked."""

    mdp: MDP
    world: World  # in which policies are valued
    cumulative: Array  # [S, A, K]: the rows' distribution functions
    starts: Array  # [S]: the start's distribution function
    best: Array  # the optimal value of an episode, or the optimal gain
    gaps: Array  # [stages, S, A]: the optimum less the action's value
    bias: Array  # [S]
    solved: Array
    restarts: bool = static()
    domain: RewardDomain | None = None  # the prior's, if the MDP's random rewards could fall outside it

    @classmethod
    def of(cls, mdp: MDP, protocol: TeamProtocol, steps: int, ends: np.ndarray) -> Self:
        """`ends` marks the terminal states that the agents know of."""
        is_dense = is_traced(mdp) or protocol.is_continuing or mdp.space.group_count > 1
        lists, solve = None if is_dense else _short_lists(mdp), _solve if is_traced(mdp) else _compiled_solve
        return solve(mdp, lists, protocol, steps, protocol.is_continuing and bool(ends.any()))

    @classmethod
    def shapes(cls, mdp: MDP, protocol: TeamProtocol, steps: int, ends: np.ndarray) -> Self:
        """What `of` would give below `LEAST_LISTED` states, as shapes alone."""
        restarts = protocol.is_continuing and bool(ends.any())
        shapes = jax.eval_shape(lambda mdp: _compiled_solve(mdp, None, protocol, steps, restarts), mdp)
        return replace(shapes, solved=np.True_)

    def optimum(self, groups: Array) -> Array:
        return self.best[groups] if self.best.ndim else self.best

    def regret_of(self, policy: Array, group: Array) -> Array:
        """Over an episode."""
        world = jax.tree.map(lambda table: table[group], self.world) if self.best.ndim else self.world
        value = self.mdp.initial[: len(self.starts)] @ finite.evaluate(world, policy)
        return jnp.maximum(self.optimum(group) - value, 0)

    def start_states(self, uniforms: Array, groups: Array) -> Array:
        S = len(self.starts)
        method = "compare_all" if S <= 64 else "scan"
        return jnp.searchsorted(self.starts, uniforms, side="right", method=method).astype(int) + S * groups

    def step(self, key: Array, agents: Array, states: Array, actions: Array, ended: Array) -> tuple[Array, ...]:
        """Slots, next states and rewards, for whole bundles of agents. Those that have `ended` restart or stay.

        An agent's luck depends on its number, and not on how many others step with it.
        """
        uniforms = uniforms_at(key, 0, agents)
        slots = (self.cumulative[states, actions, :-1] <= uniforms[:, None]).sum(-1)
        support = self.mdp.support
        moved = slots if support.is_dense else support.successors[states, actions, slots]
        groups = states // len(self.starts) if self.best.ndim else 0
        after = jnp.where(ended, self.start_states(uniforms, groups) if self.restarts else states, moved)

        def pay_bundle(i: Array) -> Array:
            members, *own = (column.reshape(-1, BUNDLE)[i] for column in (agents, states, actions, slots))
            return pay(self.mdp, keys_at(key, 1, members[0]), *own)

        return slots, after, vmap_unless_single(pay_bundle, np.arange(len(agents) // BUNDLE)).ravel()


def _short_lists(mdp: MDP) -> Support | None:
    """Lists that hold all of each dense row but float64's rounding, if they are much shorter than the rows."""
    S = len(mdp.rows)
    matters = mdp.rows > np.finfo(float).epsneg / S
    slots = 3 ** math.ceil(math.log(matters.sum(-1).max(initial=1), 3))  # a power of 3, as each size compiles
    if not mdp.support.is_dense or max(3 * slots, LEAST_LISTED) > S:
        return None
    successors = np.argsort(~matters, kind="stable")[..., :slots].astype(np.int32)
    return Support(successors, np.ones(successors.shape, bool))


def _solve(mdp: MDP, lists: Support | None, protocol: TeamProtocol, steps: Array, restarts: bool) -> Any:
    if mdp.space.group_count > 1:
        return _solved_groups(mdp, protocol, steps, restarts)
    return _solved(mdp, lists, protocol, steps, restarts)


_compiled_solve = sized_jit(_solve, static_argnums=(2, 4))


def _solved_groups(mdp: MDP, protocol: TeamProtocol, steps: Array, restarts: bool) -> Any:
    space, (S, A, K) = mdp.space.member, mdp.space.member_shape
    members = mdp.rows.reshape(-1, S, A, K), mdp.mean_rewards.reshape(-1, S, A)
    each = lax.map(lambda parts: _solved(MDP.assemble(space, *parts), None, protocol, steps, restarts), members)
    gaps = each.gaps.swapaxes(0, 1).reshape(protocol.stages, -1, A)
    stacked = {"cumulative": each.cumulative.reshape(-1, A, K), "gaps": gaps, "bias": each.bias.ravel()}
    return replace(each, mdp=mdp, starts=each.starts[0], solved=each.solved.all(), **stacked)


def _solved(mdp: MDP, lists: Support | None, protocol: TeamProtocol, steps: Array, restarts: bool) -> Any:
    world = World.of(mdp, restarts=protocol.is_continuing)
    if lists:
        world = replace(world, weights=lists.compress(world.weights), successors=lists.successors)
    if isinstance(protocol, Episodic):
        values, gaps = finite.gaps(world, protocol.horizon)
        best, bias, solved = mdp.initial @ values, jnp.zeros_like(values), jnp.isfinite(values).all()
    else:
        found = stationary.solve(world)
        best, bias, solved = mdp.initial @ found.gain, found.values - found.values.max(), found.converged
        # The bias only reduces the noise in regret: any other vector gives the same expectation. If it spans more
        # than the whole run can earn, it adds noise instead, and zeros take its place.
        spread = jnp.ptp(jnp.where(mdp.allowed, world.rewards, world.rewards.max()))
        bias = jnp.where(jnp.ptp(bias) <= jnp.maximum(steps, 1000) * spread, bias, 0)
        gaps = (best + bias[:, None] - world.action_values(bias))[None]

    def cumulative(chances: Array) -> Array:
        totals = chances.cumsum(-1)
        return jnp.where(totals < totals[..., -1:], totals / totals[..., -1:], 1)

    return SimulatedEnv(mdp, world, cumulative(mdp.rows), cumulative(mdp.initial), best, gaps, bias, solved, restarts)
