"""A user's prior: traced, routed and checked."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from ..beliefs import family_of
from ..beliefs.base import RewardBelief
from ..beliefs.exchangeable import Exchangeable
from ..beliefs.fixed import FixedRewards
from ..beliefs.tied import TiedTransitions
from ..ppl.dependencies import Dependencies
from ..ppl.tracing import PriorFunction, TracedPrior, trace
from ..runtime.arrays import Array, sized_jit, to_host, with_float64
from ..runtime.limits import require_memory
from ..runtime.streams import Stream
from ..spec.domain import ABOVE_ZERO, ANY_REWARD, LARGEST_REWARD, RewardDomain
from ..spec.experience import Experience
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.rewards import log_prob_at
from .fitting import with_fitted_scales
from .latents import Latents, Point
from .model import Model
from .routing import TIED, UNLEARNT, Routing, forms_for, route

if TYPE_CHECKING:
    import pandas as pd

_PROBES = 256  # draws of the sampled sites at which the beliefs are checked
_REWARD_PROBES = 4
_GROUP_PROBE_CELLS = 2**24  # with many groups there are fewer draws, as each shows so many rows


@dataclass(frozen=True, eq=False)
class CompiledPrior:
    traced: TracedPrior
    forms: tuple[str, ...]  # the exact forms that its routing could use
    routing: Routing
    model: Model
    space: MDPSpec  # the model's, with names, and masked down to the transitions that the prior can produce
    domain: RewardDomain  # of the rewards that it can learn from
    learns_rewards: bool

    @property
    def named(self) -> MDPSpec:
        """The model's space, with names."""
        return replace(self.space, support=self.model.space.support)

    @property
    def routes(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.routing.sites, columns=["site", "route", "reason"]).set_index("site")

    def require_learnable(self) -> None:
        """Refuse an array of rewards that depends on a site which no data inform.

        That is valid only if the true MDP is drawn from the prior, and the agents are told its rewards.
        """
        if known := self.routing.taking("known"):
            raise ValueError(UNLEARNT.format(known[0]))

    def model_within(self, truth: MDP) -> Model:
        """The model of a team that is told the true MDP's start, actions and known rewards."""
        space = replace(self.model.space, initial=truth.initial, allowed=truth.allowed)
        if not self.routing.taking("known"):
            return replace(self.model, space=space)
        latents = self.model.latents if self.routing.sampled else None
        return replace(self.model, space=space, rewards=FixedRewards(truth.reward_model), latents=latents)

    def accept(self, experience: Experience, restarts: bool = False) -> Experience:
        """The experience in this prior's layout, if the prior can explain it."""
        if not isinstance(experience, Experience):
            raise TypeError(f"experience must be a cp.Experience, not {type(experience).__name__}")
        accepted = experience.within(self.space, self.domain, restarts)
        if missing := [name for name in self.model.statistics if getattr(experience, name) is None]:
            needed = missing[0].replace("_", " ")
            raise ValueError(f"this prior learns from the {needed} of experience, which this one did not keep")
        raw = accepted.raw_rewards
        if self.learns_rewards and self.traced.pays_on_transitions and raw and raw.next_states is None:
            raise ValueError("this prior learns from the next state of each reward, which this experience did not keep")
        return accepted

    def __reduce__(self) -> tuple[Any, ...]:
        return compile_traced, (self.traced, self.forms)


def compile_prior(function: PriorFunction, inference: str = "auto") -> CompiledPrior:
    forms = forms_for(inference)
    return compile_traced(trace(function), forms)


