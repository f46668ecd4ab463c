"""The NumPyro handler under which a prior is traced. It turns each site into a `SITE` operation."""

import operator
import types
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.extend.core import Primitive, get_opaque_trace_state
from numpyro.distributions import Distribution
from numpyro.primitives import Messenger

from ..runtime.arrays import Array, is_traced
from ..spec.means import unwrapped
from ..spec.support import require_room_for_rows
from .distributions import Plain, Site, SiteInfo, capture_site
from .mixtures import split_mixture

SITE = Primitive("site")
SITE.def_abstract_eval(lambda *_, shape, dtype, **__: jax.core.ShapedArray(shape, dtype))


class Structure:
    """Carries a site's pytree structure in an operation. Its text is all that it contributes to a program's digest."""

    def __init__(self, site: Site) -> None:
        self.tree = jax.tree.structure(site)
        if isinstance(site, Plain):
            self.text = repr((site.family, site.batch_shape, site.format_1))
        else:
            self.text = repr([program.code.digest for program in (site.constrain, site.draw, site.log_prob)])

    def __repr__(self) -> str:
        return self.text


def bind_site(anchor: Array, name: str, site: Site, info: SiteInfo) -> Array:
    """Add a `SITE` operation to the trace. Its input `anchor`, a dummy tracer, stops JAX from evaluating it."""
    leaves = jax.tree.leaves(site)
    return SITE.bind(anchor, *leaves, name=name, shape=info.shape, dtype=info.dtype, structure=Structure(site))


