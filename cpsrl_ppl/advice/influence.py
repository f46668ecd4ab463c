"""How much each row of a log moves the value of a policy. Intervals and the doubly robust estimate are made of this."""

from typing import NamedTuple, Self

import numpy as np

from .rows import Rows
from .starts import Starts
from .tabular import Policy, Tabular, probabilities


class Influence(NamedTuple):
    """A row's score is its surprise, reward plus next value less what the model expected, times its weight."""

    chosen: np.ndarray  # the rows' scores where the policy names an action
    kept: np.ndarray  # their scores where it goes on as today
    starts: np.ndarray  # the score of each observed start
    use: np.ndarray  # [S, A + 1]: the weight that the criterion puts on each choice
    later: np.ndarray  # [S]: the values of next states, averaged over the stages

    @classmethod
    def of(cls, mdp: Tabular, policy: Policy, rows: Rows, starts: Starts) -> Self:
        (S, A), gamma, whole = rows.shape, mdp.criterion.gamma, rows.finished
        values, occupancy = mdp.values(policy), mdp.occupancy(policy, starts.distribution(S))
        edges, edge = np.unique(whole.pairs * S + whole.next_states, return_inverse=True)
        state, action, after = np.unravel_index(edges, (S, A, S))
        own, todays = state * (A + 1) + action, state * (A + 1) + A
        use, onward = np.zeros(S * (A + 1)), np.zeros((2, len(edges)))
        for stage in range(len(occupancy)):
            weights = (occupancy[stage][:, None] * probabilities(policy, stage, A + 1)).ravel()
            expected, later = mdp.rows @ values[stage + 1], values[stage + 1][after]
            use += weights
            for total, choice in zip(onward, (own, todays), strict=True):
                total += gamma * weights[choice] * (later - expected[choice])

        def scores(onward: np.ndarray, choices: np.ndarray, counts: np.ndarray, whole_counts: np.ndarray) -> np.ndarray:
            result = use[choices] * (rows.rewards - mdp.baseline - mdp.rewards.ravel()[choices]) / counts
            result[rows.next_states >= 0] += onward[edge] / whole_counts
            return result

        by_pair = rows.visits.ravel()[rows.pairs], whole.visits.ravel()[whole.pairs]
        by_state = rows.visits.sum(-1)[rows.states], whole.visits.sum(-1)[whole.states]
        first, shares = mdp.criterion.scale * values[0][starts.states], starts.counts / starts.counts.sum()
        playing = (occupancy * (np.diff(mdp.rows.indptr)[A :: A + 1] > 0)).sum(-1) + np.finfo(float).tiny
        return cls(
            scores(onward[0], rows.pairs + rows.states, *by_pair),
            scores(onward[1], rows.states * np.int64(A + 1) + A, *by_state),
            shares * (first - shares @ first) * starts.is_sample,
            use.reshape(S, A + 1),
            playing @ values[1:] / playing.sum(),
        )

    def beyond(self, other: Self) -> "Influence":
        """On the difference between this policy's value and another's."""
        return Influence(*map(np.subtract, self, other))._replace(later=self.later)

    def by_action(self, today: np.ndarray) -> np.ndarray:
        """`use` as `[S, A]`, with today's policy spelt out."""
        return self.use[:, :-1] + self.use[:, -1:] * today
