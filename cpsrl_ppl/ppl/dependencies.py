"""What depends on what in a prior, read from its program."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from .distributions import Plain, Site
from .program import Operation, Variable
from .recorder import SITE
from .tracing import TracedPrior, replay

type Consumer = tuple[str, Any]

ROWS: Consumer = ("transitions", None)

_COPIES = {"reshape", "squeeze", "broadcast_in_dim", "copy", "convert_element_type"}
_MOVES = _COPIES | {"gather", "slice", "dynamic_slice", "transpose", "rev", "concatenate", "stack", "tile", "select_n"}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}


class Term(NamedTuple):
    """An array of the form c * site ** power, entry by entry, where c does not depend on the site."""

    power: float
    bare: bool  # the site's own values, at most copied
    in_order: bool = True  # each of the site's entries comes once, in its own order


class Dependencies:
    """The sites of a prior and their consumers.

    A consumer is anything that reads a site: `("site", name)`, `("factor", name)`, `ROWS`, and
    `("rewards", parameter)`. The parameter is None unless the rewards are one of NumPyro's plain families.
    Without `ties`, a site counts as reaching the MDP only if it gives each pair an entry of its own, in order.
    """

    def __init__(self, prior: TracedPrior, ties: bool = False) -> None:
        self.prior, self.shapes, self.ties = prior, prior.shapes, ties
        program = prior.program
        self.outputs, self._constants = program.results, program.constants
        self.sites: dict[str, Site] = {}  # with variables in place of their arrays
        self._made_by: dict[Variable, Operation] = {}
        self._sources: dict[Variable, set[str]] = {}  # the sites that each variable is computed from
        for operation in program.code.operations:
            if operation.primitive is SITE:
                name = operation.params["name"]
                self.sites[name] = jax.tree.unflatten(operation.params["structure"].tree, operation.inputs[1:])
                sources = {name}
            else:
                sources = self._sites_behind(operation.inputs)
            self._made_by |= dict.fromkeys(operation.outputs, operation)
            self._sources |= dict.fromkeys(operation.outputs, sources)

        rewards = self.outputs.rewards
        by_parameter = rewards.parameters if isinstance(rewards, Plain) else {None: rewards}
        self._read_by: dict[Consumer, Any] = {
            ROWS: self.outputs.rows,
            **{("rewards", name): variables for name, variables in by_parameter.items()},
            **{("factor", name): variable for name, variable in self.outputs.factors.items()},
            **{("site", name): site for name, site in self.sites.items()},
        }
        self._parents = {consumer: self._sites_behind(variables) for consumer, variables in self._read_by.items()}

    @property
    def reward_family(self) -> type | None:
        """The class of the reward distribution, if it is one of NumPyro's plain families."""
        return getattr(self.outputs.rewards, "family", None)

    def family(self, site: str) -> type | None:
        """The same for a site."""
        return getattr(self.sites[site], "family", None)

    def readers(self, site: str) -> set[Consumer]:
        return {consumer for consumer, parents in self._parents.items() if site in parents}

    def parents(self, kind: str, name: Any = ...) -> set[str]:
        """The sites that a consumer reads; without a name, that any consumer of the kind does."""
        nodes = [node for node in self._parents if node[0] == kind and name in (..., node[1])]
        return {parent for node in nodes for parent in self._parents[node]}

    def ancestors(self, kind: str) -> set[str]:
        """The sites that consumers of a kind read, directly or through other sites."""
        found = self.parents(kind)
        for name in reversed(self.sites):  # a site comes after those that it reads
            if name in found:
                found |= self._parents["site", name]
        return found

    def term(self, consumer: Consumer, site: str, parameter: str | None = None) -> Term | None:
        """The consumer's array as a power of the site, if it is one. A consuming site also needs the `parameter`."""
        term = self._term(self._variable(consumer, parameter), site)
        return term if term and (term.in_order or self.ties) else None

    def reads(self, consumer: Consumer, site: str, parameter: str | None = None) -> bool:
        return site in self._sites_behind(self._variable(consumer, parameter))

    def is_tied(self, consumer: Consumer, site: str) -> bool:
        """Whether the MDP's table takes the site's entries in any other way than one each, in order."""
        term = self.term(consumer, site)
        return not (term and term.in_order and math.prod(self.shapes[site]) == math.prod(self._table(consumer)))

    def entries(self, consumer: Consumer, site: str) -> np.ndarray | None:
        """For each entry of the MDP's table, the flat index of the site's entry behind it, if each has one."""
        term, variable = self.term(consumer, site), self._read_by[consumer]
        if term is None or (self.is_tied(consumer, site) and not self.ties):
            return None
        index = np.arange(math.prod(self.shapes[site]))
        if term.in_order:
            return np.broadcast_to(index.reshape(self._shape(variable)), self._table(consumer))

        def given(values: np.ndarray) -> np.ndarray:
            def choose(name: str, _: Site) -> np.ndarray:
                info = self.prior.sites[name]
                return values.reshape(info.shape) if name == site else np.ones(info.shape, info.dtype)

            return np.asarray(replay(self.prior.program.returning(variable), choose))

        # Number the site's entries from 2, and see where each lands. What does not come from the site reads as -1.
        with np.errstate(all="ignore"):
            found = np.round((given(index + 2.0) / given(np.ones(len(index)))) ** (1 / term.power)) - 2
        return np.broadcast_to(found.astype(np.int64), self._table(consumer)) if (found >= 0).all() else None

    def differs_by_group(self, consumer: Consumer) -> bool:
        """Whether a parameter of the rewards, or of a site with an entry for each pair, has an axis of groups."""
        kind, name = consumer
        shape = self.shapes[name] if kind == "site" else self.prior.rewards_shape
        own = [self._shape(variable) for variable in jax.tree.leaves(self._read_by[consumer])]
        is_by_group = shape in (self.prior.rows_shape, self.prior.rewards_shape)
        return not is_by_group or any(len(each) == len(shape) and each[0] > 1 for each in own)

    def bare_site(self, consumer: Consumer, family: type) -> str | None:
        """The site of this family whose values are the consumer's, unchanged, and are read by nothing else."""
        for name in self.parents(*consumer):
            term = self.term(consumer, name)
            if term and term.bare and self.readers(name) == {consumer} and self.family(name) is family:
                return None if self.is_tied(consumer, name) and self.entries(consumer, name) is None else name
        return None

    def _table(self, consumer: Consumer) -> tuple[int, ...]:
        return self.prior.rows_shape if consumer == ROWS else self.prior.rewards_shape

    def _shape(self, variable: Variable) -> tuple[int, ...]:
        if variable in self._constants:
            return np.shape(self._constants[variable])
        operation = self._made_by[variable]
        return operation.shapes[operation.outputs.index(variable)]

    def _variable(self, consumer: Consumer, parameter: str | None) -> Variable:
        read = self._read_by[consumer]
        return read if parameter is None else read.parameters[parameter]

    def _sites_behind(self, variables: Any) -> set[str]:
        return set().union(*(self._sources.get(variable, ()) for variable in jax.tree.leaves(variables)))

    def _term(self, variable: Variable, site: str) -> Term | None:
        if site not in self._sites_behind(variable):
            return None
        primitive, params, inputs, _, shapes = self._made_by[variable]
        if primitive is SITE:
            return Term(1, True)
        touched = [i for i, each in enumerate(inputs) if site in self._sites_behind(each)]
        terms = [self._term(inputs[i], site) for i in touched]
        if (inner := terms[0]) is None or any(term is None or term[:2] != inner[:2] for term in terms):
            return None
        in_order = inner.in_order and math.prod(shapes[0]) == math.prod(self.shapes[site])
        if _only_moves(primitive.name, params, touched):
            is_fixed = all(i in touched or not self._sites_behind(each) for i, each in enumerate(inputs))
            transposes = primitive.name == "reshape" and params.get("dimensions") is not None
            in_order &= primitive.name in _COPIES and not transposes
            return inner._replace(in_order=in_order) if is_fixed else None
        if len(touched) > 1:
            return None
        if primitive.name == "pow" and inputs[1] in self._constants and not self._constants[inputs[1]].ndim:
            exponent = float(self._constants[inputs[1]])
        else:
            by_operation = {"mul": 1, "div": 1 if touched[0] == 0 else -1, "integer_pow": params.get("y", 0)}
            exponent = (_POWERS | by_operation).get(primitive.name, 0)
        return Term(inner.power * exponent, False, in_order) if exponent else None


def _only_moves(name: str, params: dict[str, Any], touched: list[int]) -> bool:
    """Whether an operation only copies the entries of its `touched` inputs from place to place."""
    if name not in ("jit", "pjit"):
        return name in _MOVES and jnp.issubdtype(params.get("new_dtype", float), jnp.floating)
    jaxpr = getattr(params["jaxpr"], "jaxpr", params["jaxpr"])  # the body of a function such as `jnp.take`
    reached = {id(jaxpr.invars[i]) for i in touched}
    for each in jaxpr.eqns:
        if inputs := [i for i, variable in enumerate(each.invars) if id(variable) in reached]:
            if not _only_moves(each.primitive.name, each.params, inputs):
                return False
            reached.update(map(id, each.outvars))
    return True
