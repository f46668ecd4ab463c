"""Signs that a live team should not be trusted: a stale posterior, wild rewards, and a prior on the wrong scale."""

import logging
import threading
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtrit

from ...beliefs.normal import NormalRewards
from ...inference.prior import CompiledPrior
from ...priors.fitted import is_scale_free
from ...runtime.arrays import with_float64
from ...runtime.streams import Stream
from ...spec.statistics import Moments, Statistics
from ...team.strategies.ucrl import prior_mean_rewards

LOGGER = logging.getLogger("cpsrl_ppl")

_RECENT = 1024  # rewards, among which one must stand out
_GAP = 30  # a wild reward lies this many times farther from the median than the next one does
_MOST_WILD = 100
_FIRST_CHECK = 32  # steps
_REACH = 3  # how many times farther from the prior's median than its 95% interval reaches, to contradict it
_PROBED_PAIRS = 2**22  # with many pairs there are fewer draws of the prior
_REMEDY = "Unless a wild report is the cause, rescale the prior or use cp.priors.scale_free, or agents may not learn"


@dataclass(frozen=True)
class Health:
    ok: bool  # no error, no wild report and no conflict
    version: int  # of the posterior that `decide` serves from; 0 before its first
    steps: int  # reported so far, less those retracted
    stale_steps: int  # reports and retractions that this version lacks
    stale_seconds: float  # since the first of those
    error: str | None  # why the last refit failed, if it did
    wild: dict[int, float]  # the rewards of reports that look wild, by their decisions' ids
    prior_conflict: str | None  # how the rewards contradict the prior, if they do


class WildRewards:
    """Finds the few rewards that a wide gap parts from all other recent ones. They are still learnt from."""

    def __init__(self) -> None:
        self._ids: list[int | None] = []  # None for a step that answers no decision
        self._rewards: list[float] = []
        self._found: dict[int, float] = {}
        self._lock = threading.Lock()

    def add(self, ids: Any, rewards: Any) -> None:
        with self._lock:
            self._ids += ids
            self._rewards += rewards
        if len(self._ids) > 4 * _RECENT:
            self.found()

    def discard(self, ids: set[int]) -> None:
        with self._lock:
            kept = [row for row, each in enumerate(self._ids) if each not in ids]
            self._ids, self._rewards = [self._ids[row] for row in kept], [self._rewards[row] for row in kept]
            self._found = {each: reward for each, reward in self._found.items() if each not in ids}

    def found(self) -> dict[int, float]:
        """The latest wild rewards, unless their like has since become common. Each is logged when first found."""
        with self._lock:
            rewards = np.array(self._rewards, float)
            low, high = _tame_range(rewards)
            rows = np.flatnonzero((rewards < low) | (rewards > high)).tolist()
            new = {i: self._rewards[row] for row in rows if (i := self._ids[row]) and i not in self._found}
            still = {i: reward for i, reward in self._found.items() if np.isinf(low) or not low <= reward <= high}
            self._found = found = dict(sorted((still | new).items())[-_MOST_WILD:])
            del self._ids[:-_RECENT], self._rewards[:-_RECENT]
        if new.keys() & found.keys():
            LOGGER.warning("Some reports look wild: %s. To take one back, call team.retract(id)", describe(new))
        return dict(found)


def describe(wild: dict[int, float]) -> str:
    shown = [f"a reward of {reward:g} for decision {each}" for each, reward in list(wild.items())[:5]]
    return ", ".join(shown) + (f" and {len(wild) - 5} more" if len(wild) > 5 else "")


