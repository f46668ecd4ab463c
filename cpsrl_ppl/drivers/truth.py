"""The true MDP of a simulation: where it comes from, how it answers actions, and what each action forgoes."""

import functools
import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import Distribution

from ..core.checks import first
from ..core.experience import Experience, possible_slots
from ..core.mdp import MDP
from ..core.rewards import sample_at
from ..core.runtime import Array, is_traced, pytree, root_key, static, to_host
from ..core.support import Support
from ..inference import nuts, population
from ..inference.model import Model
from ..inference.prior import Prior
from ..planning import stationary
from ..planning.world import World
from ..team.protocols import Episodic, Protocol


class Drawn(NamedTuple):
    """A true MDP from the prior, and what `site_values` needs to give the parameters behind it."""

    mdp: MDP
    parameters: dict[str, Array]
    position: np.ndarray


def draw_from(prior: Prior, seed: int, replication: int) -> Drawn:
    model, position = prior.model, np.zeros(0)
    if model.latents:
        rng = np.random.default_rng([seed, 0, replication])
        position = nuts.prior_positions(model.latents, rng, 1)[0]
        if model.latents.has_factor:
            nothing = model.trimmed(Experience.empty(model.space))
            position = population.refit(model, population.start(model, nothing, rng), nothing, 1, rng)[1][0, 0]
    mdp, parameters = to_host(_draw(model, root_key(seed, 0, replication), position))
    return Drawn(mdp, parameters, position)


@jax.jit
def _draw(model: Model, key: Array, position: Array) -> tuple[MDP, dict[str, Array]]:
    nothing = jax.tree.map(jnp.asarray, Experience.empty(model.space))
    return model.given(nothing).draw_normalised(key, position)


def fitted_to(prior: Prior, env: MDP, protocol: Protocol) -> MDP:
    """A user's MDP in the layout of the prior, which must allow all that it can do."""
    if not isinstance(env, MDP) or env.batch_shape:
        raise TypeError(f"env must be a single cp.MDP, not {env!r}: cp.MDP.from_gymnasium converts Gymnasium's")
    prior.require_learnable()
    space, own = prior.space, env.space
    if own.shape != space.shape:
        raise ValueError(
            "env has {} states and {} actions, but the prior has {} and {}".format(*own.shape, *space.shape)
        )
    for kind, theirs, ours in (
        ("states", own.state_names, space.state_names),
        ("actions", own.action_names, space.action_names),
    ):
        if theirs and ours and theirs != ours:
            raise ValueError(f"env and the prior name their {kind} differently, or in a different order")
    allowed = (own.allowed & space.allowed) | (own.terminal[:, None] & space.allowed)
    if bad := first(own.playable & ~space.allowed):
        raise ValueError(f"env allows {space.describe(*bad)}, which the prior masks")

    s, a, k = np.nonzero((env.rows > 0) & own.playable[..., None])
    edges = [(s, a, own.support.successors[s, a, k], env.rows[s, a, k])]
    # A terminal state that the prior does not know of is, to the agents, a state like any other.
    for end in np.flatnonzero(own.terminal & ~space.terminal):
        after = own.initial if protocol.restarts else np.arange(own.shape[0]) == end
        a, target = np.nonzero(allowed[end, :, None] & (after > 0))
        edges.append((np.full_like(a, end), a, target, after[target]))
    s, a, target, chance = (np.concatenate(column) for column in zip(*edges, strict=True))
    rows = np.zeros(space.support.shape)
    rows[s, a, possible_slots(space, s, a, target, "env can go from")] = chance

    layout = prior.model.space
    payoffs = layout.support.adopt(own.support, env.payoffs) if env.pays_on_transitions else env.payoffs
    truth = MDP.assemble(replace(layout, initial=own.initial, allowed=allowed, terminal=own.terminal), rows, payoffs)
    _check_rewards(prior, truth)
    return truth


def _check_rewards(prior: Prior, truth: MDP) -> None:
    if prior.family.log_likelihood is None:
        return
    s, a, k = np.nonzero((truth.rows > 0) & prior.space.playable[..., None])
    if isinstance(truth.payoffs, Distribution):
        s, a, k = (np.resize(index, max(len(s), 2**12)) for index in (s, a, k))
    rewards = np.asarray(_pay(truth, root_key(0), s, a, k))
    prior.check_rewards(s * truth.space.shape[1] + a, rewards, "env can pay")


