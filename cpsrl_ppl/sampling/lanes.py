"""`vmap`, with the chains along the last axis of the arrays that it makes on the way.

JAX puts them first. The last axes of an MDP are short, so a CPU's vector instructions would mostly stand idle.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..runtime.arrays import Array

_ELEMENTWISE = {"add", "sub", "mul", "div", "max", "min", "select_n", "and", "or", "eq", "ne", "lt", "le", "gt", "ge"}
_FEW_FACTORS = 16


def across_lanes(function: Callable[[Array], Any], rows: Array) -> Any:
    """The same as `jax.vmap(function)(rows)`, for a function that gives scalars."""
    closed, shapes = jax.make_jaxpr(function, return_shape=True)(jax.ShapeDtypeStruct(rows.shape[1:], rows.dtype))
    results = [jnp.broadcast_to(value, len(rows)) for value in _run(closed, [jnp.moveaxis(rows, 0, -1)])]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _run(closed: Any, arguments: Sequence[Array]) -> list[Array]:
    """A value that differs between the chains has one axis more than its variable."""
    jaxpr = closed.jaxpr
    values = dict(zip(jaxpr.constvars, closed.consts, strict=True))
    values |= zip(jaxpr.invars[len(jaxpr.invars) - len(arguments) :], arguments, strict=True)

    def read(atoms: Sequence[Any]) -> list[Array]:
        return [np.asarray(atom.val, atom.aval.dtype) if hasattr(atom, "val") else values[atom] for atom in atoms]

    for operation in jaxpr.eqns:
        inputs, primitive = read(operation.invars), operation.primitive
        axes = [-1 if jnp.ndim(x) > atom.aval.ndim else None for x, atom in zip(inputs, operation.invars, strict=True)]
        if primitive.name == "jit":
            made = _run(operation.params["jaxpr"], inputs)
        elif any(axes) and (result := _by_own_rule(operation, inputs, axes)) is not None:
            made = [result]
        else:
            run = functools.partial(primitive.bind, **primitive.get_bind_params(operation.params))
            made = (jax.vmap(run, axes, -1) if any(axes) else run)(*inputs)
            made = made if primitive.multiple_results else [made]
        values |= zip(operation.outvars, made, strict=True)
    return read(jaxpr.outvars)


def _by_own_rule(operation: Any, inputs: list[Array], axes: list[int | None]) -> Array | None:
    """The result of a common operation in which `vmap` would move the chains to the front, or else None."""
    name, params, first = operation.primitive.name, operation.params, inputs[0]

    def shape() -> tuple[int, ...]:
        return *operation.outvars[0].aval.shape, inputs[axes.index(-1)].shape[-1]

    if name in _ELEMENTWISE:
        alike = (x if axis else jnp.expand_dims(x, -1) for x, axis in zip(inputs, axes, strict=True))
        return operation.primitive.bind(*(jnp.broadcast_to(x, shape()) for x in alike), **params)
    if name == "broadcast_in_dim":
        return lax.broadcast_in_dim(first, shape(), (*params["broadcast_dimensions"], len(shape()) - 1))
    if name == "squeeze" or (name == "reshape" and params["dimensions"] is None):
        return first.reshape(shape())
    if name == "transpose":
        return lax.transpose(first, (*params["permutation"], first.ndim - 1))
    # As in the rows of a factored MDP. JAX's own derivative of a product pads and copies it many times.
    if name == "reduce_prod" and len(params["axes"]) == 1 and 0 < first.shape[params["axes"][0]] <= _FEW_FACTORS:
        return _product(first, params["axes"][0])
    return None


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def _product(factors: Array, axis: int) -> Array:
    return functools.reduce(jnp.multiply, jnp.unstack(factors, axis=axis))


@_product.defjvp
def _product_and_slope(axis: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (factors,), (changes,) = primals, tangents
    place, each = lax.broadcasted_iota(int, factors.shape, axis), jnp.split(factors, factors.shape[axis], axis)
    others = functools.reduce(jnp.multiply, (jnp.where(place == i, 1, factor) for i, factor in enumerate(each)))
    return _product(factors, axis), (others * changes).sum(axis)