def _tame_range(rewards: np.ndarray) -> tuple[float, float]:
    """At most a twentieth of the rewards, or else one, lie outside it. It is unbounded if they show no scale."""
    if len(rewards) < 8 or not rewards.any():
        return -np.inf, np.inf
    median = np.median(rewards)
    farthest = np.sort(abs(rewards - median))[-max(len(rewards) // 20, 1) - 1 :]
    reach = _GAP * np.where(farthest > 0, farthest, abs(median) or np.inf)
    first_gap = np.append(farthest[1:] > reach[:-1], True).argmax()
    return median - reach[first_gap], median + reach[first_gap]


class PriorCheck:
    """Compares the rewards with the scale of the prior."""

    def __init__(self, prior: CompiledPrior) -> None:
        self._prior, self._bounds, self._has_warned = prior, np.zeros(0), False
        self._applies = prior.learns_rewards and not is_scale_free(prior.traced.function) and not _is_bounded(prior)
        self.due_at = 0  # the number of reported steps at which to `run` next

    def prepare(self) -> None:
        """Do now whatever needs compiling."""
        if self._applies and not self._bounds.size:
            self._bounds = _bounds_of_means(self._prior)

    def run(self, seen: Statistics, reported: int) -> str | None:
        """The conflict, if there is one. The first is also a warning."""
        self.due_at, paid = 2 * reported + _FIRST_CHECK, seen.rewards
        if not self._applies or paid is None or paid.count.sum() < _FIRST_CHECK:
            return None
        self.prepare()
        if not (found := self._of_means(paid) or self._of_noise(paid)):
            return None
        conflict = f"The rewards contradict the prior: {found}. {_REMEDY}"
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(conflict, stacklevel=4)
        return conflict

    def _of_means(self, paid: Moments) -> str | None:
        """Pairs that hold a tenth of the steps lie far outside the prior, even allowing for their noise."""
        (low, middle, high), slack = self._bounds, 4 * np.sqrt(paid.sum_sq_dev) / paid.count.clip(1)
        above, below = paid.mean - slack - middle, middle - paid.mean - slack
        is_outside = (above > _REACH * (high - middle)) | (below > _REACH * (middle - low))
        outside = paid.count * (is_outside & (paid.count >= 5))
        if outside.sum() < paid.count.sum() / 10:
            return None
        pair: Any = np.unravel_index(outside.argmax(), outside.shape)
        return (
            f"they average {paid.mean[pair]:.4g} for {self._prior.space.describe(*pair)}, "
            f"where it expects {low[pair]:.3g} to {high[pair]:.3g}"
        )

    def _of_noise(self, paid: Moments) -> str | None:
        belief, freedom = self._prior.model.rewards, (paid.count - 1).clip(0)
        if not isinstance(belief, NormalRewards) or freedom.sum() < _FIRST_CHECK / 2:
            return None
        variance = belief.noise**2 * (1 if belief.shape is None else belief.rate / belief.shape)
        expected, found = (np.sqrt(squares.sum() / freedom.sum()) for squares in (variance * freedom, paid.sum_sq_dev))
        is_wider = found > (3 if belief.shape is None else 15) * expected
        is_narrower = found > 0 and found + np.ptp(paid.mean[paid.count > 0]) < expected / 30
        return f"their noise is {found:.3g}, where it expects {expected:.3g}" if is_wider or is_narrower else None


def _is_bounded(prior: CompiledPrior) -> bool:
    return bool(np.all(np.subtract(prior.domain.high, prior.domain.low) <= 1))


@with_float64
def _bounds_of_means(prior: CompiledPrior) -> np.ndarray:
    """`[3, S, A]`: the 2.5%, 50% and 97.5% points of each mean reward under the prior."""
    model, belief = prior.model, prior.model.rewards
    if isinstance(belief, NormalRewards):  # in closed form, which saves compiling
        tail = 1.96 if belief.shape is None else stdtrit(2 * belief.shape, 0.975) * np.sqrt(belief.rate / belief.shape)
        return belief.loc + np.multiply.outer([-1, 0, 1], tail / np.sqrt(belief.precision))
    count = int(np.clip(_PROBED_PAIRS // prior.space.allowed.size, 32, 256))
    positions = model.latents.draw(Stream.PRIOR_PROBES.generator(0), count) if model.latents else np.zeros((count, 0))
    return np.quantile(prior_mean_rewards(model, model.no_statistics(), positions), [0.025, 0.5, 0.975], axis=0)
