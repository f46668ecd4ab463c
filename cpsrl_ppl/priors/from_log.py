"""The prior for a log that comes without one. It takes its scale from the log, and counts as one step per pair.

Before its own data, an action is expected to do what all actions did in its state. A state is expected to do what
the whole log did, again with the weight of one step.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..ppl.tracing import PriorFunction
from ..priors import dirichlet
from ..spec.log import Log
from ..spec.statistics import Moments
from ..spec.support import Support

_COMMON = 32  # this many of the most entered states stay possible from everywhere
_REPEATS = 30  # agreeing repeats that it takes to call rewards fixed
_ARRIVALS = 5  # entries without an exit that it takes to call a state terminal


def with_evident_endings(log: Log) -> Log:
    """A log that marks no endings, with the states that it often enters and never leaves as terminal."""
    if log.terminal.any():
        return log
    entered, left = (
        np.bincount(column, minlength=log.shape[0]) for column in (log.steps.next_states, log.steps.states)
    )
    return replace(log, terminal=(entered >= _ARRIVALS) & (left == 0))


def start_distribution(log: Log) -> np.ndarray:
    """Where episodes start: wherever a step does not follow from the one above it.

    If the rows are out of order, the excess of each state's exits over its entries counts the same thing.
    """
    S = log.shape[0]
    breaks = np.append(True, log.steps.states[1:] != log.steps.next_states[:-1])
    starts = np.bincount(log.steps.states[breaks], minlength=S)
    going_on = ~log.terminal[log.steps.next_states[:-1]]
    if log.terminal.any() and 2 * breaks[1:][going_on].sum() > going_on.sum():
        starts = (np.bincount(log.steps.states, minlength=S) - np.bincount(log.steps.next_states, minlength=S)).clip(0)
    return starts / starts.sum() if starts.any() else np.full(S, 1 / S)


class LogPrior(NamedTuple):
    """What the whole log shows of the MDP's structure. Beliefs come only from the part that is being fitted."""

    log: Log
    initial: np.ndarray  # [S]
    common: np.ndarray  # states
    support: Support  # of one action, since all the actions of a state share it
    fixed_rewards: np.ndarray | None  # [S, A, K], where the log shows no noise

    @classmethod
    def of(cls, log: Log) -> "LogPrior":
        S = log.shape[0]
        common = np.argsort(-np.bincount(log.steps.next_states, minlength=S), kind="stable")[:_COMMON]
        seen = np.unique(log.steps.states * np.int64(S) + log.steps.next_states)
        source, target = np.divmod(np.append(seen, np.arange(S)[:, None] * S + common), S)
        support = Support.from_edges(S, 1, (source, np.zeros_like(source), target))
        return cls(log, start_distribution(log), common, support, _fixed_rewards(log, support))

    def for_part(self, part: Log, choices: np.ndarray | None = None) -> PriorFunction:
        """The prior for these steps. With `choices[S, m]`, its action i in state s is `choices[s, i]`."""
        (S, A), mask = self.log.shape, self.support.mask
        tried = np.bincount(self.log.pairs, minlength=S * A).reshape(S, A) > 0
        allowed = tried | (~tried.any(-1, keepdims=True) & (np.arange(A) == 0))  # one stands in for the unknown
        columns = np.broadcast_to(np.arange(A), (S, A)) if choices is None else choices
        pick = np.arange(S)[:, None], columns
        shape = (*columns.shape, mask.shape[-1])
        return dirichlet(
            S,
            columns.shape[1],
            self._pooled_rows(part),
            "normal-gamma" if self.fixed_rewards is None else self.fixed_rewards[pick],
            **_reward_beliefs(part if len(part) else self.log),
            support=Support(np.broadcast_to(self.support.successors, shape), mask & allowed[pick][..., None]),
            initial=self.initial,
            allowed=allowed[pick],
            terminal=self.log.terminal,
            state_names=self.log.state_names,
            action_names=self.log.action_names if choices is None else None,
        )

    def _pooled_rows(self, part: Log) -> np.ndarray:
        """Each state's next states `[S, 1, K]`, whatever the action."""
        S, _, K = self.support.shape
        anywhere = np.zeros(S)
        anywhere[self.common] = np.bincount(part.steps.next_states, minlength=S)[self.common] + 1
        own = np.bincount(part.steps.states * np.int64(K) + _slots(part, self.support), minlength=S * K).reshape(
            S, 1, K
        )
        rows = own + self.support.mask * anywhere[self.support.successors] / anywhere.sum()
        return rows / rows.sum(-1, keepdims=True)


def _slots(log: Log, support: Support) -> np.ndarray:
    S = log.shape[0]
    edges, rows = np.unique(log.steps.states * np.int64(S) + log.steps.next_states, return_inverse=True)
    return support.slots(edges // S, np.zeros_like(edges), edges % S)[rows]


def _reward_beliefs(log: Log) -> dict[str, Any]:
    """The reward prior: centred on each state's mean, as wide as all rewards, with the noise seen within pairs."""
    seen, overall = Moments.of(log.pairs, log.steps.rewards, log.shape), log.steps.rewards.mean()
    spread = log.steps.rewards.std() if np.ptp(log.steps.rewards) else abs(overall) or 1.0
    noise = np.sqrt((seen.sum_sq_dev.sum() + spread**2) / (len(log) - np.count_nonzero(seen.count) + 1))
    by_state = ((seen.count * seen.mean).sum(-1) + overall) / (seen.count.sum(-1) + 1)
    return {"reward_mean": by_state[:, None], "reward_scale": np.asarray(spread), "noise": noise}


def _fixed_rewards(log: Log, support: Support) -> np.ndarray | None:
    """Rewards on transitions, if the next state, or else the whole transition, always decided them.

    Learning such rewards apart from the transitions would lose the tie between them, and misjudge the uncertainty.
    """
    (S, A), K = log.shape, support.shape[-1]
    if (
        by_target := _table(log.steps.next_states, log.steps.rewards, np.full(S, log.steps.rewards.mean()))
    ) is not None:
        return np.broadcast_to(by_target[support.successors], (S, A, K))
    usual = np.repeat(Moments.of(log.pairs, log.steps.rewards, log.shape).mean, K)
    by_edge = _table(log.pairs * K + _slots(log, support), log.steps.rewards, usual)
    return None if by_edge is None else by_edge.reshape(S, A, K)


def _table(keys: np.ndarray, rewards: np.ndarray, table: np.ndarray) -> np.ndarray | None:
    """The table with each key's reward written in, if a key always gave the same one and most keys came again."""
    table[keys] = rewards
    repeats = len(keys) - np.count_nonzero(np.bincount(keys))
    return table if repeats >= max(_REPEATS, len(keys) / 2) and (table[keys] == rewards).all() else None
