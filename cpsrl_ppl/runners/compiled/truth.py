"""Where the true MDP of a simulation comes from: a draw from the prior or the posterior, or a user's own."""

import functools
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from numpyro.distributions import Distribution

from ...beliefs.dirichlet import DirichletTransitions
from ...inference.model import Model
from ...inference.prior import CompiledPrior, compile_traced
from ...ppl.tracing import trace
from ...runtime.arrays import Array, sized_jit, to_host, with_float64
from ...runtime.checks import first_true_index
from ...runtime.streams import Stream, key_from
from ...sampling import sampler_for
from ...spec.domain import ANY_REWARD
from ...spec.endings import after_ending
from ...spec.groups import stack
from ...spec.mdp import MDP
from ...spec.mdp_spec import MDPSpec
from ...spec.rewards import relaid
from ...spec.statistics import Statistics
from ...spec.steps import Steps, validate
from ...team.protocols import TeamProtocol
from .environment import pay
from .warm_start import WarmStart

_REWARD_PROBES = 2**12


class Drawn(NamedTuple):
    """A true MDP that was drawn, and the position behind it."""

    mdp: MDP
    position: np.ndarray


def draw_from(prior: CompiledPrior, seed: int, replication: int, start: WarmStart | None = None) -> Drawn:
    """From the prior, or from the posterior given the log of a warm `start`."""
    model, position, rng = prior.model, np.zeros(0), Stream.TRUE_MDP.generator(seed, replication)
    seen, sampler = start.statistics if start else model.no_statistics(), sampler_for(model)
    if model.latents and start:
        position = rng.choice(sampler.update(model, start.sampler_state, seen, 1, rng).positions)
    elif model.latents:
        position = model.latents.draw(rng, 1)[0]
        if model.latents.has_factor:
            position = sampler.update(model, sampler.init(model, seen, rng), seen, 1, rng).positions[0]
    return Drawn(to_host(_draw(model, seen, Stream.TRUE_MDP.words(seed, replication), position, not start)), position)


def blank_draw(model: Model) -> MDP:
    """Ones in the shapes of a draw."""
    seen, words = model.no_statistics(), Stream.TRUE_MDP.words(0, 0)
    shapes = jax.eval_shape(lambda *given: _draw(*given, True), model, seen, words, np.zeros(model.dimension))
    return jax.tree.map(lambda each: np.ones(each.shape, each.dtype), shapes)


@functools.partial(sized_jit, static_argnums=4)
def _draw(model: Model, seen: Statistics, words: Array, position: Array, is_prior: bool) -> MDP:
    posterior = model.given(seen)
    if is_prior and isinstance(rows := model.transitions, DirichletTransitions) and rows.is_flat:
        posterior = replace(posterior, transitions=rows)  # the same draw, for less work
    return posterior.draw(key_from(words), position)[0]


