"""Ready priors. Each is a plain NumPyro function, like one that a user would write."""

from .adaptive import AdaptivePrior
from .conjugate import LEARNT_REWARDS, dirichlet, final_rewards, like
from .from_log import LogPrior
from .pooled import pooled
from .regimes import one_of

__all__ = ["LEARNT_REWARDS", "AdaptivePrior", "LogPrior", "dirichlet", "final_rewards", "like", "one_of", "pooled"]
