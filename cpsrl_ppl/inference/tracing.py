"""Running a user's NumPyro function with chosen values at its sites."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, NamedTuple
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax._src import dtypes
from numpyro.distributions import Distribution
from numpyro.primitives import Messenger

from ..core.mdp import MDP
from ..core.runtime import Array, is_traced

type PriorFunction = Callable[[], MDP]
type Chooser = Callable[[str, Distribution], Array]

_NUMPYRO = threading.RLock()  # NumPyro's handler stack and validation switch are shared by all threads
_ESCAPES = (jax.errors.ConcretizationTypeError, jax.errors.TracerArrayConversionError)


class Trace(NamedTuple):
    mdp: MDP
    distributions: dict[str, Distribution]  # of the sampled sites
    values: dict[str, Array]  # of the sampled and the deterministic sites
    factors: dict[str, Array]  # log weights: `factor`, observed sites and `scale`


class _Recorder(Messenger):
    def __init__(self, choose: Chooser) -> None:
        super().__init__()
        self.choose = choose
        self.distributions: dict[str, Distribution] = {}
        self.values: dict[str, Array] = {}
        self.factors: dict[str, Array] = {}

    def process_message(self, msg: dict[str, Any]) -> None:
        if msg["type"] not in ("sample", "deterministic"):
            return
        name = msg["name"]
        if name in self.values or name in self.factors:
            raise ValueError(f"the prior has two sites named {name!r}: give each its own name")
        if msg["type"] == "deterministic":
            self.values[name] = msg["value"]
            return
        distribution, scale = msg["fn"], 1.0 if msg["scale"] is None else msg["scale"]
        if msg["is_observed"]:
            self.factors[name] = jnp.sum(scale * distribution.log_prob(msg["value"]))
            return
        if msg["value"] is None:
            distribution = self.distributions[name] = distribution.expand_by(msg["kwargs"]["sample_shape"])
            msg["value"] = self.choose(name, distribution)
            if msg["scale"] is not None:
                self.factors[f"scale of {name}"] = jnp.sum((scale - 1) * distribution.log_prob(msg["value"]))
        self.values[name] = msg["value"]


def _own_constants() -> AbstractContextManager[Any]:
    """Hand JAX a fresh view of each NumPy array that the prior uses.

    JAX remembers an array's conversion by its identity, whatever the precision was. A constant that a user's
    program has used in float32 would then break our trace in float64, and the other way round.
    """
    convert = dtypes.canonicalize_value
    return mock.patch.object(dtypes, "canonicalize_value", lambda x: convert(x[...] if type(x) is np.ndarray else x))


def trace(prior: PriorFunction, choose: Chooser) -> Trace:
    """Run the prior, under a JAX trace, taking each site's value from `choose(name, distribution)`.

    Whatever depends on no site is computed at once, so it comes back as a concrete array. NumPyro's own argument
    checks are off, because they refuse the zero concentrations that declare impossible transitions.
    """
    seen = _Recorder(choose)
    with _NUMPYRO, numpyro.validation_enabled(False), jax.ensure_compile_time_eval(), _own_constants(), seen:
        try:
            mdp = prior()
        except _ESCAPES as error:
            raise TypeError(explained(error)) from error
    if not isinstance(mdp, MDP):
        raise TypeError(f"a prior must return a cp.MDP, but this one returned {type(mdp).__name__}")
    if mdp.batch_shape:
        raise ValueError(f"a prior must return one MDP, not a batch of shape {list(mdp.batch_shape)}")
    if is_traced(mdp.space):
        raise ValueError("initial, allowed and terminal are known to the agents, so cannot depend on a sampled value")
    return Trace(mdp, seen.distributions, seen.values, seen.factors)


def explained(error: Exception) -> str:
    """An error raised inside a prior, in a user's terms."""
    if isinstance(error, _ESCAPES):
        return (
            "the prior hands a sampled value to NumPy or to a Python `if`: compute with jax.numpy, and branch "
            "with jnp.where"
        )
    return str(error) if type(error) in (ValueError, TypeError) else f"{type(error).__name__}: {error}"
