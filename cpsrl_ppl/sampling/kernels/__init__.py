"""Markov kernels: moves that leave the tempered density as it is. The sampler applies these, in order."""

from .base import Kernel
from .gibbs import Gibbs
from .jump import DifferenceJump
from .mode_jump import ModeJump
from .mode_shift import ModeShift
from .nuts import NUTS
from .rescale import Rescale

KERNELS: tuple[Kernel, ...] = (
    ModeJump(),
    ModeShift(),
    DifferenceJump(),
    Gibbs(),
    Rescale(),
    NUTS(),
)
