"""The mark of a ready prior whose scales are fitted to the experience, by the rule in `beliefs/fitted.py`."""

from dataclasses import dataclass

from ..ppl.tracing import PriorFunction
from ..spec.mdp import MDP


@dataclass(frozen=True)
class Fitted:
    start: PriorFunction  # the prior before any experience, which is all that NumPyro sees
    fits_rows: bool
    fits_rewards: bool
    loudest: float = 0.0  # the largest standard deviation of a pair's rewards, as far as it is known
    is_scale_free: bool = False

    def __call__(self) -> MDP:
        return self.start()


def is_scale_free(prior: PriorFunction) -> bool:
    return isinstance(prior, Fitted) and prior.is_scale_free
