"""The question that is put to a log: in which MDP, from which starts and by which criterion."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..inference.prior import CompiledPrior, compile_prior
from ..ppl.tracing import PriorFunction
from ..priors.from_log import pooled_from_log
from ..spec.endings import UNNAMED
from ..spec.experience import Experience
from ..spec.labels import END, places, start_distribution
from ..spec.log import Log
from ..spec.mdp_spec import MDPSpec
from .bayesian import Bayesian
from .criterion import criterion_for, criterion_without_endings
from .empirical import Empirical
from .rows import Rows
from .starts import Starts, starts_of, with_evident_endings
from .tabular import Criterion

_POOLED = "Each group has an MDP of its own. The prior is cp.priors.pooled, which learns how alike they are."
_TOGETHER = "The prior has a single MDP, so the log's groups were taken together."


@dataclass(frozen=True, eq=False)
class Problem:
    log: Log  # with any groups stacked
    experience: Experience
    space: MDPSpec  # the log's, or a user's prior's, with the starts and terminal states that apply
    starts: Starts
    model: Empirical | Bayesian
    seed: int
    pooled_log: Log | None = None  # the log with its groups, if the prior is that default

    @classmethod
    def of(
        cls, log: Log, prior: PriorFunction | None, horizon: int | None, discount: float | None, initial: Any, seed: int
    ) -> Self:
        log, compiled, pooled_log = _with_prior(log.sorted(), prior)
        if compiled and not compiled.space.terminal.any() and _is_bandit(log):
            log, horizon, discount = _without_endings(log), 1, None
        stacked, experience = log.stacked(), log.experience()
        rows, space, starts = Rows.of(stacked), experience.space, starts_of(stacked)
        if compiled:
            rows, space, starts = _under_prior(compiled, log, rows, experience, starts)
            experience = compiled.accept(experience)
        if not len(rows.finished):
            raise ValueError("the log has no step outside a terminal state")
        if initial is not None:
            given = start_distribution(initial, space.member.states)
            starts = _in_each_group(given, starts, space, "Play starts in the given initial states.")
        space = replace(space, initial=starts.distribution(space.shape[0]))
        criterion = criterion_for(horizon, discount, rows.finished, space.terminal)
        if criterion == (None, None) and prior is None:
            criterion = criterion_without_endings(rows.finished, log.of_all_rows("episodes"))
        if not compiled:
            return cls(stacked, experience, space, starts, Empirical(rows, log.terminal, criterion), seed)
        model = Bayesian.of(rows, space, criterion, compiled, seed)
        return cls(stacked, experience, space, starts, model, seed, pooled_log)

    @property
    def user_prior(self) -> PriorFunction | None:
        """Or the default for groups."""
        return self.model.prior.traced.function if isinstance(self.model, Bayesian) else None

    @property
    def rows(self) -> Rows:
        return self.model.rows

    @property
    def criterion(self) -> Criterion:
        return self.model.criterion


def _with_prior(log: Log, prior: PriorFunction | None) -> tuple[Log, CompiledPrior | None, Log | None]:
    """The log as its model takes it; any prior; and the log that the default prior for groups came from."""
    if prior:
        compiled = compile_prior(prior)
        if log.group_names and not compiled.space.groups:
            log = replace(log.without_groups(), notes=(_TOGETHER, *log.notes))
        return log, compiled, None
    log = with_evident_endings(log)
    if not log.group_names:
        return log, None, None
    return replace(log, notes=(_POOLED, *log.notes)), compile_prior(pooled_from_log(log)), log


def _under_prior(
    prior: CompiledPrior, log: Log, rows: Rows, experience: Experience, starts: Starts
) -> tuple[Rows, MDPSpec, Starts]:
    """The log in a prior's own states and actions. A uniform start, as `cp.MDP` has by default, yields to the log's."""
    space = prior.named

    def placed(indices: np.ndarray, axis: int = 0) -> np.ndarray:
        used, which = np.unique(indices, return_inverse=True)
        labels = [(log.state_names, log.action_names)[axis][index] for index in used]
        names = (space.state_names, space.action_names)[axis]
        return np.array(places(("state", "action")[axis], labels, names, space.member_shape[axis]), int)[which]

    def placed_states(stacked: np.ndarray) -> np.ndarray:
        groups, states = np.divmod(stacked, log.shape[0])
        if log.group_names:
            used, which = np.unique(groups, return_inverse=True)
            labels = [log.group_names[group] for group in used]
            groups = np.array(places("group", labels, space.group_names, space.group_count), int)[which]
        return groups * space.member_shape[0] + placed(states)

    steps, kept = experience.relabelling(prior.space)(rows.finished.steps)
    next_states = rows.next_states.copy()
    next_states[np.flatnonzero(next_states != UNNAMED)[kept]] = steps.next_states
    moved = replace(rows, shape=space.shape, states=placed_states(rows.states), actions=placed(rows.actions, 1))
    moved = replace(moved, next_states=next_states).take(space.playable[moved.states, moved.actions])
    terminal = np.array(space.terminal).reshape(space.group_count, -1)
    terminal[:, placed(np.array([s for s in np.flatnonzero(log.terminal) if log.state_names[s] != END], int))] = True
    real = starts.counts > 0
    units = None if starts.units is None else starts.units[real]
    starts = Starts(placed_states(starts.states[real]), starts.counts[real], units, starts.source)
    if np.ptp(space.initial):
        starts = _in_each_group(space.member.initial, starts, space, "Play starts where the prior says.")
    return moved, replace(space, terminal=terminal.ravel()), starts


def _in_each_group(initial: np.ndarray, logged: Starts, space: MDPSpec, source: str) -> Starts:
    """Starts from this distribution, with each group weighted by its share of the logged ones."""
    shares = np.bincount(logged.states // len(initial), logged.counts, space.group_count)
    return Starts.given(np.outer(shares / shares.sum(), initial).ravel(), source)


def _is_bandit(log: Log) -> bool:
    return log.state_names[-1] == END and bool((log.steps.next_states == log.shape[0] - 1).all())


def _without_endings(log: Log) -> Log:
    """A bandit log for a prior with no terminal state: each step stays where it is."""
    steps = log.steps._replace(next_states=log.steps.states)
    return replace(log, steps=steps, state_names=log.state_names[:-1], terminal=log.terminal[:-1])
