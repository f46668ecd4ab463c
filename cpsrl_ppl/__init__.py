"""Concurrent Thompson sampling for MDPs, with priors written in NumPyro."""

import lazy_loader

from .ppl import patches as _patches
from .runtime.imports import after_import as _after_import

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

_after_import("numpyro", _patches.patch_numpyro)
