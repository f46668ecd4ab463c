"""A traced function, split into its operations and its constants.

The operations are the static part of a pytree, and the constants are its leaves. So under `jax.jit`, two programs
that differ only in their constants share compiled code, each with its own data, and any other two share nothing.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, Jaxpr, Literal, Primitive

from ..runtime.arrays import Array, aligned_copy, is_traced, pytree, static

type Variable = int
type Rules = dict[Primitive, Callable[..., Any]]


class Operation(NamedTuple):
    primitive: Primitive
    params: dict[str, Any]
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    shapes: tuple[tuple[int, ...], ...]  # of the outputs


@dataclass(frozen=True, eq=False)
class Code:
    """A program without its constants. Two are equal if they do the same operations in the same order."""

    arguments: tuple[Variable, ...]
    arrays: tuple[Variable, ...]  # the variable that each array constant fills
    scalars: tuple[tuple[Variable, ...], ...]  # likewise for each entry of each vector of scalar constants
    operations: tuple[Operation, ...]
    results: tuple[Variable, ...]
    structure: Any  # the pytree that the results form

    @functools.cached_property
    def digest(self) -> bytes:
        """A hash of all but `structure`. It is the same in every process, unless the code calls back into Python."""
        operations = [(_describe(op.primitive, op.params), op.inputs, op.outputs) for op in self.operations]
        text = repr((self.arguments, self.arrays, self.scalars, operations, self.results))
        return hashlib.sha256(text.encode()).digest()

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Code) and (self.digest, self.structure) == (other.digest, other.structure)


@pytree
class Program:
    arrays: tuple[Array, ...]
    scalars: tuple[Array, ...]  # a vector for each dtype, since each leaf takes time to pass into compiled code
    code: Code = static()

    @classmethod
    def of(cls, function: Callable[..., Any], *examples: Any) -> Self:
        """Trace a function of arrays. Tracers of an enclosing trace that it uses become constants too."""
        returned: list[Any] = []

        def traced_results(*arguments: Array) -> list[Array]:
            returned.extend(jax.tree.flatten(function(*arguments)))
            return [leaf for leaf in returned[0] if is_traced(leaf)]

        closed = jax.make_jaxpr(traced_results)(*examples)
        numbers: dict[Any, Variable] = {}
        constants: dict[Variable, Array] = {}

        def number(name: Any) -> Variable:
            return numbers.setdefault(name, len(numbers))

        def constant(value: Array) -> Variable:
            variable = number(object())
            constants[variable] = _copy(value)
            return variable

        def read(atom: Any) -> Variable:
            aval = atom.aval
            return constant(np.asarray(atom.val, aval.dtype)) if isinstance(atom, Literal) else number(atom)

        for variable, value in zip(closed.jaxpr.constvars, closed.consts, strict=True):
            constants[number(variable)] = _copy(value)
        arguments = tuple(map(number, closed.jaxpr.invars[len(closed.jaxpr.invars) - len(jax.tree.leaves(examples)) :]))
        operations = [
            Operation(
                each.primitive,
                each.params,
                tuple(map(read, each.invars)),
                tuple(map(number, each.outvars)),
                tuple(getattr(output.aval, "shape", ()) for output in each.outvars),
            )
            for each in closed.jaxpr.eqns
        ]
        (leaves, structure), outputs = returned, iter(closed.jaxpr.outvars)
        results = [read(next(outputs)) if is_traced(leaf) else constant(leaf) for leaf in leaves]
        return cls._assemble(arguments, constants, operations, jax.tree.unflatten(structure, results))

    @classmethod
    def _assemble(cls, arguments: Any, constants: dict[Variable, Array], operations: Any, results: Any) -> Self:
        """Keep only the operations and constants that the results need."""
        leaves, structure = jax.tree.flatten(results)
        needed, kept = set(leaves), []
        for operation in reversed(operations):
            if needed.intersection(operation.outputs):
                needed.update(operation.inputs)
                kept.append(operation)
        arrays: list[Variable] = []
        by_dtype: dict[str, list[Variable]] = {}
        for variable in sorted(needed & constants.keys()):
            is_scalar = isinstance(value := constants[variable], np.ndarray | np.generic) and not value.ndim
            (by_dtype.setdefault(value.dtype.name, []) if is_scalar else arrays).append(variable)
        scalars = tuple(map(tuple, by_dtype.values()))
        code = Code(arguments, tuple(arrays), scalars, tuple(reversed(kept)), tuple(leaves), structure)
        vectors = tuple(np.array([constants[variable] for variable in group]) for group in scalars)
        return cls(tuple(constants[variable] for variable in arrays), vectors, code)

    @property
    def constants(self) -> dict[Variable, Array]:
        values = dict(zip(self.code.arrays, self.arrays, strict=True))
        for variables, vector in zip(self.code.scalars, self.scalars, strict=True):
            values |= zip(variables, vector, strict=True)
        return values

    @property
    def results(self) -> Any:
        """What it returns, with a variable in place of each array."""
        return jax.tree.unflatten(self.code.structure, self.code.results)

    def returning(self, results: Any) -> Self:
        """The part of this program that computes these variables, which may form any pytree."""
        return self._assemble(self.code.arguments, self.constants, self.code.operations, results)

    @property
    def digest(self) -> str:
        """A hash of its code and its constants together."""
        return hashlib.sha256(repr((self.code.digest, *_describe_value(jax.tree.leaves(self)))).encode()).hexdigest()

    def __call__(self, *arguments: Array, rules: Rules | None = None) -> Any:
        """Run it. A function in `rules` is called in place of its primitive."""
        # Views, so that JAX's cache of conversions never holds our own array objects.
        values = {name: x[...] if type(x) is np.ndarray else x for name, x in self.constants.items()}
        values |= zip(self.code.arguments, jax.tree.leaves(arguments), strict=True)
        for primitive, params, inputs, outputs, _ in self.code.operations:
            run = (rules or {}).get(primitive, primitive.bind)
            made = run(*(values[variable] for variable in inputs), **primitive.get_bind_params(params))
            values |= zip(outputs, made if primitive.multiple_results else [made], strict=True)
        return jax.tree.unflatten(self.code.structure, [values[variable] for variable in self.code.results])


def _copy(value: Array) -> Array:
    if is_traced(value) or jax.dtypes.issubdtype(getattr(value, "dtype", float), jax.dtypes.prng_key):
        return value
    return aligned_copy(np.asarray(value))


def _describe(primitive: Primitive, params: dict[str, Any]) -> list[Any]:
    """All that decides an operation's result, as text."""
    if primitive.name.startswith(("custom_jvp", "custom_vjp")):  # their other parameters are rules for derivatives
        params = {"call_jaxpr": params["call_jaxpr"]}
    return [primitive.name, *((name, list(_describe_value(params[name]))) for name in sorted(params))]


