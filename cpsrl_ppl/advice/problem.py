"""The question that is put to a log: in which MDP, from which starts and by which criterion."""

import math
import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..inference.prior import CompiledPrior, compile_prior
from ..ppl.tracing import PriorFunction
from ..runtime.checks import whole_number
from ..runtime.limits import require_memory
from ..spec.endings import UNNAMED
from ..spec.experience import Experience
from ..spec.labels import END, places, start_distribution
from ..spec.log import Log
from ..spec.mdp_spec import MDPSpec
from .bayesian import Bayesian
from .empirical import Empirical
from .rows import Rows
from .starts import Starts, starts_of, with_evident_endings
from .tabular import Criterion

_EPISODE_LENGTHS, _LONGEST = 10, 1000  # the default horizon is this many mean episode lengths, up to this many steps


@dataclass(frozen=True, eq=False)
class Problem:
    log: Log
    experience: Experience
    space: MDPSpec  # the log's, or a user's prior's, with the starts and terminal states that apply
    starts: Starts
    model: Empirical | Bayesian
    user_prior: PriorFunction | None
    seed: int

    @classmethod
    def of(
        cls, log: Log, prior: PriorFunction | None, horizon: int | None, discount: float | None, initial: Any, seed: int
    ) -> Self:
        log = log.sorted() if prior else with_evident_endings(log.sorted())
        rows, experience, starts = Rows.of(log), log.experience(), starts_of(log)
        space, compiled = experience.space, None if prior is None else compile_prior(prior)
        if compiled:
            rows, space, starts = _under_prior(compiled, log, rows, experience, starts)
            experience = compiled.accept(experience)
        if not len(rows.finished):
            raise ValueError("the log has no step outside a terminal state")
        if initial is not None:
            starts = Starts.given(start_distribution(initial, space.states), "Play starts in the given initial states.")
        space = replace(space, initial=starts.distribution(space.shape[0]))
        criterion = _criterion(horizon, discount, rows.finished, space.terminal)
        model = (
            Bayesian.of(rows, space, criterion, compiled, seed)
            if compiled
            else Empirical(rows, log.terminal, criterion)
        )
        return cls(log, experience, space, starts, model, prior, seed)

    @property
    def rows(self) -> Rows:
        return self.model.rows

    @property
    def criterion(self) -> Criterion:
        return self.model.criterion


def _under_prior(
    prior: CompiledPrior, log: Log, rows: Rows, experience: Experience, starts: Starts
) -> tuple[Rows, MDPSpec, Starts]:
    """The log in a prior's own states and actions. A uniform start, as `cp.MDP` has by default, yields to the log's."""
    space = prior.named

    def placed(indices: np.ndarray, axis: int = 0) -> np.ndarray:
        used, which = np.unique(indices, return_inverse=True)
        labels = [(log.state_names, log.action_names)[axis][index] for index in used]
        names = (space.state_names, space.action_names)[axis]
        return np.array(places(("state", "action")[axis], labels, names, space.shape[axis]), int)[which]

    steps, kept = experience.relabelling(prior.space)(rows.finished.steps)
    next_states = rows.next_states.copy()
    next_states[np.flatnonzero(next_states != UNNAMED)[kept]] = steps.next_states
    moved = replace(rows, shape=space.shape, states=placed(rows.states), actions=placed(rows.actions, 1))
    moved = replace(moved, next_states=next_states).take(space.playable[moved.states, moved.actions])
    terminal = np.array(space.terminal)
    terminal[placed(np.array([s for s in np.flatnonzero(log.terminal) if log.state_names[s] != END], int))] = True
    if np.ptp(space.initial):
        starts = Starts.given(np.array(space.initial), "Play starts where the prior says.")
    else:
        real = starts.counts > 0
        units = None if starts.units is None else starts.units[real]
        starts = Starts(placed(starts.states[real]), starts.counts[real], units, starts.source)
    return moved, replace(space, terminal=terminal), starts


def _criterion(horizon: int | None, discount: float | None, rows: Rows, terminal: np.ndarray) -> Criterion:
    if horizon is not None and discount is not None:
        raise ValueError("give a horizon or a discount, not both")
    if discount is not None:
        if not (isinstance(discount, numbers.Real) and 0 <= discount < 1):
            raise ValueError(f"discount must lie in [0, 1), not {discount!r}; leave it out for average reward")
        return Criterion(None, float(discount))
    if horizon is None and (episodes := np.count_nonzero(terminal[rows.next_states])):
        horizon = 1 if episodes == len(rows) else min(math.ceil(_EPISODE_LENGTHS * len(rows) / episodes), _LONGEST)
    if horizon is not None:
        horizon = whole_number("horizon", horizon)
        require_memory(64.0 * horizon * len(terminal), "this horizon", "shorten it, or give a discount")
    return Criterion(horizon, None)
