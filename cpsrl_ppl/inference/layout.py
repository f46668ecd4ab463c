"""Where each site lies in a position: first the continuous ones, then the enumerated ones, then other discrete ones."""

import functools
import itertools
import math
from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..ppl.distributions import SiteInfo


@dataclass(frozen=True)
class Layout:
    sites: tuple[tuple[str, SiteInfo], ...]  # in the position's order
    enumerated_sites: tuple[str, ...]
    centred: tuple[str, ...] = ()  # continuous sites with a location, and a scale that depends on other such sites
    hyperparameters: tuple[str, ...] = ()  # the continuous sites on which those depend
    spreads: tuple[str, ...] = ()  # the hyperparameters behind their scales

    @classmethod
    def of(cls, sites: dict[str, SiteInfo], enumerated: Collection[str]) -> Self:
        ordered = sorted(sites.items(), key=lambda each: 1 if each[0] in enumerated else 2 if each[1].values else 0)
        return cls(tuple(ordered), tuple(name for name, _ in ordered if name in enumerated))

    @functools.cached_property
    def slices(self) -> dict[str, slice]:
        ends = list(itertools.accumulate((math.prod(site.coordinate_shape) for _, site in self.sites), initial=0))
        return {name: slice(ends[i], ends[i + 1]) for i, (name, _) in enumerate(self.sites)}

    @functools.cached_property
    def labels(self) -> list[str]:
        """The site of each coordinate."""
        return [name for name, place in self.slices.items() for _ in range(place.start, place.stop)]

    def columns_of(self, sites: Collection[str]) -> np.ndarray:
        return np.flatnonzero([name in sites for name in self.labels])

    @property
    def size(self) -> int:
        return len(self.labels)

    @functools.cached_property
    def continuous(self) -> int:
        """How many coordinates are."""
        return sum(math.prod(site.coordinate_shape) for _, site in self.sites if not site.values)

    @functools.cached_property
    def enumerated(self) -> slice:
        return slice(self.continuous, self.continuous + sum(name in self.enumerated_sites for name in self.labels))

    @property
    def gibbs(self) -> slice:
        """The discrete coordinates that are not enumerated."""
        return slice(self.enumerated.stop, self.size)

    @property
    def has_gibbs(self) -> bool:
        return self.enumerated.stop < self.size

    @functools.cached_property
    def bounds(self) -> np.ndarray:
        """`[2, discrete coordinates]`: the least and the greatest value of each, which may be infinite."""
        sites = dict(self.sites)
        return np.array([sites[name].values for name in self.labels[self.continuous :]]).reshape(-1, 2).T

    @functools.cached_property
    def strata(self) -> np.ndarray:
        """Each joint value of the enumerated coordinates, as a row. Without any, there is one empty row."""
        count = self.enumerated.stop - self.enumerated.start
        return np.array(list(itertools.product(*(np.arange(low, high + 1) for low, high in self.bounds.T[:count]))))
