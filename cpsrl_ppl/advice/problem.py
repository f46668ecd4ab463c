"""The question that is put to a log: in which MDP, from which starts and by which criterion."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..inference.prior import CompiledPrior, compile_prior
from ..ppl.tracing import PriorFunction
from ..spec.endings import UNNAMED
from ..spec.experience import Experience
from ..spec.labels import END, places, start_distribution
from ..spec.log import Log
from ..spec.mdp_spec import MDPSpec
from .bayesian import Bayesian
from .criterion import criterion_for, horizon_if_passing
from .empirical import Empirical
from .rows import Rows
from .starts import Starts, starts_of, with_evident_endings
from .tabular import Criterion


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
        compiled = None if prior is None else compile_prior(prior)
        log = log.sorted() if compiled else with_evident_endings(log.sorted())
        is_bandit = log.state_names[-1] == END and (log.steps.next_states == log.shape[0] - 1).all()
        if is_bandit and compiled and not compiled.space.terminal.any():
            log, horizon, discount = _without_endings(log), 1, None
        rows, experience, starts = Rows.of(log), log.experience(), starts_of(log)
        space = experience.space
        if compiled:
            rows, space, starts = _under_prior(compiled, log, rows, experience, starts)
            experience = compiled.accept(experience)
        if not len(rows.finished):
            raise ValueError("the log has no step outside a terminal state")
        if initial is not None:
            starts = Starts.given(start_distribution(initial, space.states), "Play starts in the given initial states.")
        space = replace(space, initial=starts.distribution(space.shape[0]))
        criterion = criterion_for(horizon, discount, rows.finished, space.terminal)
        if criterion == (None, None) and not compiled:
            episodes = log.of_all_rows("episodes")
            criterion = Criterion(horizon_if_passing(rows.finished, episodes), None)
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


def _without_endings(log: Log) -> Log:
    """A bandit log for a prior with no terminal state: each step stays where it is."""
    steps = log.steps._replace(next_states=log.steps.states)
    return replace(log, steps=steps, state_names=log.state_names[:-1], terminal=log.terminal[:-1])
