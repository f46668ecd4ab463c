"""Numbering the elements of Gymnasium's discrete spaces."""

import functools
import math
from typing import Any

import numpy as np

from ...runtime.extras import require


class Numbering:
    """Indices for a `Discrete`, `MultiDiscrete`, `MultiBinary` or integer `Box`, or tuples and dicts of those."""

    size: int

    def __init__(self, space: Any, role: str) -> None:
        spaces = require("gymnasium.spaces", extra="gymnasium")
        self.space, self.role = space, role
        self.parts: dict[Any, Numbering] = {}
        sizes: Any
        if isinstance(space, spaces.Tuple | spaces.Dict):
            named = space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces)
            self.parts = {key: Numbering(part, role) for key, part in named}
            low, sizes = 0, [part.size for part in self.parts.values()]
        elif isinstance(space, spaces.Discrete):
            low, sizes = space.start, space.n
        elif isinstance(space, spaces.MultiDiscrete):
            low, sizes = space.start, space.nvec
        elif isinstance(space, spaces.MultiBinary):
            low, sizes = 0, np.full(space.shape, 2)
        elif isinstance(space, spaces.Box) and space.dtype.kind in "biu" and space.is_bounded():
            low, sizes = space.low, space.high.astype(object) - space.low.astype(object) + 1
        else:
            raise ValueError(f"the {role} space must be discrete, not {space}: wrap the environment to discretise it")
        self.low, self.sizes = np.ravel(low).astype(np.int64), [int(size) for size in np.ravel(np.array(sizes, object))]
        self.size = math.prod(self.sizes)

    def indices(self, batch: Any) -> np.ndarray:
        """The indices of a batch as a vector environment gives it. A single element is a batch of one."""
        if self.parts:
            digits = np.array([part.indices(batch[key]) for key, part in self.parts.items()])
        else:
            digits = (np.asarray(batch, np.int64).reshape(-1, len(self.sizes)) - self.low).T
        try:
            return np.ravel_multi_index(tuple(digits), self.sizes)
        except ValueError:
            raise ValueError(f"the {self.role} {batch} lies outside its space, {self.space}") from None

    def flags(self, mask: Any) -> np.ndarray:
        """A flag for each index, from a mask as `space.sample` takes it: flat, or with a part for each dimension."""
        sizes = [np.size(part) for part in mask] if isinstance(mask, tuple | list) else None
        if sizes == self.sizes:
            return functools.reduce(np.logical_and.outer, map(np.asarray, mask)).ravel().astype(bool)
        flags = np.ravel(mask) if not sizes or set(sizes) == {1} else np.zeros(0)
        if len(flags) != self.size or not ((flags == 0) | (flags == 1)).all():
            raise ValueError(f"an action_mask must hold 0 or 1 for each action of {self.space}, not {mask!r}")
        return flags.astype(bool)

    def elements(self, indices: Any) -> Any:
        """The inverse of `indices`: a batch for an array, and a single element for a number."""
        digits = np.unravel_index(indices, self.sizes)
        if not self.parts:
            values = np.stack(digits, -1) + self.low
            return values.reshape(np.shape(indices) + self.space.shape).astype(self.space.dtype)[()]
        values = {key: part.elements(digit) for (key, part), digit in zip(self.parts.items(), digits, strict=True)}
        return values if isinstance(self.space.spaces, dict) else tuple(values.values())
