"""Two lasting changes to NumPyro, made as soon as both it and this package have been imported."""

import gc
from typing import Any


def patch_numpyro() -> None:
    _allow_zero_concentrations()
    _order_fields()


def _allow_zero_concentrations() -> None:
    """A prior rules a transition out by a concentration of zero, and should also run under NumPyro's own tools."""
    from numpyro.distributions import Dirichlet, constraints

    Dirichlet.arg_constraints = {"concentration": constraints.independent(constraints.nonnegative, 1)}


def _order_fields() -> None:
    """Sort a distribution's pytree fields. NumPyro keeps them in a set, whose varying order would miss the cache.

    One that had been flattened in the old order would be rebuilt wrongly. So if any may have been, nothing changes.
    """
    from jax._src.xla_bridge import backends_are_initialized
    from jax.tree_util import PyTreeDef
    from numpyro.distributions import Distribution

    def has_distribution(tree: Any) -> bool:
        node = tree.node_data()
        return bool(node) and (issubclass(node[0], Distribution) or any(map(has_distribution, tree.children())))

    if backends_are_initialized() or any(has_distribution(x) for x in gc.get_objects() if type(x) is PyTreeDef):
        return
    fields = vars(Distribution)["gather_pytree_data_fields"].__func__
    Distribution.gather_pytree_data_fields = classmethod(lambda cls: tuple(sorted(fields(cls))))  # type: ignore
