"""Drawing the sites that are not exact. `base.py` has the contract for a sampler, and `kernels/` that for its moves."""

from ..inference.model import Model
from .base import Exact, Sampler
from .smc import SMC


def sampler_for(model: Model, chains: int = 64, moves: int = 2) -> Sampler:
    """The defaults suit a team, which refits often. Each chain makes at least `moves` moves between its draws."""
    return SMC(chains, moves) if model.latents else Exact()
