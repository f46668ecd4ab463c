"""Which rewards are possible."""

from typing import Any, NamedTuple

import numpy as np

from ..runtime.arrays import Array, array_module
from ..runtime.checks import first_true_index
from .mdp_spec import MDPSpec

LARGEST_REWARD = 1e100  # leaves room to square a reward, divide it by a small variance, and sum many
ABOVE_ZERO = float(np.finfo(float).tiny)  # the inclusive bound that stands for > 0


class RewardDomain(NamedTuple):
    """The rewards from `low` to `high`, both included. Each bound is a number, or one for each pair `[S, A]`."""

    low: Array = -LARGEST_REWARD
    high: Array = LARGEST_REWARD
    whole: Array = False  # only whole numbers

    def admits(self, states: Array, actions: Array, rewards: Array) -> Array:
        """On the host or under a trace. NaN is never admitted."""
        low, high = self._bounds(states, actions)
        inside = (rewards >= low) & (rewards <= high)
        if self.whole is False:
            return inside
        xp = array_module(rewards, self)
        return inside & xp.where(self.whole, xp.floor(rewards) == rewards, True)

    def check(self, spec: MDPSpec, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray, source: str) -> None:
        """Raise an error that names the first reward outside the domain."""
        if not (bad := first_true_index(~self.admits(states, actions, rewards))):
            return
        state, action, reward = states[bad], actions[bad], float(rewards[bad])
        if abs(reward) <= LARGEST_REWARD:
            why = f"the prior's reward distribution takes {self._in_words(state, action)}"
        else:
            why = f"rewards must be finite, and at most {LARGEST_REWARD:g} in size so that their sums cannot overflow"
        raise ValueError(f"{source} a reward of {reward:.15g} for {spec.describe(state, action)}, but {why}")

    def _bounds(self, states: Array, actions: Array) -> list[Any]:
        return [bound[states, actions] if getattr(bound, "ndim", 0) else bound for bound in (self.low, self.high)]

    def _in_words(self, state: int, action: int) -> str:
        low, high = self._bounds(state, action)
        kind = "whole numbers" if self.whole else "values"
        start = "from just above 0" if low == ABOVE_ZERO else f"from {low:.17g}"
        if high >= LARGEST_REWARD:
            return f"only {kind} {start} upwards" if low > -LARGEST_REWARD else f"only {kind}"
        return f"only {kind} {start} to {high:.17g}" if low > -LARGEST_REWARD else f"only {kind} up to {high:.17g}"


ANY_REWARD = RewardDomain()
