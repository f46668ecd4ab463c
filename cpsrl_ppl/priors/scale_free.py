"""A prior that needs no scale for its rewards."""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..ppl.tracing import PriorFunction
from ..spec.mdp import MDP
from .conjugate import dirichlet


@dataclass(frozen=True)
class ScaleFree:
    """Called by NumPyro alone, it has standard Normal rewards."""

    in_standard_units: PriorFunction
    is_scale_free: ClassVar[bool] = True

    def __call__(self) -> MDP:
        return self.in_standard_units()


def scale_free(states: int, actions: int, concentration: Any = 1.0, *, support: Any = None, **known: Any) -> ScaleFree:
    """Dirichlet rows, and Normal rewards whose centre, spread and noise are fitted to the experience (empirical Bayes).

    So agents behave alike whether rewards are in cents or in millions. The arguments are those of `dirichlet`.
    """
    if scales := known.keys() & {"rewards", "reward_mean", "reward_scale", "noise"}:
        raise TypeError(f"scale_free fits the rewards itself: to set {min(scales)}, use cp.priors.dirichlet")
    return ScaleFree(dirichlet(states, actions, concentration, support=support, **known))