@with_float64
def compile_traced(traced: TracedPrior, forms: Sequence[str]) -> CompiledPrior:
    graph = Dependencies(traced, ties=TIED in forms)
    routing, space = route(graph, forms), traced.spec
    sampled = [name for name in traced.shapes if name not in routing.exact]
    not_fixed = {site.site for site in routing.sites if site.route != "conjugate"}
    varying = [part for part in ("transitions", "rewards") if graph.parents(part) & not_fixed]
    latents = Latents.of(graph, routing, varying, sampled) if sampled else None
    fixed = Latents.of(graph, routing, {"transitions", "rewards"} - set(varying), []).evaluate(np.zeros(0))
    transitions, rewards = to_host((fixed.transitions, fixed.rewards))

    some_transitions, some_rewards = transitions, [rewards]
    if latents and varying:
        points = to_host(_at_each(latents, _probes(latents)))
        possible_draws = np.flatnonzero(points.log_prior + points.log_discrete > -np.inf)
        points = jax.tree.map(operator.itemgetter(possible_draws), points) if len(possible_draws) else points
        some_transitions = transitions or points.transitions
        if rewards is None:
            some_rewards = [
                jax.tree.map(operator.itemgetter(i), points.rewards)
                for i in range(min(_REWARD_PROBES, len(points.log_prior)))
            ]
    possible = _possible_transitions(space, some_transitions)
    for belief in some_rewards:
        belief.check(space)

    # Store only the possible transitions, unless some table in the declared layout comes from the sampled sites.
    # Groups keep the declared layout, which is the same for all of them.
    if transitions and space.group_count > 1:
        transitions = transitions.relaid(space.support, space.support)
    elif transitions and (rewards or not traced.pays_on_transitions) and not isinstance(transitions, TiedTransitions):
        old, new = space.support, space.support.narrowed(possible)
        transitions, rewards = transitions.relaid(old, new), rewards.relaid(old, new) if rewards else None
        space, possible = replace(space, support=new), new.mask

    learns_rewards = traced.domain is not None and bool(graph.parents("rewards"))
    statistics: tuple[str, ...] = ("rewards",)
    domain = ANY_REWARD
    if learns_rewards:
        assert traced.domain is not None
        family = family_of(graph.reward_family)
        statistics, domain = family.statistics, family.domain or _with_open_ends(traced.domain, some_rewards[0], space)
    probed = some_transitions, some_rewards[0]
    exchangeable = tuple((each.part, type(each.each)) for each in probed if isinstance(each, Exchangeable))
    model = Model(space.nameless(), transitions, rewards, latents, statistics, exchangeable)
    model = with_fitted_scales(model, traced.function)
    narrowed = replace(space, support=replace(space.support, mask=possible))
    return CompiledPrior(traced, tuple(forms), routing, model, narrowed, domain, learns_rewards)


def routes(prior: PriorFunction) -> "pd.DataFrame":
    """The route of inference that each site of a prior takes, and why."""
    return compile_prior(prior).routes


def _probes(latents: Latents) -> np.ndarray:
    """Prior draws that between them hold every joint value of the enumerated sites, and unlikely indicators too."""
    layout, rng = latents.layout, Stream.PRIOR_PROBES.generator(0)
    strata, is_all_enumerated = layout.strata, layout.strata.shape[1] == layout.size
    cells, has_groups = math.prod(latents.rows_shape), len(latents.rows_shape) == 4
    wanted = int(np.clip(_GROUP_PROBE_CELLS // cells, 8, _PROBES)) if has_groups else _PROBES
    count = len(strata) if is_all_enumerated else max(wanted, len(strata))
    require_memory(16.0 * count * cells, "checking this prior", "declare a support")
    positions = latents.draw(rng, count, np.resize(strata, (count, strata.shape[1])))
    for column, (low, high) in zip(positions[:, layout.gibbs].T, layout.bounds.T[strata.shape[1] :], strict=True):
        if np.isfinite(high - low):
            column[count // 2 :] = rng.integers(low, high + 1, count - count // 2)
    return positions


@sized_jit
def _at_each(latents: Latents, positions: Array) -> Point:
    return jax.lax.map(latents.at, positions)


def _possible_transitions(space: MDPSpec, belief: Any) -> np.ndarray:
    """Check a belief about the transitions, or a batch of them, and say which transitions it allows."""
    if isinstance(belief, Exchangeable):
        return np.tile(_possible_transitions(space.member, belief.each), (belief.groups, 1, 1))
    belief.check(space)
    rows = belief.mean()
    MDP.assemble(space, rows, None).check_rows(rows)
    return (rows > 0).reshape(-1, *space.support.shape).any(0) & space.playable[..., None]


def _with_open_ends(domain: RewardDomain, belief: RewardBelief, space: MDPSpec) -> RewardDomain:
    """The domain without any bound at which the density is zero or infinite: such a reward gives no posterior."""
    if getattr(belief, "support", None):  # rewards on transitions have no single density for a pair
        return domain
    pairs, bounds = np.arange(math.prod(space.shape)), []
    for bound, inwards in ((domain.low, np.inf), (domain.high, -np.inf)):
        if not domain.whole and np.any(np.abs(bound) < LARGEST_REWARD):
            bound = np.broadcast_to(bound, space.shape)
            density = _log_prob_at(belief.mean(), space.shape, pairs, bound.ravel()).reshape(space.shape)
            inside = np.where(bound == 0, np.copysign(ABOVE_ZERO, inwards), np.nextafter(bound, inwards))
            bound = np.where(np.isfinite(density), bound, inside)
        bounds.append(bound)
    return domain._replace(low=bounds[0], high=bounds[1])


_log_prob_at = jax.jit(log_prob_at, static_argnums=1)
