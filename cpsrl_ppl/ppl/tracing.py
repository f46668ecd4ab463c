"""Tracing a prior: its function runs once, and from then on only the `Program` that it left behind does.

Each `numpyro.sample` becomes one operation, `SITE`, whose inputs are its distribution's arrays. Whoever runs the
program chooses that operation's value.
"""

import inspect
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.extend.core import Primitive, get_opaque_trace_state
from numpyro.distributions import Distribution
from numpyro.primitives import Messenger

from ..runtime.arrays import Array, is_traced, with_float64
from ..spec.domain import ANY_REWARD, RewardDomain
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.rewards import unwrapped
from ..spec.support import require_room_for_rows
from .distributions import Plain, Site, TracedRewards, capture_rewards, capture_site, fixed_domain
from .isolation import isolated
from .program import Program

type PriorFunction = Callable[[], MDP]
type Chooser = Callable[[str, Site], Array]

SITE = Primitive("site")
SITE.def_abstract_eval(lambda *_, shape, **__: jax.core.ShapedArray(shape, np.dtype(float)))

_ESCAPES = (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError)
_DISCRETE = """site {name!r} is discrete, and NUTS needs continuous sites. Sum it out with a mixture. In place of
    regime = numpyro.sample("regime", dist.Categorical(weights))
    rate = numpyro.sample("rate", dist.Normal(means[regime], spread))
write
    rate = numpyro.sample("rate", dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(means, spread)))"""


class Outputs(NamedTuple):
    """What a prior's program returns."""

    rows: Array  # as the prior gave them: in the layout of its support, or dense
    rewards: Array | Plain | TracedRewards
    values: dict[str, Array]  # of the sampled and the deterministic sites
    factors: dict[str, Array]  # log weights: `factor`, observed sites and `scale`


class _Structure:
    """Carries a site's pytree structure in an operation. Its text is all that it contributes to a program's digest."""

    def __init__(self, site: Site) -> None:
        self.tree = jax.tree.structure(site)
        if isinstance(site, Plain):
            self.text = repr((site.family, site.batch_shape))
        else:
            self.text = repr((site.constrain.code.digest, site.draw.code.digest, site.shape_of_coordinates))

    def __repr__(self) -> str:
        return self.text


@dataclass(frozen=True, eq=False)
class TracedPrior:
    function: PriorFunction  # only for its name, and to trace it again in another process
    program: Program  # returns `Outputs`
    spec: MDPSpec
    shapes: dict[str, tuple[int, ...]]  # of the sampled sites, in their order
    rows_shape: tuple[int, ...]
    rewards_shape: tuple[int, ...] | None  # None for a distribution
    domain: RewardDomain  # of a distribution
    fixed: dict[str, np.ndarray] = field(default_factory=dict)  # sites that `fixing` has made constants

    @property
    def pays_on_transitions(self) -> bool:
        return self.rewards_shape == self.spec.support.shape

    def fixing(self, values: dict[str, np.ndarray]) -> Self:
        """The same prior with these sites held at these values."""

        def again(anchor: Array) -> Outputs:
            def choose(name: str, site: Site) -> Array:
                return values[name] if name in values else _bind_site(anchor, name, site, self.shapes[name])

            return replay(self.program, choose)

        shapes = {name: shape for name, shape in self.shapes.items() if name not in values}
        return (
            replace(self, program=Program.of(again, 0.0), shapes=shapes, fixed=self.fixed | values) if values else self
        )

    def __reduce__(self) -> tuple[Any, ...]:
        """JAX's operations cannot be pickled. So the function is traced again, and gets this trace's constants."""
        program, parts = self.program, {name: getattr(self, name) for name in ("spec", "domain", "fixed")}
        arguments = cloudpickle.dumps(self.function), _outline(program), program.arrays, program.scalars, parts
        _retrace(*arguments)  # so that a pickle that could not be loaded is never written
        return _retrace, arguments


@with_float64
def trace(function: PriorFunction) -> TracedPrior:
    """Run the prior's function, for the only time. Whatever depends on no site is computed at once."""
    _check_callable(function)
    found: dict[str, Any] = {}

    def run(anchor: Array) -> Outputs:
        with jax.ensure_compile_time_eval():
            with (recorder := _Recorder(anchor)):
                mdp = _checked(function())
            rewards: Any = mdp.reward_model
            rows = mdp.rows if mdp.dense_rows is None else mdp.dense_rows
            found.update(spec=jax.tree.map(_own, mdp.space), shapes=recorder.shapes, rows_shape=rows.shape)
            if isinstance(rewards, Distribution):
                found.update(rewards_shape=None, domain=fixed_domain(rewards, mdp.space.shape))
                rewards = capture_rewards(rewards, mdp.space.shape)
            else:
                found.update(rewards_shape=rewards.shape, domain=ANY_REWARD)
        return Outputs(rows, rewards, recorder.values, recorder.factors)

    try:
        with isolated():
            program = Program.of(run, 0.0)
    except _ESCAPES as error:
        raise TypeError(explained(error)) from error
    return TracedPrior(function, program, **found)


