"""Chains of their own for each joint value of the enumerated sites, weighted by each one's evidence.

No chain has to cross from one value to another, and a value that the data so far disfavour keeps its chains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import scipy.special

from ..inference.model import Model
from ..spec.statistics import Statistics
from ..storage.archive import Arrays, nested, under
from .base import Evidence, Health, Refit, Sampler, Trace
from .enumeration import choose
from .smc import SMC
from .tempering import ImpossibleDataError, SMCState


class Strata(NamedTuple):
    states: list[SMCState | None]  # None for a value that the data rule out
    log_weights: np.ndarray
    errors: np.ndarray  # their standard errors


@dataclass(frozen=True)
class Stratified(Sampler):
    within: SMC

    def init(self, model: Model, like: Statistics, rng: np.random.Generator) -> Strata:
        assert model.latents is not None
        states: list[Any] = [self.within.init(model, like, rng, values) for values in model.latents.layout.strata]
        return Strata(states, np.zeros(len(states)), np.zeros(len(states)))

    def update(
        self, model: Model, state: Strata, statistics: Statistics, count: int, rng: np.random.Generator
    ) -> Refit:
        refits: list[Any] = [self._follow(model, each, statistics, rng) for each in state.states]
        evidence = np.array([self.within.log_evidence(model, x.state, rng) if x else (-np.inf, 0) for x in refits])
        chosen = choose(evidence[:, 0], max(count, self.within.chains), rng)
        draws = np.zeros((len(chosen), model.dimension))
        for k, needed in zip(*np.unique(chosen, return_counts=True), strict=True):
            if needed > self.within.chains:
                refits[k] = self.within.update(model, refits[k].state, statistics, int(needed), rng)
            draws[chosen == k] = rng.permutation(refits[k].positions)[:needed]
        healths, shares = zip(*((x.health, np.mean(chosen == k)) for k, x in enumerate(refits) if x), strict=True)
        after = Strata([refit.state if refit else None for refit in refits], *evidence.T)
        return Refit(after, draws[None], _combined(healths, np.array(shares), len(draws)))

    def trace(self, model: Model, state: Strata, chains: int, draws: int, rng: np.random.Generator) -> Trace:
        """Each draw picks a value by its weight, and takes the next state of the same chain for that value."""
        chosen = choose(state.log_weights, chains * draws, rng).reshape(chains, draws)
        whole: Any = None
        for k in np.unique(chosen):
            here = chosen == k
            part = self.within.trace(model, state.states[k], chains, here.sum(1).max(), rng)
            whole = whole or jax.tree.map(lambda x: np.zeros((chains, draws, *x.shape[2:]), x.dtype), part)
            for table, own in zip(jax.tree.leaves(whole), jax.tree.leaves(part), strict=True):
                table[here] = own[np.nonzero(here)[0], here.cumsum(1)[here] - 1]
        return whole

    def log_evidence(self, model: Model, state: Strata, rng: np.random.Generator) -> Evidence:
        error = np.linalg.norm(scipy.special.softmax(state.log_weights) * state.errors)
        return Evidence(scipy.special.logsumexp(state.log_weights), float(error))

    def pack(self, state: Strata) -> Arrays:
        strata = {str(k): self.within.pack(each) for k, each in enumerate(state.states) if each}
        return nested(strata=strata, log_weights=state.log_weights, errors=state.errors)

    def unpack(self, arrays: Arrays) -> Strata:
        saved = [under(arrays, f"strata/{k}") for k in range(len(arrays["errors"]))]
        states = [self.within.unpack(each) if each else None for each in saved]
        return Strata(states, arrays["log_weights"], arrays["errors"])

    def _follow(self, model: Model, state: Any, statistics: Statistics, rng: np.random.Generator) -> Refit | None:
        try:
            return self.within.update(model, state, statistics, 1, rng) if state else None
        except ImpossibleDataError:
            return None


def _combined(healths: Sequence[Health], shares: np.ndarray, draws: int) -> Health:
    """The quality of each stratum counts by its share of the draws, and the work of all of them in full."""
    table = dict(zip(Health._fields, np.array(healths).T, strict=True))
    rates = {name: shares @ (table[name] / table["draws"]) * draws for name in ("divergences", "ess", "distinct")}
    work = {name: int(table[name].sum()) for name in ("stages", "moves", "repairs")}
    return Health(
        divergences=math.ceil(rates["divergences"]),
        ess=rates["ess"],
        distinct=round(rates["distinct"]),
        tree_depth=int(table["tree_depth"].max()),
        draws=draws,
        **work,
    )
