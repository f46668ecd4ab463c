"""A prior as a function of one flat vector: the coordinates of the sites that NUTS samples."""

import functools
import hashlib
import math
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from ..core.rewards import unwrapped
from ..core.runtime import Array, namespace
from . import coordinates
from .beliefs import (
    BernoulliRewards,
    DirichletRows,
    GivenRewards,
    GivenRows,
    NormalRewards,
    RewardBelief,
    RowBelief,
)
from .dependencies import Dependencies
from .tracing import PriorFunction, Trace, trace


class Point(NamedTuple):
    log_prior: Array
    log_factor: Array
    rows: RowBelief
    rewards: RewardBelief
    values: dict[str, Array]  # of the sites that NUTS samples


class Latents:
    """Two that compute the same thing are equal, so a prior that is built again is not compiled again."""

    def __init__(self, prior: PriorFunction, graph: Dependencies, roles: dict[str, str]) -> None:
        self._prior, self._roles = prior, roles
        sampled = {name: d for name, d in graph.example.distributions.items() if name not in roles.values()}
        self._shapes = {name: coordinates.shape_of(d) for name, d in sampled.items()}
        self.labels = [name for name, shape in self._shapes.items() for _ in range(math.prod(shape))]
        self.size = len(self.labels)
        self.has_factor = bool(graph.example.factors)
        self.at = jax.jit(self._at)

    @functools.cached_property
    def _digest(self) -> bytes:
        """Of the program, the classes that it returns, and its constants, which the program's text may leave out."""
        program, result = jax.make_jaxpr(self._at, return_shape=True)(jax.ShapeDtypeStruct((self.size,), float))
        text = self.at.lower(jax.ShapeDtypeStruct((self.size,), float)).as_text()
        digest = hashlib.sha256(f"{text}{jax.tree.structure(result)}".encode())
        for constant in program.consts:
            digest.update(np.asarray(constant).tobytes())
        return digest.digest()

    def __hash__(self) -> int:
        return hash(self._digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Latents) and self._digest == other._digest

    def _at(self, position: Array) -> Point:
        ends = np.cumsum([math.prod(shape) for shape in self._shapes.values()])
        pieces = dict(zip(self._shapes, jnp.split(position, ends[:-1]), strict=True))
        densities = []

        def choose(name: str, distribution: Distribution) -> Array:
            if name not in pieces:
                return stand_in(position, distribution)
            value, density = coordinates.constrain(distribution, pieces[name].reshape(self._shapes[name]))
            densities.append(density)
            return value

        run = trace(self._prior, choose)
        values = {name: run.values[name] for name in pieces}
        return Point(sum(densities), sum(run.factors.values(), 0.0), *beliefs_of(run, self._roles), values)

    def draw(self, key: Array) -> Array:
        """A position drawn from the prior, leaving its factors aside."""
        pieces: list[Array] = []

        def choose(name: str, distribution: Distribution) -> Array:
            if name not in self._shapes:
                return stand_in(key, distribution)
            pieces.append(coordinates.draw(distribution, jax.random.fold_in(key, len(pieces))))
            return coordinates.constrain(distribution, pieces[-1])[0]

        trace(self._prior, choose)
        return jnp.concatenate([piece.ravel() for piece in pieces])


def stand_in(traced: Array, distribution: Distribution) -> Array:
    """Ones for a site that is integrated out. They are traced, so that `MDP` does not check them."""
    one, _ = jax.lax.optimization_barrier((1.0, traced))
    return jnp.broadcast_to(one, distribution.shape()).astype(float)


def beliefs_of(run: Trace, roles: dict[str, str]) -> tuple[RowBelief, RewardBelief]:
    """The beliefs in a trace whose exact sites all hold ones."""
    mdp = run.mdp

    def spread_out(value: Array, shape: tuple[int, ...], target: tuple[int, ...]) -> Array:
        xp = namespace(value)
        return xp.broadcast_to(xp.asarray(value, float), shape).reshape(target)

    def parameter(role: str, name: str) -> Array:
        site = run.distributions[roles[role]]
        target = mdp.support.shape if role == "rows" else mdp.space.shape
        return spread_out(getattr(unwrapped(site), name), site.shape(), target)

    rows = DirichletRows(parameter("rows", "concentration")) if "rows" in roles else GivenRows(mdp.rows)
    if "mean" not in roles:
        return rows, GivenRewards(mdp.payoffs)
    if not hasattr(mdp.payoffs, "scale"):
        return rows, BernoulliRewards(parameter("mean", "concentration1"), parameter("mean", "concentration0"))
    noise = spread_out(mdp.payoffs.scale, mdp.space.shape, mdp.space.shape)
    rewards = NormalRewards(parameter("mean", "loc"), parameter("mean", "scale") ** -2, noise)
    for role in roles.keys() & {"precision", "variance"}:
        rewards = replace(rewards, shape=parameter(role, "concentration"), rate=parameter(role, "rate"))
    return rows, rewards