class Recorder(Messenger):
    """It is the outermost handler, so it sees each site as the prior's own handlers have left it."""

    def __init__(self, anchor: Array, format_1: bool) -> None:
        super().__init__()
        self.anchor, self.format_1, self.trace_state = anchor, format_1, get_opaque_trace_state()
        self.sites: dict[str, SiteInfo] = {}
        self.parts: dict[str, str] = {}
        self.values: dict[str, Array] = {}
        self.factors: dict[str, Array] = {}
        self._step: int | None = None  # of the scan that is being unrolled
        self._scanned: dict[str, dict[int, Array]] = {}  # the values of its sites so far, by step
        self._substituted: list[Array] = []  # what enclosing handlers give those sites, for all steps at once

    def __enter__(self) -> Self:
        super().__enter__()
        return self

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "control_flow":
            self._control_flow(msg)
        if msg["type"] not in ("sample", "deterministic"):
            return
        name = msg["name"] if self._step is None else f"{msg['name']}[{self._step}]"
        if name in self.values or name in self.factors:
            raise ValueError(f"the prior has two sites named {name!r}: give each its own name")
        if get_opaque_trace_state() != self.trace_state:
            raise ValueError(
                f"site {name!r} lies inside jax.jit, vmap, scan or cond: sample it outside and pass it in, or use "
                "numpyro.contrib.control_flow.scan"
            )
        if msg["type"] == "sample":
            self._sample(name, msg)
        if not msg.get("is_observed"):
            self.values[name] = msg["value"]
            if self._step is not None:
                self.parts[name] = msg["name"]
                self._scanned.setdefault(msg["name"], {})[self._step] = msg["value"]

    def _sample(self, name: str, msg: dict[str, Any]) -> None:
        distribution, scale = msg["fn"], 1.0 if msg["scale"] is None else msg["scale"]
        distribution = distribution.expand_by(msg["kwargs"]["sample_shape"]) if msg["value"] is None else distribution
        if self._step is not None and any(msg["value"] is each for each in self._substituted):
            whole_series = jnp.ndim(msg["value"]) > len(distribution.shape())
            msg["value"] = jnp.asarray(msg["value"])[self._step] if whole_series else msg["value"]
        if msg["is_observed"]:
            self.factors[name] = jnp.sum(scale * distribution.log_prob(jnp.asarray(msg["value"])))
        elif msg["value"] is None:
            msg["value"] = self._latent(name, distribution)
            if msg["scale"] is not None:
                self.factors[f"scale of {name}"] = jnp.sum((scale - 1) * distribution.log_prob(msg["value"]))

    def _latent(self, name: str, distribution: Distribution) -> Array:
        inner: Any = unwrapped(distribution)
        if type(inner) is dist.Delta:
            if is_traced(inner.log_density) or np.any(inner.log_density):
                self.factors[f"density of {name}"] = distribution.log_prob(inner.v).sum()
            return jnp.broadcast_to(inner.v, distribution.shape())
        if type(inner) in (dist.MixtureSameFamily, dist.MixtureGeneral) and not self.format_1:
            return split_mixture(name, distribution, self._named_latent)
        _check_site(name, distribution)
        info = self.sites[name] = SiteInfo.of(distribution, self.format_1)
        return bind_site(self.anchor, name, capture_site(distribution, info, self.format_1), info)

    def _named_latent(self, name: str, distribution: Distribution, part_of: str | None = None) -> Array:
        """A site that a mixture adds."""
        if name in self.values:
            raise ValueError(f"a mixture needs the name {name!r} for a site of its own: rename yours")
        self.values[name] = self._latent(name, distribution)
        if part_of:
            self.parts[name] = part_of
        return self.values[name]

    def _control_flow(self, msg: dict[str, Any]) -> None:
        """Unroll a NumPyro scan whose body has sites. Each becomes a site for each step, and their stack."""
        if msg["fn"].__name__ != "scan_wrapper":
            _, *branches, operand = msg["args"]
            if any(_has_sites(branch, operand) for branch in branches):
                raise ValueError("a site lies inside cond: sample it outside, and choose with jnp.where")
            return
        body, carry, xs, length, reverse = msg["args"]
        length = len(jax.tree.leaves(xs)[0]) if length is None else length

        def inputs(step: int) -> Any:
            return jax.tree.map(operator.itemgetter(step), xs)

        if not _has_sites(body, carry, inputs(0)):
            return
        if self._step is not None:
            raise ValueError("sites lie inside a scan within a scan, which NumPyro does not allow")
        given = [data for _, data in msg["kwargs"]["substitute_stack"] if isinstance(data, dict)]
        self._substituted, outputs = [value for data in given for value in data.values()], {}
        for self._step in reversed(range(length)) if reverse else range(length):
            carry, outputs[self._step] = body(carry, inputs(self._step))
        self.values |= {name: _stacked(by_step) for name, by_step in self._scanned.items()}
        self._step, self._scanned = None, {}
        msg["value"] = (length, None, carry), (types.SimpleNamespace(trace={}), _stacked(outputs))


class _SiteFoundError(Exception):
    pass


class _SiteFinder(Messenger):
    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] == "sample":
            raise _SiteFoundError
        msg["stop"] = True


def _has_sites(function: Callable[..., Any], *arguments: Any) -> bool:
    try:
        jax.eval_shape(_SiteFinder(function).__call__, *arguments)
    except _SiteFoundError:
        return True
    return False


def _stacked(by_step: dict[int, Any]) -> Any:
    return jax.tree.map(lambda *steps: jnp.stack(steps), *(by_step[step] for step in sorted(by_step)))


def _check_site(name: str, distribution: Distribution) -> None:
    inner: Any = unwrapped(distribution)
    if isinstance(inner, dist.ImproperUniform | dist.MaskedDistribution):
        raise ValueError(f"site {name!r} cannot be drawn from: give it a wide, proper distribution, unmasked")
    if inner.is_discrete and inner.event_shape:
        raise ValueError(f"site {name!r} is a discrete vector with a fixed sum: write it as Categorical sites")
    if type(inner) is dist.TransformedDistribution and inner.base_dist.is_discrete:
        raise ValueError(f"site {name!r} transforms a discrete distribution: sample that, and transform its value")
    if isinstance(inner, dist.Dirichlet):  # whose concentrations are checked as rows
        require_room_for_rows(distribution.shape())
        return
    try:
        inner.validate_args(strict=False)
    except ValueError as error:
        raise ValueError(f"site {name!r}: {error}") from None
