"""The marginal likelihood: the probability of the steps' outcomes under a prior, given their states and actions."""

import math
from typing import Any

import jax
import numpy as np

from ..beliefs import family_of
from ..beliefs.base import Belief, RewardFamily
from ..beliefs.fixed import FixedDistribution
from ..inference.prior import CompiledPrior
from ..ppl.dependencies import Dependencies
from ..runtime.arrays import Array
from ..sampling.base import Evidence, Sampler
from ..spec.experience import Experience
from ..spec.statistics import Statistics


def log_evidence(
    prior: CompiledPrior, experience: Experience, sampler: Sampler, state: Any, rng: np.random.Generator
) -> Evidence:
    """From a sampler that has been fitted to the experience. Rewards count unless they are a known array."""
    model, seen = prior.model, prior.model.trimmed(experience)
    if not experience.visits.any():
        return Evidence(0.0, 0.0)
    value, error = sampler.log_evidence(model, state, rng)
    if model.latents and model.latents.has_factor:  # factors leave the prior unnormalised
        nothing = seen.cleared()
        before = sampler.update(model, sampler.init(model, nothing, rng), nothing, 1, rng).state
        normaliser = sampler.log_evidence(model, before, rng)
        value, error = value - normaliser.value, math.hypot(error, normaliser.error)
    if model.transitions:
        value += _of_belief(model.transitions, seen)
    if prior.traced.domain is not None:
        value += _of_rewards(prior, experience, family_of(Dependencies(prior.traced).reward_family))
    return Evidence(float(value), float(error))


def _of_rewards(prior: CompiledPrior, experience: Experience, family: RewardFamily) -> Array:
    """The part of the rewards' evidence that is the same at every position."""
    belief, raw = prior.model.rewards, experience.raw_rewards
    if isinstance(belief, FixedDistribution):  # which learns nothing, so the experience has not been checked against it
        lacking = [name for name in family.statistics if getattr(experience, name) is None]
        if lacking or (belief.support and (raw is None or raw.next_states is None)):
            raise ValueError("the evidence for this prior needs the single rewards, which this experience did not keep")
        if raw and family.domain and not family.domain.admits(0, 0, raw.used[1]).all():
            return -np.inf
    constant = family.log_constant(raw.used[1] if raw else None)
    seen = Statistics(experience.transition_counts, experience.visits, experience.rewards, experience.log_rewards, raw)
    return constant + (_of_belief(belief, seen) if belief else 0)


@jax.jit
def _of_belief(belief: Belief, statistics: Statistics) -> Array:
    return belief.log_evidence(statistics)
