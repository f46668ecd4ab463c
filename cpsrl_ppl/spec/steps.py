"""The one record by which data enter, and its validator.

Logs, live reports and Gymnasium's steps pass through `validate`, as do the possible transitions of a simulation's MDP.
"""

from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ..runtime.arrays import Array
from ..runtime.checks import first_true_index
from .domain import ANY_REWARD, RewardDomain
from .endings import end_states, is_idle
from .mdp_spec import MDPSpec


class Steps(NamedTuple):
    """Equally long columns, with a row for each step. States and actions are indices."""

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Array | None = None  # the step ended its episode; `validate` turns that into a terminal next state
    slots: Array | None = None  # where each next state lies in its row of the support; `validate` fills this in

    @classmethod
    def of(
        cls, shape: tuple[int, int], states: Any, actions: Any, rewards: Any, next_states: Any, terminated: Any = None
    ) -> Self:
        """From a user's lists or single values, for an MDP of `shape = (S, A)`."""
        (S, A), rewards = shape, np.atleast_1d(rewards)
        states, actions = checked_indices("states", states, S), checked_indices("actions", actions, A)
        next_states = checked_indices("next_states", next_states, S)
        if not states.shape == actions.shape == rewards.shape == next_states.shape:
            raise ValueError("states, actions, rewards and next_states must be equally long")
        if rewards.dtype.kind not in "biufO":
            raise TypeError(f"rewards must be numbers, not {rewards.dtype}")
        ended = None if terminated is None else checked_flags("terminated", terminated, len(states))
        return cls(states, actions, rewards.astype(float, copy=False), next_states, ended)

    def take(self, rows: Array) -> Self:
        return jax.tree.map(lambda column: column[rows], self)

    def in_groups(self, groups: np.ndarray, states: int) -> Self:
        """With the indices that their states have once these groups, of so many `states` each, are stacked."""
        offsets = groups * np.int64(states)
        return self._replace(states=self.states + offsets, next_states=self.next_states + offsets)

    def pairs(self, actions: int) -> np.ndarray:
        """Flat indices into `[S, A]`."""
        pairs = self.states * np.int64(actions)
        pairs += self.actions
        return pairs


def validate(
    steps: Steps, spec: MDPSpec, source: str, domain: RewardDomain = ANY_REWARD, restarts: bool = False
) -> tuple[Steps, np.ndarray | slice]:
    """Send terminating steps to a terminal state, drop idle ones, and refuse any that `spec` or `domain` rules out.

    Gives the steps to learn from, and their rows among the given ones. `source` opens an error's message, as in
    "the steps hold". With `restarts`, a terminal state may be followed by a start state.
    """
    if steps.terminated is not None:
        next_states = steps.next_states.copy()
        if np.count_nonzero(unmarked := steps.terminated & ~(spec.terminal[next_states] & (next_states >= 0))):
            next_states[unmarked] = end_states(spec, steps.states[unmarked], steps.actions[unmarked], source)
        steps = Steps(steps.states, steps.actions, steps.rewards, next_states)

    rows: np.ndarray | slice = slice(None)
    if np.count_nonzero(spec.terminal[steps.states]):
        rows = np.flatnonzero(~is_idle(spec, steps.states, steps.next_states, restarts))
        steps = steps.take(rows)

    states, actions, rewards, next_states = steps[:4]
    slots = spec.support.slots(states, actions, next_states)
    if bad := first_true_index((slots < 0) | ~spec.allowed[states, actions] | spec.terminal[states]):
        state, action = states[bad], actions[bad]
        why = "the state is terminal" if spec.terminal[state] else "its probability is zero"
        why = why if spec.allowed[state, action] else "the action is not allowed there"
        raise ValueError(f"{source} {spec.describe(state, action, next_states[bad])}, which the prior forbids: {why}")
    domain.check(spec, states, actions, rewards, source)
    return Steps(states, actions, rewards, next_states, None, slots), rows


def checked_indices(name: str, values: Any, size: int) -> np.ndarray:
    indices = np.atleast_1d(values)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a flat list of whole numbers, not {indices.dtype}{list(indices.shape)}")
    if bad := first_true_index((indices < 0) | (indices >= size)):
        raise ValueError(f"{name} must lie between 0 and {size - 1}, but entry {bad[0]} is {indices[bad]}")
    return indices.astype(np.int64, copy=False)


def checked_flags(name: str, values: Any, count: int) -> np.ndarray:
    flags = np.asarray(values)
    if flags.shape not in ((), (count,)) or (flags.dtype != bool and not np.isin(flags, (0, 1)).all()):
        raise ValueError(f"{name} must be True or False for each of the {count} steps")
    return np.full(count, flags, bool)
