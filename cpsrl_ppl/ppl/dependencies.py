"""What depends on what in a prior, read from its program."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx

from .distributions import Plain, Site
from .program import Operation, Variable
from .recorder import SITE
from .tracing import TracedPrior

type Consumer = tuple[str, Any]

ROWS: Consumer = ("transitions", None)

_COPIES = {"reshape", "squeeze", "broadcast_in_dim", "copy", "convert_element_type"}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}


class Term(NamedTuple):
    """An array of the form c * site ** power, entry by entry, where c does not depend on the site."""

    power: float
    bare: bool  # the site's own values, at most reshaped


class Dependencies:
    """The sites of a prior and their consumers.

    `graph` has an edge from each site to everything that reads it: `("site", name)`, `("factor", name)`, `ROWS`, and
    `("rewards", parameter)`. The parameter is None unless the rewards are one of NumPyro's plain families.
    """

    def __init__(self, prior: TracedPrior) -> None:
        self.prior, self.shapes = prior, prior.shapes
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
        self.graph = nx.DiGraph()
        self.graph.add_nodes_from(self._read_by)
        for consumer, variables in self._read_by.items():
            self.graph.add_edges_from((("site", name), consumer) for name in self._sites_behind(variables))

    @property
    def reward_family(self) -> type | None:
        """The class of the reward distribution, if it is one of NumPyro's plain families."""
        return getattr(self.outputs.rewards, "family", None)

    def family(self, site: str) -> type | None:
        """The same for a site."""
        return getattr(self.sites[site], "family", None)

    def readers(self, site: str) -> set[Consumer]:
        return set(self.graph.successors(("site", site)))

    def parents(self, kind: str, name: Any = ...) -> set[str]:
        """The sites that a consumer reads; without a name, that any consumer of the kind does."""
        nodes = [node for node in self.graph if node[0] == kind and name in (..., node[1])]
        return {parent for node in nodes for _, parent in self.graph.predecessors(node)}

    def ancestors(self, kind: str) -> set[str]:
        """The sites that consumers of a kind read, directly or through other sites."""
        return {name for node in self.graph if node[0] == kind for _, name in nx.ancestors(self.graph, node)}

    def term(self, consumer: Consumer, site: str, parameter: str | None = None) -> Term | None:
        """The consumer's array as a power of the site, if it is one. A consuming site also needs the `parameter`."""
        return self._term(self._variable(consumer, parameter), site)

    def reads(self, consumer: Consumer, site: str, parameter: str | None = None) -> bool:
        return site in self._sites_behind(self._variable(consumer, parameter))

    def has_an_entry_for_each_pair(self, site: str) -> bool:
        return math.prod(self.shapes[site]) == math.prod(self.prior.spec.shape)

    def bare_site(self, consumer: Consumer, family: type) -> str | None:
        """The site of this family whose values are the consumer's, unchanged, and are read by nothing else."""
        for name in self.parents(*consumer):
            term = self.term(consumer, name)
            if term and term.bare and self.readers(name) == {consumer} and self.family(name) is family:
                return name
        return None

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
        inner = self._term(inputs[touched[0]], site) if len(touched) == 1 else None
        if inner is None or math.prod(shapes[0]) != math.prod(self.shapes[site]):
            return None
        transposes = primitive.name == "reshape" and params.get("dimensions") is not None
        if primitive.name in _COPIES and not transposes:
            return inner if jnp.issubdtype(params.get("new_dtype", float), jnp.floating) else None
        if primitive.name == "pow" and inputs[1] in self._constants and not self._constants[inputs[1]].ndim:
            exponent = float(self._constants[inputs[1]])
        else:
            by_operation = {"mul": 1, "div": 1 if touched[0] == 0 else -1, "integer_pow": params.get("y", 0)}
            exponent = (_POWERS | by_operation).get(primitive.name, 0)
        return Term(inner.power * exponent, False) if exponent else None
