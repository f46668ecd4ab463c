"""A prior that needs no scale for its rewards."""

from typing import Any

from ..ppl.tracing import PriorFunction
from .conjugate import dirichlet, even_rows
from .fitted import Fitted


def scale_free(
    states: int, actions: int, concentration: Any = None, *, support: Any = None, **known: Any
) -> PriorFunction:
    """The prior of `like`, for when not even the range of the rewards is known: that is fitted to the experience too.

    So agents behave alike whether rewards are in cents or in millions. The arguments are those of `dirichlet`, and
    the concentration is fitted unless it is given. Called by NumPyro alone, it has rewards of about 0 ± 1.
    """
    if scales := known.keys() & {"rewards", "reward_mean", "reward_scale", "noise"}:
        raise TypeError(f"scale_free fits the rewards itself: to set {min(scales)}, use cp.priors.dirichlet")
    weights = even_rows(states, actions, support, known.get("action_names")) if concentration is None else concentration
    start = dirichlet(states, actions, weights, "normal-gamma", support=support, **known)
    return Fitted(start, fits_rows=concentration is None, fits_rewards=True, is_scale_free=True)
