"""The log probability of a reward: a mass where the distribution has an atom, and a density elsewhere."""

import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import Distribution, constraints

from ..runtime.arrays import Array
from .means import unwrapped

type Atoms = Literal["none", "zero", "all"]  # which of its values have a probability of their own


def atoms_of(distribution: Distribution) -> Atoms:
    inner: Any = unwrapped(distribution)
    if hasattr(inner, "atoms"):
        return inner.atoms
    if type(inner) is dist.TransformedDistribution:
        if (atoms := atoms_of(inner.base_dist)) == "zero":
            raise ValueError("transform the distribution inside cp.ZeroInflated, not the whole")
        return atoms
    if type(inner) is dist.MixtureSameFamily:
        return atoms_of(inner.component_distribution)
    if type(inner) is dist.MixtureGeneral:
        if len(kinds := set(map(atoms_of, inner.component_distributions))) > 1:
            raise ValueError(
                "this mixture of rewards would add probabilities to densities. For a reward that is often exactly 0, "
                "use cp.ZeroInflated(distribution, gate)"
            )
        return kinds.pop()
    return "all" if type(inner) is dist.Delta or inner.is_discrete else "none"


def log_probability(distribution: Distribution, value: Array) -> Array:
    """`log_prob`, but minus infinity outside the support, and with no Jacobian for a transformed discrete variable."""
    inner: Any = unwrapped(distribution)
    value = jnp.broadcast_to(jnp.asarray(value, float), jnp.broadcast_shapes(jnp.shape(value), distribution.shape()))
    if type(inner) is dist.TransformedDistribution and atoms_of(inner) == "all":
        original = functools.reduce(lambda x, transform: transform.inv(x), reversed(inner.transforms), value)
        whole = jnp.round(original)
        return log_probability(inner.base_dist, jnp.where(jnp.isclose(original, whole, 1e-9, 1e-9), whole, original))
    if type(inner) is dist.MixtureSameFamily and atoms_of(inner) == "all":
        parts = log_probability(inner.component_distribution, value[..., None])
        return jax.nn.logsumexp(parts, -1, b=inner.mixing_distribution.probs)
    if type(inner) is dist.MixtureGeneral and atoms_of(inner) == "all":
        parts = jnp.stack([log_probability(each, value) for each in inner.component_distributions], -1)
        return jax.nn.logsumexp(parts, -1, b=inner.mixing_distribution.probs)
    if constraints.is_dependent(inner.support):
        return distribution.log_prob(value)
    density = distribution.log_prob(value.astype(int) if inner.is_discrete else value)  # some families index by it
    return jnp.where(distribution.support(value), density, -jnp.inf)
