"""A prior as compiled code sees it."""

import math
from dataclasses import replace
from typing import Any

import jax.numpy as jnp
from numpyro.distributions import Distribution

from ..beliefs import general
from ..beliefs.base import Belief, Parameters, RewardBelief, Rows, TransitionBelief, normalised
from ..beliefs.exchangeable import Condensed, padded_alike
from ..runtime import philox
from ..runtime.arrays import Array, pytree, static
from ..spec.experience import Experience
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.rewards import relaid
from ..spec.statistics import Statistics
from .latents import Latents, Point


@pytree
class Model:
    """A belief is None where it depends on the position, and then comes from `latents`."""

    space: MDPSpec
    transitions: TransitionBelief | None
    rewards: RewardBelief | None
    latents: Latents | None  # None if every site is exact
    statistics: tuple[str, ...] = static()  # the reward fields of `Statistics` that it learns from
    exchangeable: tuple[tuple[str, type[Belief]], ...] = static(default=())  # such parts, and their beliefs' classes

    @property
    def dimension(self) -> int:
        """The number of coordinates in a position."""
        return self.latents.layout.size if self.latents else 0

    @property
    def keeps_raw_rewards(self) -> bool:
        return "raw_rewards" in self.statistics

    @property
    def knows_transitions(self) -> bool:
        return self.transitions is not None and self.transitions.is_certain

    @property
    def knows_rewards(self) -> bool:
        return self.rewards is not None and self.rewards.is_certain

    def given(self, statistics: Statistics) -> "ConditionalPosterior":
        """Update the beliefs that are the same at every position."""
        transitions = self.transitions.update(statistics) if self.transitions else None
        rewards = self.rewards.update(statistics) if self.rewards else None
        return ConditionalPosterior(self, statistics, transitions, rewards)

    def fitted(self, statistics: Statistics) -> "Model":
        """The prior itself, with any scales that it takes from the data."""
        transitions, rewards = (belief and belief.fitted(statistics) for belief in (self.transitions, self.rewards))
        return replace(self, transitions=transitions, rewards=rewards)  # type: ignore[arg-type]

    def log_evidence(self, point: Point, statistics: Statistics) -> Array:
        """The part of the log likelihood that varies with the position."""
        return sum(self.log_evidence_by_part(point, statistics), jnp.zeros(()))

    def log_evidence_by_part(self, point: Point, statistics: Statistics) -> list[Array]:
        """Its terms from the transitions and from the rewards."""
        beliefs = ((self.transitions, point.transitions), (self.rewards, point.rewards))
        return [varying.log_evidence(statistics) if fixed is None else 0.0 for fixed, varying in beliefs]

    def condensed(self, *data: Statistics) -> list[Statistics]:
        """On the host, these data sets in the form from which `log_evidence` is read fastest, all in one shape."""
        groups, on_transitions = self.space.group_count, bool(self.latents and self.latents.reward_support)
        if self.keeps_raw_rewards:
            cells = math.prod(self.space.support.shape if on_transitions else self.space.shape)
            runs = (seen.raw_rewards and seen.raw_rewards.in_runs(cells, on_transitions) for seen in data)
            data = tuple(replace(seen, raw_rewards=raw) for seen, raw in zip(data, runs, strict=True))
        summaries = [{part: kind.condense(seen, groups) for part, kind in self.exchangeable} for seen in data]
        summaries = [{part: summary for part, summary in each.items() if summary is not None} for each in summaries]
        if not summaries[0]:
            return list(data)
        padded = padded_alike(summaries, groups)
        return [Condensed(**vars(seen), summaries=each) for seen, each in zip(data, padded, strict=True)]

    def trimmed(self, seen: Statistics, capacity: int = 0) -> Statistics:
        """Only the statistics that this model needs, with room for at least `capacity` raw rewards."""
        rewards, log_rewards, raw = (
            getattr(seen, name) if name in self.statistics else None
            for name in ("rewards", "log_rewards", "raw_rewards")
        )
        if raw:
            size = 64 * general.BLOCK  # it grows in coarse steps, since each new size is a new compilation
            while size < max(capacity, raw.size):
                size *= 4
            raw = raw if size == len(raw.values) else raw.with_capacity(size)
        return Statistics(seen.transition_counts, seen.visits, rewards, log_rewards, raw)

    def no_statistics(self, capacity: int = 0) -> Statistics:
        return self.trimmed(Experience.empty(self.space), capacity)


@pytree
class ConditionalPosterior:
    """The posterior over MDPs, given a position."""

    model: Model
    statistics: Statistics
    transitions: TransitionBelief | None  # updated, where the model's are not None
    rewards: RewardBelief | None

    def beliefs(self, position: Array) -> tuple[TransitionBelief, RewardBelief]:
        if self.transitions and self.rewards:
            return self.transitions, self.rewards
        assert self.model.latents is not None
        point, seen = self.model.latents.at(position), self.statistics
        return self.transitions or point.transitions.update(seen), self.rewards or point.rewards.update(seen)

    def of_group(self, group: Array, position: Array) -> "ConditionalPosterior":
        """The posterior about one group at this position, at a cost that does not grow with the number of groups."""
        model, seen, S = self.model, self.statistics, self.model.space.member_shape[0]
        point = model.latents.at(position) if model.latents else None
        priors: dict[str, Any] = {}
        beliefs: dict[str, Any] = {}
        for part in ("transitions", "rewards"):
            if fixed := getattr(model, part):
                priors[part], beliefs[part] = fixed.of_group(group, S), getattr(self, part).of_group(group, S)
            else:
                beliefs[part] = getattr(point, part).posterior_of_group(seen, group, S)
        member = replace(model, space=model.space.member, latents=None, **priors)
        return ConditionalPosterior(member, seen.of_group(group, S), **beliefs)

    def draw(self, key: Array, position: Array) -> tuple[MDP, Parameters]:
        """An MDP in float64, and the values of its exact sites by role. Rows have one only if they are tied."""
        mdp, sites = draw_mdp(self.model.space, *self.beliefs(position), key, float)
        return MDP.assemble(mdp.space, normalised(mdp.rows), mdp.reward_model), sites


def draw_mdp(
    space: MDPSpec, transitions: TransitionBelief, rewards: RewardBelief, key: Array, dtype: Any
) -> tuple[MDP, Parameters]:
    """As `ConditionalPosterior.draw`, but its rows are not normalised."""
    rows_key, rewards_key = philox.split(key, dtype)
    drawn, rows = rewards.sample(rewards_key, dtype), transitions.sample(rows_key, dtype)
    return mdp_of(space, rows, drawn.rewards), drawn.sites | ({} if rows.site is None else {"rows": rows.site})


def mdp_of(space: MDPSpec, rows: Rows, rewards: Array | Distribution) -> MDP:
    """Put drawn parts together. Rewards on transitions follow the rows into a layout of their own."""
    mdp = MDP.assemble(space, rows.weights, rewards)
    if rows.support is None:
        return mdp
    rewards = relaid(rewards, rows.support.compress) if mdp.pays_on_transitions else rewards
    return MDP.assemble(replace(space, support=rows.support), rows.weights, rewards)
