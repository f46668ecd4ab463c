"""What `recommend` returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ..planning.planner import plan
from ..results.posterior import Posterior
from ..spec.experience import Experience
from ..spec.mdp_spec import MDPSpec
from .worlds import batches, restricted

_BEST_DRAWS = 50, 1000  # each is a whole plan, so a large MDP gets few


@dataclass(frozen=True, eq=False)
class Recommendation:
    """A policy, and its value on steps that played no part in choosing it."""

    policy: np.ndarray  # action indices [S], or [H, S] if they change with the step
    values: np.ndarray = field(repr=False)  # posterior draws of its value from the start distribution
    horizon: int | None
    discount: float | None
    space: MDPSpec = field(repr=False)  # whose allowed actions are those that could be recommended
    experience: Experience = field(repr=False)
    seed: int
    _fit: Callable[[Experience, int], Posterior] = field(repr=False)  # under the prior as it was at the call
    _planning: dict[str, Any] = field(repr=False)  # the criterion, without the steps that no episode reaches

    @property
    def value(self) -> float:
        return float(self.values.mean())

    @property
    def interval(self) -> tuple[float, float]:
        """The central 90% interval of the value."""
        low, high = np.quantile(self.values, [0.05, 0.95])
        return float(low), float(high)

    @property
    def criterion(self) -> str:
        if self.horizon:
            return f"total reward over at most {self.horizon:,} steps"
        return "average reward per step" if self.discount is None else f"total reward discounted by {self.discount}"

    @cached_property
    def posterior(self) -> Posterior:
        """Given the whole log."""
        return self._fit(self.experience, self.seed)

    @cached_property
    def probability_best(self) -> pd.DataFrame:
        """By state and action, the share of posterior draws in which that is the best first step."""
        wins = np.zeros(self.space.shape)
        for mdps in batches(self.posterior, *_BEST_DRAWS):
            best = plan(restricted(mdps, self.space), **self._planning).policy
            np.add.at(wins, (np.arange(len(wins)), best[:, 0] if self.horizon else best), 1)
        shares = np.where(self._advised[:, None], wins / wins.sum(-1, keepdims=True), np.nan)
        return pd.DataFrame(shares, self._states, pd.Index(self._actions, name="action"))[~self.space.terminal]

    @property
    def table(self) -> pd.DataFrame:
        """For each state: the first action, its probability of being best, and how often the log tried it there.

        A state in which the log never acted gets no action.
        """
        live = np.flatnonzero(~self.space.terminal)
        action = np.atleast_2d(self.policy)[0, live]
        columns = {
            "action": np.where(self._advised[live], self._actions[action], None),
            "probability_best": self.probability_best.to_numpy()[np.arange(len(live)), action],
            "visits": self.experience.visits[live, action],
        }
        return pd.DataFrame(columns, self._states[live])

    @property
    def schedule(self) -> pd.DataFrame:
        """The whole policy: in each state, an action holds from its step, counted from 1, until the next one's."""
        rules = np.atleast_2d(self.policy).T
        state, step = np.nonzero((np.diff(rules, prepend=-1) != 0) & self._advised[:, None])
        return pd.DataFrame({"from_step": step + 1, "action": self._actions[rules[state, step]]}, self._states[state])

    @property
    def _advised(self) -> np.ndarray:
        return self.experience.visits.any(-1) & ~self.space.terminal

    @property
    def _states(self) -> pd.Index:
        return pd.Index(self.space.states, name="state", tupleize_cols=False)

    @property
    def _actions(self) -> np.ndarray:
        return np.fromiter(self.space.actions, object)
