"""What depends on what in a prior, read from the graph of its traced computation."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import networkx as nx
import numpyro.distributions as dist
from jax.extend.core import Literal
from numpyro.distributions import Distribution

from ..core.rewards import unwrapped
from ..core.runtime import Array
from .tracing import PriorFunction, Trace, trace

_COPIES = {"reshape", "squeeze", "broadcast_in_dim", "copy", "convert_element_type"}
_POWERS = {"sqrt": 0.5, "rsqrt": -0.5, "square": 2}

DISCRETE = """site {name!r} is discrete, and NUTS needs continuous sites. Sum it out with a mixture. In place of
    regime = numpyro.sample("regime", dist.Categorical(weights))
    rate = numpyro.sample("rate", dist.Normal(means[regime], spread))
write
    rate = numpyro.sample("rate", dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, spread)))"""


class Term(NamedTuple):
    """An array of the form c * site ** power, entry by entry, where c does not depend on the site."""

    site: str
    power: float
    bare: bool  # the site's own values, at most reshaped


class Dependencies:
    """The sites of a prior and their consumers.

    `graph` has an edge from each site to everything that reads it: `("site", name)`, `("factor", name)`,
    `("transitions", None)`, and `("rewards", parameter)`, where the parameter is None for a plain array.
    `example` is one trace, good for shapes, types and whatever depends on no site.
    """

    def __init__(self, prior: PriorFunction) -> None:
        self.shapes = _site_shapes(prior)
        consumers: list[tuple[tuple[str, Any], str | None]] = []

        def outputs(values: list[Array]) -> list[Array]:
            given = dict(zip(self.shapes, values, strict=True))
            self.example = trace(prior, lambda name, _: given[name])
            found = _consumed_arrays(self.example)
            consumers.extend((consumer, parameter) for consumer, parameter, _ in found)
            return [array for *_, array in found]

        jaxpr = jax.make_jaxpr(outputs)([jax.ShapeDtypeStruct(s, float) for s in self.shapes.values()]).jaxpr
        self._site_of = dict(zip(jaxpr.invars, self.shapes, strict=True))
        self._made_by: dict[Any, Any] = {out: step for step in jaxpr.eqns for out in step.outvars}
        self._output = dict(zip(consumers, jaxpr.outvars, strict=True))
        self._sources = {variable: {name} for variable, name in self._site_of.items()}
        for step in jaxpr.eqns:
            self._sources |= dict.fromkeys(step.outvars, set().union(*map(self._sites_behind, step.invars)))

        self.graph = nx.DiGraph()
        self.graph.add_nodes_from(("site", name) for name in self.shapes)
        for (consumer, _), variable in zip(consumers, jaxpr.outvars, strict=True):
            self.graph.add_node(consumer)
            self.graph.add_edges_from((("site", name), consumer) for name in self._sites_behind(variable))

    def distribution(self, name: str) -> Distribution:
        return unwrapped(self.example.distributions[name])

    def readers(self, name: str) -> set[tuple[str, Any]]:
        return set(self.graph.successors(("site", name)))

    def parents(self, kind: str, name: Any = ...) -> set[str]:
        """The sites that a consumer reads; without a name, that any consumer of the kind does."""
        nodes = [node for node in self.graph if node[0] == kind and name in (..., node[1])]
        return {parent for node in nodes for _, parent in self.graph.predecessors(node)}

    def ancestors(self, kind: str) -> set[str]:
        """The sites that consumers of a kind read, directly or through other sites."""
        return {name for node in self.graph if node[0] == kind for _, name in nx.ancestors(self.graph, node)}

    def term(self, consumer: tuple[str, Any], site: str, parameter: str | None = None) -> Term | None:
        """The consumer's array as a power of the site, if it is one."""
        return self._term(self._output[consumer, parameter], site)

    def reads(self, consumer: tuple[str, Any], site: str, parameter: str | None = None) -> bool:
        return site in self._sites_behind(self._output[consumer, parameter])

    def _sites_behind(self, variable: Any) -> set[str]:
        return set() if isinstance(variable, Literal) else self._sources.get(variable, set())

    def _term(self, variable: Any, site: str) -> Term | None:
        if site not in self._sites_behind(variable):
            return None
        if variable in self._site_of:
            return Term(site, 1, True)
        step = self._made_by[variable]
        operation, operands = step.primitive.name, step.invars
        touched = [i for i, operand in enumerate(operands) if site in self._sites_behind(operand)]
        inner = self._term(operands[touched[0]], site) if len(touched) == 1 else None
        if inner is None or operands[touched[0]].aval.size != variable.aval.size:
            return None
        if operation in _COPIES and step.params.get("dimensions" if operation == "reshape" else "") is None:
            return inner if jnp.issubdtype(variable.aval.dtype, jnp.floating) else None
        if operation == "pow" and isinstance(operands[1], Literal):
            exponent = float(operands[1].val)
        else:
            by_operation = {"mul": 1, "div": (1, -1)[touched[0] > 0], "integer_pow": step.params.get("y", 0)}
            exponent = (_POWERS | by_operation).get(operation, 0)
        return Term(site, inner.power * exponent, False) if exponent else None


def _site_shapes(prior: PriorFunction) -> dict[str, tuple[int, ...]]:
    shapes = {}

    def run(anything: Array) -> None:
        def placeholder(name: str, distribution: Distribution) -> Array:
            _check_site(name, distribution)
            shapes[name] = distribution.shape()
            return jnp.broadcast_to(anything, shapes[name])

        trace(prior, placeholder)

    jax.eval_shape(run, jax.ShapeDtypeStruct((), float))
    return shapes


def _check_site(name: str, distribution: Distribution) -> None:
    inner = unwrapped(distribution)
    if isinstance(inner, dist.ImproperUniform | dist.MaskedDistribution):
        raise ValueError(f"site {name!r} cannot be drawn from: give it a wide, proper distribution, unmasked")
    if inner.is_discrete:
        raise ValueError(DISCRETE.format(name=name))
    try:
        if not isinstance(inner, dist.Dirichlet):
            inner.validate_args(strict=False)
    except ValueError as error:
        raise ValueError(f"site {name!r}: {error}") from None


def _consumed_arrays(run: Trace) -> list[tuple[tuple[str, Any], str | None, Array]]:
    """(consumer, parameter, array) for everything that the density of the prior or of the data reads."""

    def parameters(distribution: Distribution) -> list[tuple[str, Array]]:
        inner = unwrapped(distribution)
        fields = {field: vars(inner).get(field) for field in inner.gather_pytree_data_fields()}
        return [(field, leaf) for field, value in fields.items() for leaf in jax.tree.leaves(value)]

    payoffs = run.mdp.payoffs
    paid = parameters(payoffs) if isinstance(payoffs, Distribution) else [(None, payoffs)]
    return [
        (("transitions", None), None, run.mdp.rows),
        *((("rewards", field), None, leaf) for field, leaf in paid),
        *((("factor", name), None, value) for name, value in run.factors.items()),
        *((("site", name), *each) for name, d in run.distributions.items() for each in parameters(d)),
    ]
