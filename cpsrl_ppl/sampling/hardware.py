"""How a refit is laid out on the hardware: chains in blocks, and blocks on cores."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ..inference.model import Model
from ..runtime.arrays import joined, on_cpu
from ..runtime.limits import cores
from ..runtime.parallel import in_blocks, on_cores
from .trajectory import COHORT

_LIGHT = 2**9  # numbers that a density reads, up to which a call from the host costs more than its work
_LEAST_SHARE = 2  # blocks for which a thread is worth starting


def chains_at_once(model: Model) -> int:
    """The chains in one call of compiled code, so that one compilation serves any number. A GPU takes 256."""
    return COHORT * (8 if not on_cpu() else 2 if _is_light(model) else 1)


def over_chains(model: Model, function: Callable[..., Any], *arrays: Any) -> Any:
    """Apply a compiled function of a block of chains to them all, on as many cores as they can keep busy."""
    width, count = chains_at_once(model), len(jax.tree.leaves(arrays)[0])
    if count <= width:  # as in most calls, which `in_blocks` would slow by a third
        filled = arrays if count == width else jax.tree.map(operator.itemgetter(np.arange(width) % count), arrays)
        return jax.tree.map(lambda array: np.array(array)[:count], function(*filled))
    blocks = -(-count // width)
    if blocks < 2 * _LEAST_SHARE or _is_light(model) or not on_cpu():
        return in_blocks(function, width, *arrays)
    size = width * max(-(-blocks // cores()), _LEAST_SHARE)
    shares = [jax.tree.map(operator.itemgetter(slice(i, i + size)), arrays) for i in range(0, count, size)]
    return joined(on_cores(lambda share: in_blocks(function, width, *share), shares))


def ready_for_calls[T](model: Model, tree: T) -> T:
    """On the device, unless it is so small that passing it into each call of a refit costs less."""
    is_small = on_cpu() and _is_light(model) and all(np.size(leaf) <= _LIGHT for leaf in jax.tree.leaves(tree))
    return tree if is_small else jax.device_put(tree)


def _is_light(model: Model) -> bool:
    cells = model.space.support.mask.size if model.transitions is None else model.space.allowed.size
    return not model.keeps_raw_rewards and 16 * model.dimension + cells <= _LIGHT
