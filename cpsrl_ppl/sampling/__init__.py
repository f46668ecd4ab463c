"""Drawing the sites that are not exact. `base.py` has the contract for a sampler, and `kernels/` that for its moves."""

from ..inference.model import Model
from .base import Exact, Sampler
from .smc import SMC


def sampler_for(model: Model, chains: int = 64, moves: int = 2) -> Sampler:
    """The model's sampler, whose chains move at least `moves` times between draws. The defaults suit a team."""
    return SMC(chains, moves) if model.latents else Exact()
