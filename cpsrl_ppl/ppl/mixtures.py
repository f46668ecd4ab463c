"""A mixture site as a discrete site, which picks the component, and a site given that.

The component can then be enumerated, so that none is ever lost, and a conjugate component stays exact.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from ..runtime.arrays import Array
from ..spec.means import unwrapped
from .distributions import plain_parameters

CANDIDATE = "_candidate"  # in the names of hidden sites, which follow their prior while they are not chosen

type Sample = Callable[..., Array]  # of a name, a distribution and, for a hidden site, the name that it is part of


def split_mixture(name: str, distribution: Distribution, sample: Sample) -> Array:
    """The mixture's value."""
    mixture: Any = unwrapped(distribution)
    shape, event = distribution.shape(), mixture.event_shape
    batch = shape[: len(shape) - len(event)]
    chosen = sample(f"{name}_component", mixture.mixing_distribution.expand(batch))

    def pick(table: Array) -> Array:
        """From a table whose axis of components follows the batch's."""
        index = chosen.reshape(batch + (1,) * (table.ndim - len(batch)))
        return jnp.take_along_axis(table, index, len(batch), mode="clip").squeeze(len(batch))

    if type(mixture) is dist.MixtureSameFamily:
        together = mixture.component_distribution.expand((*batch, mixture.mixture_size))
        if parameters := _spread_parameters(together):
            return sample(name, type(unwrapped(together))(**{key: pick(x) for key, x in parameters.items()}))
        return pick(sample(f"{name}{CANDIDATE}s", together, name))

    components = [each.expand(batch) for each in mixture.component_distributions]
    families, tables = {type(unwrapped(each)) for each in components}, list(map(_spread_parameters, components))
    if len(families) == 1 and all(tables):
        stacked = jax.tree.map(lambda *each: pick(jnp.stack(each, len(batch))), *tables)
        return sample(name, families.pop()(**stacked))
    # Components of different kinds each get a site, which follows its prior while another is chosen.
    candidates = [sample(f"{name}{CANDIDATE}_{k}", each, name) for k, each in enumerate(components)]
    return pick(jnp.stack(candidates, len(batch)))


def _spread_parameters(distribution: Distribution) -> dict[str, Array] | None:
    """A plain family's parameters, each with an entry for every entry of the distribution."""
    inner: Any = unwrapped(distribution)
    is_multivariate = type(inner) is dist.MultivariateNormal
    parameters = {"loc": inner.loc, "scale_tril": inner.scale_tril} if is_multivariate else plain_parameters(inner)
    if not parameters or type(inner) is dist.Delta:
        return None
    batch = distribution.shape()[: len(distribution.shape()) - inner.event_dim]

    def spread(name: str, value: Array) -> Array:
        rank = inner.arg_constraints[name].event_dim
        return jnp.broadcast_to(value, batch + jnp.shape(value)[jnp.ndim(value) - rank :])

    return {name: spread(name, value) for name, value in parameters.items()}
