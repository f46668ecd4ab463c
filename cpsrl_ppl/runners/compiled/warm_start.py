"""A simulation that starts from a log, and not from the prior alone."""

from typing import Any, NamedTuple, Self

from ...inference.prior import CompiledPrior
from ...runtime.streams import Stream
from ...sampling import sampler_for
from ...spec.experience import Experience
from ...spec.statistics import Statistics
from ...team.protocols import TeamProtocol


class WarmStart(NamedTuple):
    """The log, and the sampler once it has reached it. That is done once, and every replication goes on from there."""

    statistics: Statistics
    sampler_state: Any

    @classmethod
    def of(cls, prior: CompiledPrior, experience: Experience, protocol: TeamProtocol, seed: int) -> Self:
        prior.require_learnable()
        model, sampler, rng = prior.model, sampler_for(prior.model), Stream.WARM_START.generator(seed)
        seen = model.trimmed(prior.accept(experience, protocol.is_continuing))
        return cls(seen, sampler.update(model, sampler.init(model, seen, rng), seen, 1, rng).state)

    @property
    def steps(self) -> int:
        return int(self.statistics.visits.sum())
