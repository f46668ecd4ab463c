"""A policy looks better on the rows that chose it than it is. Cross-validation measures by how much."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..runtime.streams import Stream
from .improvement import Choice, improve
from .problem import Problem
from .tabular import Policy, Tabular, probabilities

_FOLDS = 5
_SMALL_LOG = 20_000  # rows. Under the default model it is dealt twice, which steadies the result


class Optimism(NamedTuple):
    amount: float = 0.0
    variance: float = 0.0  # of that estimate, as the folds show it
    trust: Any = 1.0  # [S, A]: the share of each action's estimated gain that was believed when choosing

    def noise(self, uplift_variance: float) -> float:
        """The variance that choosing adds. Folds overlap, so they may hide some, up to as much as the uplift's own."""
        return max(self.variance, min(self.amount**2, uplift_variance))


def optimism(problem: Problem, choice: Choice, eligible: np.ndarray) -> Optimism:
    """Choose again without each fifth of the units, and see how much of that policy's value the fifth takes back.

    The loss is scaled so that it equals the optimism, on average, when no action is better than another. A policy
    that stayed fixed would lose as often as it gained, so only what is beyond that counts as the estimate's noise.
    """
    model, rows, initial, losses = problem.model, problem.rows, problem.space.initial, []
    repeats = 2 if len(rows) <= _SMALL_LOG and problem.user_prior is None else 1
    for fold in rows.folds(_FOLDS, repeats, Stream.HOLDOUT.generator(problem.seed)):
        if len((rest := rows.take(~fold)).finished):
            part = replace(model, rows=rest)
            policies = improve(part, initial, eligible, even_if_moot=True).policy, choice.policy
            whole = model.mdp.with_todays(part.today)
            losses.append([_excess(part.mdp, whole, policy, initial) for policy in policies])
    own, fixed = np.sqrt(_FOLDS * (_FOLDS - 1)) * np.array(losses or [[0, 0]]).T
    return Optimism(max(float(own.mean()), 0.0), float((own - fixed).var()) / _FOLDS, choice.doubt.trust)


def _excess(other: Tabular, mdp: Tabular, policy: Policy, initial: np.ndarray) -> float:
    """How much more the policy is worth in the other MDP, to first order.

    The exact difference would be ruled by the few rare actions that happen to form a loop in part of the log.
    """
    values, occupancy = mdp.values(policy), mdp.occupancy(policy, initial)
    rewards, total = other.rewards - mdp.rewards + (other.baseline - mdp.baseline), 0.0
    for stage in range(len(occupancy)):
        onward = (other.rows @ values[stage + 1] - mdp.rows @ values[stage + 1]).reshape(rewards.shape)
        surplus = (rewards + mdp.criterion.gamma * onward) * probabilities(policy, stage, rewards.shape[1])
        total += occupancy[stage] @ surplus.sum(-1)
    return total
