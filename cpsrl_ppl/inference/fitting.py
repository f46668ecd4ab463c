"""Giving a ready prior the beliefs that fit its scales to the experience."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from ..beliefs.dirichlet import DirichletTransitions
from ..beliefs.fitted import FittedRewards, FittedTransitions
from ..ppl.tracing import PriorFunction
from ..priors.fitted import Fitted
from .model import Model


def with_fitted_scales(model: Model, function: PriorFunction) -> Model:
    if not isinstance(function, Fitted):
        return model
    if model.latents:
        if function.is_scale_free:
            raise ValueError("cp.priors.scale_free is always exact: leave out inference='nuts'")
        warnings.warn("under inference='nuts', like keeps its starting scales, as with fitted=False", stacklevel=2)
        return model
    rows: Any = model.transitions
    if function.fits_rows and isinstance(rows, DirichletTransitions):
        model = replace(model, transitions=FittedTransitions(rows.concentration, slots=rows.slots))
    if function.fits_rewards:
        told: Any = {"loudest": np.float64(function.loudest), "is_scale_free": function.is_scale_free}
        model = replace(model, rewards=FittedRewards(**vars(model.rewards), **told))
    return model
