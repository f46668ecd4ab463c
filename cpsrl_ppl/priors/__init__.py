"""Ready priors. Each is a NumPyro function, like one that a user would write."""

from .conjugate import LEARNT_REWARDS, dirichlet, final_rewards, like
from .pooled import pooled
from .regimes import one_of
from .scale_free import scale_free

__all__ = ["LEARNT_REWARDS", "dirichlet", "final_rewards", "like", "one_of", "pooled", "scale_free"]