@jax.jit
def _pay(mdp: MDP, key: Array, states: Array, actions: Array, slots: Array) -> Array:
    if isinstance(mdp.payoffs, Distribution):
        paid = sample_at(mdp.payoffs, mdp.space.shape, key, states * mdp.space.shape[1] + actions)
    else:
        paid = mdp.payoffs[states, actions, slots] if mdp.pays_on_transitions else mdp.payoffs[states, actions]
    return jnp.where(mdp.terminal[states], 0.0, paid)


@pytree
class Truth:
    mdp: MDP
    world: World  # in which policies are valued
    cumulative: Array  # [S, A, K]: the rows' distribution functions
    starts: Array  # [S]: that of the start
    best: Array  # the optimal value of an episode, or the optimal gain
    gaps: Array  # [stages, S, A]: the optimum less the action's value
    bias: Array  # [S]
    solved: Array
    restarts: bool = static()

    @classmethod
    def of(cls, mdp: MDP, protocol: Protocol, steps: int, ends: np.ndarray) -> Self:
        """`ends` marks the terminal states that the agents know of."""
        lists = None if is_traced(mdp) or protocol.restarts else _short_lists(mdp)
        return _solved(mdp, lists, protocol, steps, protocol.restarts and bool(ends.any()))

    def start_states(self, uniforms: Array) -> Array:
        method = "compare_all" if len(self.starts) <= 64 else "scan"
        return jnp.searchsorted(self.starts, uniforms, side="right", method=method).astype(int)

    def step(self, key: Array, states: Array, actions: Array, ended: Array) -> tuple[Array, Array, Array]:
        """Slots, next states and rewards. Agents that have `ended` restart or stay."""
        move_key, pay_key = jax.random.split(key)
        uniforms = jax.random.uniform(move_key, states.shape)
        slots = (self.cumulative[states, actions, :-1] <= uniforms[:, None]).sum(-1)
        support = self.mdp.support
        moved = slots if support.is_dense else support.successors[states, actions, slots]
        after = jnp.where(ended, self.start_states(uniforms) if self.restarts else states, moved)
        return slots, after, _pay(self.mdp, pay_key, states, actions, slots)


def _short_lists(mdp: MDP) -> Support | None:
    """Lists that hold all of each dense row but float64's rounding, if they are much shorter than the rows."""
    S = len(mdp.rows)
    matters = mdp.rows > np.finfo(float).epsneg / S
    slots = 3 ** math.ceil(math.log(matters.sum(-1).max(initial=1), 3))  # few sizes, as each one compiles
    if not mdp.support.is_dense or max(3 * slots, 64) > S:
        return None
    successors = np.argsort(~matters, kind="stable")[..., :slots].astype(np.int32)
    return Support(successors, np.ones(successors.shape, bool))


@functools.partial(jax.jit, static_argnums=(2, 4))
def _solved(mdp: MDP, lists: Support | None, protocol: Protocol, steps: Array, restarts: bool) -> Any:
    world = World.of(mdp, restarts=protocol.restarts)
    if lists:
        world = replace(world, weights=lists.compress(world.weights), successors=lists.successors)
    if isinstance(protocol, Episodic):

        def stage(later: Array, _: None) -> tuple[Array, Array]:
            q = world.action_values(later)
            return q.max(-1), q.max(-1, keepdims=True) - q

        values, gaps = lax.scan(stage, jnp.zeros(len(mdp.initial)), length=protocol.horizon, reverse=True)
        best, bias, solved = mdp.initial @ values, jnp.zeros_like(values), jnp.isfinite(values).all()
    else:
        found = stationary.solve(world)
        best, bias, solved = mdp.initial @ found.gain, found.values - found.values.max(), found.converged
        # Any bias leaves the expectation right. One that a run is too short to feel would only add noise.
        spread = jnp.ptp(jnp.where(mdp.allowed, world.rewards, world.rewards.max()))
        bias = jnp.where(jnp.ptp(bias) <= jnp.maximum(steps, 1000) * spread, bias, 0)
        gaps = (best + bias[:, None] - world.action_values(bias))[None]

    def cumulative(chances: Array) -> Array:
        totals = chances.cumsum(-1)
        return jnp.where(totals < totals[..., -1:], totals / totals[..., -1:], 1)

    return Truth(mdp, world, cumulative(mdp.rows), cumulative(mdp.initial), best, gaps, bias, solved, restarts)
