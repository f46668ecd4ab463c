"""Drawing the sites that are not exact. `base.py` has the contract for a sampler, and `kernels/` that for its moves."""

from ..inference.model import Model
from .base import Exact, Sampler
from .enumeration import Enumeration
from .smc import SMC
from .strata import Stratified


def sampler_for(model: Model, chains: int = 64, moves: int = 2) -> Sampler:
    """The model's sampler, whose chains move at least `moves` times between draws. The defaults suit a team."""
    if model.latents is None:
        return Exact()
    layout = model.latents.layout
    if not layout.enumerated_sites:
        return SMC(chains, moves)
    if not (layout.continuous or layout.has_gibbs):
        return Enumeration(chains)
    return Stratified(SMC(chains if len(layout.strata) <= 4 else 64, moves))
