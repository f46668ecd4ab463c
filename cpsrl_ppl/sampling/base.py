"""The contract for a sampler, which follows the posterior over positions as the data grow."""

import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..inference.model import Model
from ..spec.statistics import Statistics
from ..storage.archive import Arrays


class Health(NamedTuple):
    """One refit. The first five describe the moves that produced the draws."""

    divergences: int = 0
    r_hat: float = math.nan  # where it was measured, on further chains that had no say in when the refit stopped
    ess: float = 0.0  # effective sample size of the draws
    distinct: int = 0  # different draws
    tree_depth: int = 0  # the deepest
    draws: int = 0
    stages: int = 0  # steps of tempering from the old data to the new
    moves: int = 0  # NUTS transitions of each chain, in all
    repairs: int = 0  # rounds of draws that failed the checks and were repeated


class Refit(NamedTuple):
    state: Any
    draws: np.ndarray  # [rounds, chains, dimension]
    health: Health | None

    @property
    def positions(self) -> np.ndarray:
        """The draws in one list, round by round."""
        rounds, chains, dimension = self.draws.shape
        return self.draws.reshape(rounds * chains, dimension)


class Trace(NamedTuple):
    """Markov chains in their real order."""

    positions: np.ndarray  # [chains, draws, dimension]
    stats: dict[str, np.ndarray]  # [chains, draws], under ArviZ's names


class Evidence(NamedTuple):
    """A log probability, and its standard error."""

    value: float
    error: float


class Sampler:
    """It runs on the host. Its state is a pytree of arrays that `update` never changes in place."""

    has_state: ClassVar[bool] = True

    def init(self, model: Model, like: Statistics, rng: np.random.Generator) -> Any:
        """The state before any data. `like` is any statistics in the form that updates will bring."""
        raise NotImplementedError

    def update(self, model: Model, state: Any, statistics: Statistics, count: int, rng: np.random.Generator) -> Refit:
        """Condition on all the data so far, and draw at least `count` positions, or raise `ConvergenceError`."""
        raise NotImplementedError

    def trace(self, model: Model, state: Any, chains: int, draws: int, rng: np.random.Generator) -> Trace:
        """Up to 32 chains that go on from the state, for diagnostics."""
        raise NotImplementedError

    def log_evidence(self, model: Model, state: Any, rng: np.random.Generator) -> Evidence:
        """The log of the prior's mean of its factors times `Model.log_evidence`, for the state's data."""
        raise NotImplementedError

    def pack(self, state: Any) -> Arrays:
        """The state as a file holds it."""
        raise NotImplementedError

    def unpack(self, arrays: Arrays) -> Any:
        raise NotImplementedError


class Exact(Sampler):
    """For a prior whose sites are all exact. Its positions have no coordinates."""

    has_state = False

    def init(self, model: Model, like: Statistics, rng: np.random.Generator) -> None:
        return None

    def update(self, model: Model, state: Any, statistics: Statistics, count: int, rng: np.random.Generator) -> Refit:
        return Refit(None, np.zeros((1, count, 0)), None)

    def trace(self, model: Model, state: Any, chains: int, draws: int, rng: np.random.Generator) -> Trace:
        return Trace(np.zeros((chains, draws, 0)), {"diverging": np.zeros((chains, draws), bool)})

    def log_evidence(self, model: Model, state: Any, rng: np.random.Generator) -> Evidence:
        return Evidence(0.0, 0.0)
