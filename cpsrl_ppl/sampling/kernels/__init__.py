"""Markov kernels: moves that leave the tempered density as it is. The sampler applies these, in order."""

from .base import Kernel
from .jump import DifferenceJump
from .nuts import NUTS

KERNELS: tuple[Kernel, ...] = (
    DifferenceJump(),
    NUTS(),
)
