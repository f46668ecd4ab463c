"""The mark of a ready prior whose scales are fitted to the experience, by the rule in `beliefs/fitted.py`."""

import warnings
from dataclasses import dataclass

from ..ppl.tracing import PriorFunction, being_traced
from ..spec.mdp import MDP


@dataclass(frozen=True)
class Fitted:
    start: PriorFunction  # the prior before any experience, which is all that NumPyro sees
    fits_rows: bool
    fits_rewards: bool
    loudest: float = 0.0  # the largest standard deviation of a pair's rewards, as far as it is known
    is_scale_free: bool = False

    def __call__(self) -> MDP:
        if (outer := being_traced.get()) is not None and outer is not self:
            name = "scale_free" if self.is_scale_free else "like"
            remedy = "state the scales in cp.priors.dirichlet" if self.is_scale_free else "say so with fitted=False"
            warnings.warn(
                f"called inside another prior, {name} keeps its starting scales and fits none to the experience. "
                f"Pass it as the prior itself, or {remedy}",
                stacklevel=2,
            )
        return self.start()


def is_scale_free(prior: PriorFunction) -> bool:
    return isinstance(prior, Fitted) and prior.is_scale_free
