"""Concurrent Thompson sampling for MDPs, with priors written in NumPyro."""

import lazy_loader

from .ppl import patches as _patches
from .runtime import imports as _imports

_load, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = _imports.garbage_uncollected()(_load)

_imports.after_import("numpyro", _patches.patch_numpyro)