def to_prior_layout(prior: CompiledPrior, env: MDP, protocol: TeamProtocol) -> MDP:
    """A user's MDP in the layout of the prior, which must allow all that it can do."""
    env = _stacked_like(prior.space, env)
    prior.require_learnable()
    space, own, S = prior.space, env.space, prior.space.member_shape[0]
    if own.shape != space.shape:
        sizes = *own.member_shape[:2], *space.member_shape[:2]
        raise ValueError("env has {} states and {} actions, but the prior has {} and {}".format(*sizes))
    for kind, theirs, ours in (
        ("states", own.state_names, space.state_names),
        ("actions", own.action_names, space.action_names),
        ("groups", own.group_names, space.group_names),
    ):
        if theirs and ours and theirs != ours:
            raise ValueError(f"env and the prior name their {kind} differently, or in a different order")
    allowed = (own.allowed & space.allowed) | (own.terminal[:, None] & space.allowed)
    if bad := first_true_index(own.playable & ~space.allowed):
        raise ValueError(f"env allows {space.describe(*bad)}, which the prior masks")

    s, a, k = np.nonzero((env.rows > 0) & own.playable[..., None])
    edges = [(s, a, own.support.successors[s, a, k], env.rows[s, a, k])]
    # A terminal state that the prior does not know of is, to the agents, a state like any other.
    for end in np.flatnonzero(own.terminal & ~space.terminal):
        targets = end // S * S + np.arange(S)
        chances = after_ending(own, end, targets, protocol.is_continuing)
        a, target = np.nonzero(allowed[end, :, None] & (chances > 0))
        edges.append((np.full_like(a, end), a, targets[target], chances[target]))
    s, a, target, chance = (np.concatenate(column) for column in zip(*edges, strict=True))
    if bad := first_true_index(space.terminal[s]):
        raise ValueError(f"env goes on from {space.describe(s[bad])}, which the prior forbids: the state is terminal")
    steps, _ = validate(Steps(s, a, np.zeros(len(s)), target), space, "env can go from")
    rows = np.zeros(space.support.shape)
    rows[s, a, steps.slots] = chance

    layout, rewards = prior.model.space, jax.tree.map(np.array, env.reward_model)
    rewards = (
        relaid(rewards, functools.partial(layout.support.adopt, own.support)) if env.pays_on_transitions else rewards
    )
    truth = MDP.assemble(replace(layout, initial=own.initial, allowed=allowed, terminal=own.terminal), rows, rewards)
    _check_rewards(prior, truth, steps)
    return truth


def _stacked_like(space: MDPSpec, env: MDP) -> MDP:
    if not isinstance(env, MDP):
        raise TypeError(f"env must be a single cp.MDP, not {env!r}: cp.MDP.from_gymnasium converts Gymnasium's")
    if space.groups is None and env.batch_shape:
        raise TypeError(f"env must be a single cp.MDP, not {env!r}, unless the prior too returns one for each group")
    if space.groups and env.batch_shape != (space.groups,):
        raise ValueError(f"the prior has {space.groups} groups, so env must be a batch of as many MDPs, not {env!r}")
    return stack(env) if space.groups else env


def _check_rewards(prior: CompiledPrior, truth: MDP, edges: Steps) -> None:
    """Refuse rewards outside the prior's domain. Random ones are checked by a sample here, and again in the run."""
    s, a, slots, rewards = edges.states, edges.actions, np.asarray(edges.slots), truth.reward_model
    if isinstance(rewards, Distribution) and prior.domain is not ANY_REWARD:
        s, a, slots = (np.resize(index, max(len(s), _REWARD_PROBES)) for index in (s, a, slots))
        paid = np.asarray(_pay(truth, Stream.REWARD_PROBES.key(0), s, a, slots))
    elif truth.pays_on_transitions and not isinstance(rewards, Distribution):
        paid = np.where(truth.terminal[s], 0, rewards[s, a, slots])
    else:
        paid = truth.mean_rewards[s, a]
    prior.domain.check(prior.space, s, a, paid, "env can pay")


_pay = sized_jit(pay)


@with_float64
def prior_as_told(prior: CompiledPrior, space: MDPSpec, seed: int, replication: int, format_1: bool) -> CompiledPrior:
    """The prior that a run's agents held: with its `space`'s names, start and actions, and its true known rewards."""
    traced = prior.traced
    if known := prior.routing.taking("known"):
        source = compile_traced(trace(traced.function, format_1=True), prior.forms) if format_1 else prior
        assert source.model.latents is not None
        values = to_host(source.model.latents.at(draw_from(source, seed, replication).position).values)
        # A mixture that format 1 drew whole has no component to fix, and once its value is fixed it needs none.
        traced = traced.fixing(
            {name: values.get(name, np.zeros(traced.shapes[name], traced.sites[name].dtype)) for name in known}
        )
    told = replace(space, support=traced.spec.support, terminal=traced.spec.terminal)
    return compile_traced(replace(traced, spec=told), prior.forms)
