"""The default model of a log: each action does what it was seen to do.

It assumes no family of rewards, so clicks, zero-inflated or heavy-tailed revenue, and rewards that go with the next
state all fit. No transition is added to those that were seen. When choosing, each action is pulled towards today's mix
in its state, by as much as the whole log shows that actions are alike.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.special import log_ndtr, ndtri

from ..priors.from_log import plausible_spread
from ..spec.log import tally
from .gains import look_alike, spread_of_gains
from .improvement import Doubt
from .noise import Noise, design_effect
from .rows import Rows
from .starts import ARRIVALS
from .tabular import Criterion, Tabular, by_state, with_today

_COMMON = 20  # rows of a pair
_MOST_PULL = 3  # standard errors: a gain that stands out by more than this is pulled less and less
_GRID = np.linspace(0, 1, 257)


@dataclass(frozen=True, eq=False)
class Empirical:
    rows: Rows
    terminal: np.ndarray
    criterion: Criterion

    @property
    def today(self) -> np.ndarray:
        return self.rows.shares

    @cached_property
    def mdp(self) -> Tabular:
        """A state that was never seen to move on does as the states that led to it; an untried action, as today's."""
        rows, whole, (S, A) = self.rows, self.rows.finished, self.rows.shape
        seen = _normalised(tally(whole.pairs, whole.next_states, (S * A, S)))
        means = rows.total(rows.rewards) / rows.visits.clip(1)
        moves, paid = _normalised(by_state(1.0 * rows.visits * (whole.visits > 0)) @ seen), (self.today * means).sum(-1)
        if (is_new := ~whole.visits.any(-1) & ~self.terminal).any():
            entering = whole.take(is_new[whole.next_states])
            sources = _normalised(tally(entering.next_states, entering.states, (S, S)))
            has_source = np.diff(sources.indptr) > 0
            staying = np.where(has_source, sources @ moves.diagonal(), is_new)
            moves = moves + sources @ (moves - sparse.diags_array(moves.diagonal())) + sparse.diags_array(staying)
            guess = np.where(has_source, sources @ paid, rows.rewards.mean())
            paid = np.where(is_new & ~rows.visits.any(-1), guess, paid)
        rewards = np.column_stack([np.where(rows.visits > 0, means, paid[:, None]), paid])
        return Tabular.of(with_today(seen, moves, whole.visits > 0), rewards, self.criterion)

    def doubt(self, later: np.ndarray) -> Doubt:
        rows, today = self.rows.finished, self.rows.finished.shares
        noise, count = Noise.of(rows, self.criterion.gamma * later), rows.visits.clip(1)
        inflation = design_effect(rows, noise.residuals)
        gain = noise.means - (today * noise.means).sum(-1, keepdims=True)
        variance = _of_gain(inflation * noise.variance / count, today)
        trust, may_matter = np.ones(rows.shape), np.ones(rows.shape[0], bool)
        if (compared := (rows.visits > 0) & (today < 1) & (variance > 0)).any():
            # True gains are taken to be larger in states whose outcomes vary more.
            plausible = (plausible_spread(rows.rewards) ** 2 + noise.later_variance) / noise.log_variance
            size = _of_gain(plausible * noise.state_variance, today)[compared]
            freedom = 1 - compared.any(-1).sum() / compared.sum()
            squares, variances = gain[compared] ** 2 / size, variance[compared] / size
            gains = spread_of_gains(squares, variances, freedom)
            z_squared = np.where(compared, gain**2, 0) / np.where(compared, variance, 1)
            standing_out = 1 - _MOST_PULL**2 / z_squared[compared].clip(1)
            trust[compared] = np.maximum(gains.variance / (gains.variance + variances), standing_out)
            common = rows.visits[compared] >= _COMMON  # many rare pairs could drown these out
            among_common = spread_of_gains(squares[common], variances[common], freedom) if common.any() else gains
            if gains.are_faint and among_common.are_faint and (gains.favour_none or look_alike(rows, inflation)):
                may_matter = (z_squared > ndtri(0.005 / compared.sum()) ** 2).any(-1)
        typical = np.maximum(noise.state_variance, noise.log_variance)
        error = np.hypot(np.sqrt(variance), self._error_past_cut_off(later))
        return Doubt(trust, error, np.sqrt(typical / count), rows.visits > 0, may_matter)

    def _error_past_cut_off(self, later: np.ndarray) -> np.ndarray:
        """Of each gain. A state that is often entered only as the log stops may differ as much as any two states do."""
        rows = self.rows.finished
        acted, arrivals = rows.visits.any(-1), np.bincount(rows.next_states, minlength=len(later))
        is_unknown = ~acted & ~self.terminal & (arrivals >= ARRIVALS)
        entering = rows.total(1.0 * is_unknown[rows.next_states]) / rows.visits.clip(1)
        return abs(entering - (rows.shares * entering).sum(-1, keepdims=True)) * later[acted].std()

    def probability_best(self, later: np.ndarray, among: np.ndarray) -> np.ndarray:
        """The chance `[S, A]` that each action is the best first step, from Normal beliefs about their values."""
        rows, trust = self.rows.finished, self.doubt(later).trust
        noise = Noise.of(rows, self.criterion.gamma * later)
        variance = trust * noise.variance / rows.visits.clip(1) * design_effect(rows, noise.residuals)
        q = self.mdp.action_values(later)
        gain, chances = trust * (q[:, :-1] - q[:, -1:]), np.zeros(rows.shape)
        for state in np.flatnonzero(among.any(-1)):
            chances[state, among[state]] = _chance_of_largest(gain[state, among[state]], variance[state, among[state]])
        return chances


def _normalised(counts: sparse.csr_array) -> sparse.csr_array:
    counts.data /= np.repeat(counts.sum(-1), np.diff(counts.indptr))
    return counts


def _of_gain(variance: np.ndarray, today: np.ndarray) -> np.ndarray:
    """The variance of each action's value less today's mix of them, from those of independent values."""
    return (variance * (1 - 2 * today) + (today**2 * variance).sum(-1, keepdims=True)).clip(0)


def _chance_of_largest(means: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Each rise in the distribution function of the maximum is shared among the values that cause it."""
    errors = np.sqrt(variances) + 1e-9 * (np.ptp(means) or 1)
    low, high = (means - 5 * errors).max(), (means + 5 * errors).max()
    below = log_ndtr(((low + (high - low) * _GRID)[:, None] - means) / errors)
    rises = np.diff(below, axis=0)
    chances = np.diff(np.exp(below.sum(-1))) @ (rises / rises.sum(-1, keepdims=True).clip(np.finfo(float).tiny))
    return chances / chances.sum()
