"""Tracing a prior: its function runs once, and from then on only the `Program` that it left behind does.

Each `numpyro.sample` becomes one operation, `SITE`, whose inputs are its distribution's arrays. Whoever runs the
program chooses that operation's value.
"""

import contextvars
import inspect
import pickle
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import cloudpickle
import jax
import numpy as np
from numpyro.distributions import Distribution

from ..runtime.arrays import Array, is_traced, with_float64
from ..spec.densities import Atoms, atoms_of
from ..spec.domain import RewardDomain
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.support import require_room_for_rows
from .distributions import Plain, Site, SiteInfo, TracedRewards, capture_rewards, fixed_domain
from .isolation import isolated
from .program import Program
from .recorder import SITE, Recorder, Structure, bind_site

type PriorFunction = Callable[[], MDP]
type Chooser = Callable[[str, Site], Array]

being_traced: contextvars.ContextVar[PriorFunction | None] = contextvars.ContextVar("being_traced", default=None)

_ESCAPES = (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError)


class Outputs(NamedTuple):
    """What a prior's program returns."""

    rows: Array  # as the prior gave them: in the layout of its support, or dense
    rewards: Array | Plain | TracedRewards
    values: dict[str, Array]  # of the sampled and the deterministic sites
    factors: dict[str, Array]  # log weights: `factor`, observed sites and `scale`


@dataclass(frozen=True, eq=False)
class TracedPrior:
    function: PriorFunction  # only for its name, and to trace it again in another process
    program: Program  # returns `Outputs`
    spec: MDPSpec
    sites: dict[str, SiteInfo]  # the sampled ones, in their order
    parts: dict[str, str]  # the sites that are only a part of a user's site, such as one step of a scan, and its name
    rows_shape: tuple[int, ...]  # as the prior gave them, with its axis of groups, whereas `spec` is stacked
    rewards_shape: tuple[int, ...]
    domain: RewardDomain | None  # if the rewards are a distribution
    atoms: Atoms  # of the rewards
    format_1: bool  # traced as that format's release did, for its files: without masks, and with mixtures left whole
    fixed: dict[str, np.ndarray] = field(default_factory=dict)  # sites that `fixing` has made constants

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: site.shape for name, site in self.sites.items()}

    @property
    def pays_on_transitions(self) -> bool:
        return len(self.rewards_shape) == len(self.rows_shape)

    @property
    def has_dense_rows(self) -> bool:
        """Whether it gives dense rows beside a support, in whose layout they must be stored."""
        return self.rows_shape[-1] != self.spec.support.shape[-1]

    def fixing(self, values: dict[str, np.ndarray]) -> Self:
        """The same prior with these sites held at these values."""

        def again(anchor: Array) -> Outputs:
            def choose(name: str, site: Site) -> Array:
                return values[name] if name in values else bind_site(anchor, name, site, self.sites[name])

            return replay(self.program, choose)

        sites = {name: site for name, site in self.sites.items() if name not in values}
        return replace(self, program=Program.of(again, 0.0), sites=sites, fixed=self.fixed | values) if values else self

    def __reduce__(self) -> tuple[Any, ...]:
        """JAX's operations cannot be pickled. So the function is traced again, and gets this trace's constants."""
        program, parts = self.program, {name: getattr(self, name) for name in ("spec", "domain", "fixed", "format_1")}
        arguments = cloudpickle.dumps(self.function), _outline(program), program.arrays, program.scalars, parts
        _retrace(*arguments)  # so that a pickle that could not be loaded is never written
        return _retrace, arguments


@with_float64
def trace(function: PriorFunction, format_1: bool = False) -> TracedPrior:
    """Run the prior's function, for the only time. Whatever depends on no site is computed at once."""
    _check_callable(function)
    found: dict[str, Any] = {}

    def run(anchor: Array) -> Outputs:
        with jax.ensure_compile_time_eval():
            with (recorder := Recorder(anchor, format_1)):
                mdp = _checked(function())
            rewards: Any = mdp.reward_model
            rows = mdp.rows if mdp.dense_rows is None else mdp.dense_rows
            spec = jax.tree.map(_own, mdp.space)
            spec = spec.stacked(len(mdp)) if mdp.batch_shape else spec
            found.update(spec=spec, sites=recorder.sites, parts=recorder.parts)
            found.update(rows_shape=rows.shape, rewards_shape=mdp.reward_shape, domain=None, atoms="all")
            if isinstance(rewards, Distribution):
                given = rewards if mdp.given_distribution is None else mdp.given_distribution
                shape = (*mdp.batch_shape, *(given.shape()[-3:] if mdp.pays_on_transitions else mdp.space.shape))
                found.update(domain=fixed_domain(given, shape, spec.shape), atoms=atoms_of(given))
                rewards = capture_rewards(rewards, mdp.reward_shape)
        return Outputs(rows, rewards, recorder.values, recorder.factors)

    token = being_traced.set(function)
    try:
        with isolated(masks=not format_1):
            program = Program.of(run, 0.0)
    except _ESCAPES as error:
        raise TypeError(explained(error)) from error
    finally:
        being_traced.reset(token)
    return TracedPrior(function, program, format_1=format_1, **found)


def replay(program: Program, choose: Chooser) -> Any:
    """Run a prior's program, or a part of it, taking each site's value from `choose(name, site)`."""

    def site_value(_: Array, *arrays: Array, name: str, structure: Structure, **__: Any) -> Array:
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


def _check_callable(function: Any) -> None:
    if not callable(function):
        raise TypeError(f"a prior is a NumPyro function that returns a cp.MDP, not {type(function).__name__}")
    try:
        inspect.signature(function).bind()
    except TypeError as error:
        raise TypeError(f"a prior takes no arguments: bind them first, as functools.partial does ({error})") from None


def _checked(mdp: Any) -> MDP:
    if not isinstance(mdp, MDP):
        raise TypeError(f"a prior must return a cp.MDP, but this one returned {type(mdp).__name__}")
    if len(mdp.batch_shape) > 1:
        raise ValueError(
            f"a prior must return one MDP, or one for each group, not a batch of shape {list(mdp.batch_shape)}"
        )
    if is_traced(mdp.space):
        raise ValueError("initial, allowed and terminal are known to the agents, so cannot depend on a sampled value")
    require_room_for_rows(mdp.rows.shape)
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
    traced = trace(pickle.loads(function), parts["format_1"]).fixing(parts["fixed"])
    if _outline(traced.program) != outline:
        raise ValueError(
            "the prior's function no longer builds the model that it did. To be pickled or sent to a worker, it must "
            "do the same operations as before, under the same versions of JAX and NumPyro"
        )
    return replace(traced, program=replace(traced.program, arrays=arrays, scalars=scalars), **parts)