def _describe_value(value: Any) -> Iterator[Any]:
    if isinstance(value, ClosedJaxpr | Jaxpr):
        yield from _describe_jaxpr(value)
    elif isinstance(value, tuple | list):
        yield from (list(_describe_value(each)) for each in value)
    elif isinstance(value, np.ndarray | jax.Array):
        is_key = jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(value) if is_key else value)
        yield str(value.dtype), array.shape, hashlib.sha256(array.tobytes()).hexdigest()
    else:
        yield repr(value), id(value) if callable(value) else None


def _describe_jaxpr(nested: Any) -> Iterator[Any]:
    """The body of a loop, a branch or a jitted function. Constants inside it count as part of the code."""
    jaxpr, numbers = getattr(nested, "jaxpr", nested), dict[Any, int]()

    def atoms(*row: Any) -> list[Any]:
        return [
            (*_describe_value(np.asarray(x.val)), str(x.aval))
            if isinstance(x, Literal)
            else (numbers.setdefault(x, len(numbers)), str(x.aval))
            for x in row
        ]

    yield from _describe_value(
        [x if isinstance(x, jax.Array) else np.asarray(x) for x in getattr(nested, "consts", ())]
    )
    yield atoms(*jaxpr.constvars, *jaxpr.invars)
    for each in jaxpr.eqns:
        yield _describe(each.primitive, each.params), atoms(*each.invars), atoms(*each.outvars)
    yield atoms(*jaxpr.outvars)
