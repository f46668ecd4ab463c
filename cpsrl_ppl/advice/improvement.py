"""Safe policy improvement: depart from today's policy only where an action's gain outweighs the doubt about it.

Every action pays a penalty for its uncertainty, and going on as today pays none. The best policy of that cautious MDP
is therefore worth at least as much as today's, with all its penalties taken off.
"""

from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from .tabular import Policy, Tabular, with_column

_DOUBT = 0.4  # standard errors of its gain that any change pays
_THINNESS = 1.5  # times the amount by which an action's standard error exceeds that of today's actions
_ROUNDS = 2  # the doubt depends on the later values, so it is measured again under the first round's policy
_NEGLIGIBLE = 1e-3  # of the range of the rewards


class Doubt(NamedTuple):
    """About each action's gain over today's mix of actions. All are `[S, A]`."""

    trust: np.ndarray  # the share of its estimate that is believed
    error: np.ndarray  # its standard error
    value_error: np.ndarray  # the standard error of the action's own value
    has_evidence: np.ndarray
    may_matter: np.ndarray  # [S]: false where the log indicates that the choice of action makes no difference


class Model(Protocol):
    """What some rows of a log say about the MDP."""

    @property
    def mdp(self) -> Tabular: ...

    @property
    def today(self) -> np.ndarray:
        """The logged policy `[S, A]`."""

    def doubt(self, later: np.ndarray) -> Doubt:
        """When the next states have these values `[S]`."""


class Choice(NamedTuple):
    policy: Policy  # A stands for today's policy. A state keeps to that either at all stages or at none
    actions: np.ndarray  # [T, S]: the same, with the safest single action in place of today's policy
    doubt: Doubt


def improve(model: Model, initial: np.ndarray, eligible: np.ndarray, even_if_moot: bool = False) -> Choice:
    """Change to `eligible` actions `[S, A]` only. `even_if_moot` also does so where no action seems to matter."""
    mdp, today = model.mdp, model.today
    values = mdp.values(mdp.as_today)
    for _ in range(_ROUNDS):
        doubt = model.doubt(values[1])
        thinness = doubt.value_error - (today * doubt.value_error).sum(-1, keepdims=True)
        penalty = with_column(_DOUBT * doubt.trust * doubt.error + _THINNESS * thinness.clip(0), 0)
        trust = with_column(doubt.trust, 1)
        cautious = replace(mdp, rewards=mdp.rewards - penalty / trust, trust=trust)
        candidates = eligible & doubt.has_evidence
        is_open = (candidates & (today < 1)).any(-1) & (doubt.may_matter | even_if_moot)
        policy = cautious.solve(with_column(candidates & is_open[:, None], True))
        values = cautious.values(policy)
    if len(policy) > 1:
        policy = _simplified(cautious, policy, values, candidates, initial, penalty)
        values = cautious.values(policy)
    fallback = np.where(candidates.any(-1, keepdims=True), candidates, today == today.max(-1, keepdims=True))
    safest = np.where(fallback, cautious.action_values(values[1])[:, :-1], -np.inf).argmax(-1)
    actions = np.where(policy == mdp.as_today, safest, policy)
    is_same = (today[np.arange(len(today)), actions] == 1).all(0)
    return Choice(np.where(is_same, mdp.as_today, policy), actions, doubt)


def _simplified(
    mdp: Tabular, policy: Policy, values: np.ndarray, candidates: np.ndarray, initial: np.ndarray, penalty: np.ndarray
) -> Policy:
    """Each state changes at all stages or at none; and to the same action at each, unless that clearly costs more."""
    is_changed = policy != mdp.as_today
    changes = is_changed.all(0)
    if (undecided := is_changed.any(0) & ~changes).any():
        gain, weights = np.zeros(len(initial)), mdp.occupancy(policy, initial) + np.finfo(float).eps
        for weight, later in zip(weights, values[1:], strict=True):
            q = mdp.action_values(later)[undecided]
            gain[undecided] += weight[undecided] * (
                q[:, :-1].max(-1, where=candidates[undecided], initial=-np.inf) - q[:, -1]
            )
        changes |= gain > 0
        policy = mdp.solve(np.column_stack([candidates & changes[:, None], ~changes]))
        values = mdp.values(policy)
    loss = values[0] - mdp.values(policy[:1])[0]
    slack = _NEGLIGIBLE * np.ptp(mdp.rewards[:, -1]) + _DOUBT * np.median(penalty[np.arange(len(initial)), policy[0]])
    return policy[:1] if loss.max() <= slack else policy