def replay(program: Program, choose: Chooser) -> Any:
    """Run a prior's program, or a part of it, taking each site's value from `choose(name, site)`."""

    def site_value(_: Array, *arrays: Array, name: str, shape: tuple[int, ...], structure: _Structure) -> Array:
        return choose(name, jax.tree.unflatten(structure.tree, arrays))

    return program(0.0, rules={SITE: site_value})


def explained(error: Exception) -> str:
    """An error raised inside a prior, in a user's terms."""
    if isinstance(error, _ESCAPES):
        return (
            "the prior hands a sampled value to NumPy or to a Python `if`: compute with jax.numpy, and branch "
            "with jnp.where"
        )
    return str(error) if type(error) in (ValueError, TypeError) else f"{type(error).__name__}: {error}"


class _Recorder(Messenger):
    """The outermost NumPyro handler of a trace."""

    def __init__(self, anchor: Array) -> None:
        super().__init__()
        self.anchor, self.trace_state = anchor, get_opaque_trace_state()
        self.shapes: dict[str, tuple[int, ...]] = {}
        self.values: dict[str, Array] = {}
        self.factors: dict[str, Array] = {}

    def __enter__(self) -> Self:
        super().__enter__()
        return self

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] not in ("sample", "deterministic"):
            return
        name = msg["name"]
        if name in self.values or name in self.factors:
            raise ValueError(f"the prior has two sites named {name!r}: give each its own name")
        if get_opaque_trace_state() != self.trace_state:
            raise ValueError(
                f"site {name!r} lies inside jax.jit, vmap, scan or cond: sample it outside, and pass it in"
            )
        if msg["type"] == "deterministic":
            self.values[name] = msg["value"]
            return
        distribution, scale = msg["fn"], 1.0 if msg["scale"] is None else msg["scale"]
        if msg["is_observed"]:
            self.factors[name] = jnp.sum(scale * distribution.log_prob(msg["value"]))
            return
        if msg["value"] is None:
            distribution = distribution.expand_by(msg["kwargs"]["sample_shape"])
            _check_site(name, distribution)
            self.shapes[name] = distribution.shape()
            msg["value"] = _bind_site(self.anchor, name, capture_site(distribution), distribution.shape())
            if msg["scale"] is not None:
                self.factors[f"scale of {name}"] = jnp.sum((scale - 1) * distribution.log_prob(msg["value"]))
        self.values[name] = msg["value"]


def _bind_site(anchor: Array, name: str, site: Site, shape: tuple[int, ...]) -> Array:
    """Add a `SITE` operation to the trace. Its input `anchor`, a dummy tracer, stops JAX from evaluating it."""
    return SITE.bind(anchor, *jax.tree.leaves(site), name=name, shape=shape, structure=_Structure(site))


def _check_callable(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"a prior is a NumPyro function that returns a cp.MDP, not {type(function).__name__}")
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise TypeError(f"a prior takes no arguments: bind them first, as functools.partial does ({error})") from None


def _check_site(name: str, distribution: Distribution) -> None:
    inner = unwrapped(distribution)
    if isinstance(inner, dist.ImproperUniform | dist.MaskedDistribution):
        raise ValueError(f"site {name!r} cannot be drawn from: give it a wide, proper distribution, unmasked")
    if inner.is_discrete:
        raise ValueError(_DISCRETE.format(name=name))
    if isinstance(inner, dist.Dirichlet):  # whose concentrations may be zero, and are checked as rows
        require_room_for_rows(distribution.shape())
        return
    try:
        inner.validate_args(strict=False)
    except ValueError as error:
        raise ValueError(f"site {name!r}: {error}") from None


def _checked(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(f"a prior must return a cp.MDP, but this one returned {type(mdp).__name__}")
    if mdp.batch_shape:
        raise ValueError(f"a prior must return one MDP, not a batch of shape {list(mdp.batch_shape)}")
    if is_traced(mdp.space):
        raise ValueError("initial, allowed and terminal are known to the agents, so cannot depend on a sampled value")
    require_room_for_rows(mdp.support.shape)
    return mdp


def _own(array: Array) -> np.ndarray:
    """A copy that a user cannot edit. Axes that were only broadcast stay so, and take no memory."""
    array = np.asarray(array)
    distinct = array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]
    return np.broadcast_to(distinct.copy(), array.shape) if distinct.size < array.size else array.copy()


def _outline(program: Program) -> Any:
    """All of a prior's program but the values of its constants."""
    rewards = program.results.rewards
    kind: Any
    if isinstance(rewards, TracedRewards):
        kind = rewards.log_prob_of.code.digest, rewards.sample_of.code.digest
    else:
        kind = getattr(rewards, "family", None)
    return program.code.digest, kind, [(array.shape, str(array.dtype)) for array in jax.tree.leaves(program)]


@with_float64
def _retrace(function: bytes, outline: Any, arrays: Any, scalars: Any, parts: dict[str, Any]) -> TracedPrior:
    traced = trace(pickle.loads(function)).fixing(parts["fixed"])
    if _outline(traced.program) != outline:
        raise ValueError(
            "the prior's function no longer builds the model that it did. To be pickled or sent to a worker, it must "
            "do the same operations as before, under the same versions of JAX and NumPyro"
        )
    return replace(traced, program=replace(traced.program, arrays=arrays, scalars=scalars), **parts)
