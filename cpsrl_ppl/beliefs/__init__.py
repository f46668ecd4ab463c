"""Beliefs about transitions and about rewards. `base.py` has the contracts, and each family of rewards has a file."""

from .base import RewardFamily
from .bernoulli import Bernoulli
from .exponential import Exponential
from .gamma import Gamma
from .general import GENERAL
from .log_normal import LogNormal
from .normal import Normal
from .poisson import Poisson

FAMILIES: tuple[RewardFamily, ...] = (
    Normal(),
    Bernoulli(),
    Exponential(),
    Poisson(),
    LogNormal(),
    Gamma(),
)


def family_of(distribution: type | None) -> RewardFamily:
    """The family that learns rewards with this class of NumPyro distribution."""
    return next((family for family in FAMILIES if distribution in family.distributions), GENERAL)
