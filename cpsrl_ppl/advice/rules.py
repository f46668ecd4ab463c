"""A user's own rule, as a policy."""

import numbers
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..logs.columns import plain
from ..logs.table import Names
from ..planning.planner import checked_policy
from ..spec.labels import Lookup, some_of
from ..spec.mdp_spec import SUM_TOLERANCE, MDPSpec
from .problem import Problem
from .results import AS_TODAY, NO_DATA, Evaluation
from .tabular import Policy

type _Entry = tuple[Hashable, int, Any]  # a state, the step from which this holds, and an action or a mix of them


def as_policy(rule: Any, problem: Problem) -> Policy:
    """States that the rule leaves out go on as today."""
    (S, A), space = problem.space.shape, problem.space
    if isinstance(rule, np.ndarray | list):
        given = checked_policy(_stacked(rule, space), space, problem.criterion.horizon)
        given = given if problem.criterion.horizon else given[None]
        given = given[:1] if (given == given[0]).all() else given
        return np.pad(given if given.ndim == 3 else np.eye(A)[given], ((0, 0), (0, 0), (0, 1)))
    entries = sorted(_entries(rule, bool(space.groups)), key=lambda entry: entry[1])
    stages = problem.criterion.horizon if any(step > 1 for _, step, _ in entries) else 1
    if stages is None:
        raise ValueError("the rule changes with the step, so it needs a horizon")
    policy = np.tile(np.arange(A + 1) == A, (stages, S, 1)).astype(float)
    find_states, find_action = _state_finder(space), Lookup(space.actions)
    unknown = []
    seen: dict[tuple[int, int], np.ndarray] = {}
    for label, step, actions in entries:
        if not (states := find_states(label)):
            unknown.append(label)
        for state in (state for state in states if not space.terminal[state]):
            shares = _shares(label, actions, find_action, problem)
            if (seen.setdefault((state, step), shares) != shares).any():
                raise ValueError(f"the rule gives two different actions for {space.describe(state)}")
            if (forbidden := (shares[:A] > 0) & ~space.allowed[state]).any():
                raise ValueError(f"the rule plays {space.describe(state, forbidden.argmax())}, which is not allowed")
            policy[step - 1 :, state] = shares
    if unknown:
        if not seen:
            raise ValueError(f"the rule names the states {some_of(unknown)}, but the log has {some_of(space.states)}")
        warnings.warn(f"the log never reached these states of the rule: {some_of(unknown)}", stacklevel=3)
    policy[:, (policy[..., :A] == problem.model.today).all((0, 2))] = np.arange(A + 1) == A
    return policy


def with_roles(rule: Any, columns: Names | None) -> Any:
    """A table that has the log's own names for the group, the state or the action, with the roles' names instead."""
    if not isinstance(rule, pd.DataFrame):
        return rule
    for role, own in (columns or {}).items():
        if role in ("group", "state", "action") and role not in rule.columns:
            if isinstance(own, list) and set(own) <= set(rule.columns):
                rule = rule.assign(**{role: list(rule[own].itertuples(index=False, name=None))}).drop(columns=own)
            elif not isinstance(own, list):
                rule = rule.rename(columns={name: role for name in rule.columns if plain(name) == plain(own)})
    return rule


def _stacked(rule: Any, space: MDPSpec) -> Any:
    """Action indices `[G, S]` or `[G, H, S]`, as a policy over the stacked states. Other arrays stay as they are."""
    given, S = np.asarray(rule), space.member_shape[0]
    if (
        space.groups
        and given.dtype.kind in "iu"
        and given.ndim in (2, 3)
        and (len(given), given.shape[-1]) == (space.groups, S)
    ):
        return np.concatenate(list(given), -1)
    return rule


def _state_finder(space: MDPSpec) -> Callable[[Hashable], list[int]]:
    """With groups, a label means a pair of a group and a state, or else that state in every group."""
    S, find_state, find_group = space.member_shape[0], Lookup(space.member.states), Lookup(space.group_labels)

    def find(label: Hashable) -> list[int]:
        if space.groups and isinstance(label, tuple) and len(label) == 2:
            group, state = find_group(label[0]), find_state(label[1])
            if group is not None and state is not None:
                return [group * S + state]
        return [] if (state := find_state(label)) is None else list(range(state, space.shape[0], S))

    return find


def _entries(rule: Any, has_groups: bool) -> list[_Entry]:
    if rule is None:
        return []
    if isinstance(rule, Evaluation):
        states, actions, is_changed = rule.space.states, rule.space.actions, rule.changes
        rules = rule.probabilities.reshape(-1, *rule.space.shape)
        is_new = np.diff(rules, axis=0, prepend=np.nan).any(-1) & is_changed
        return [
            (states[s], h + 1, dict(zip(actions, rules[h, s], strict=True))) for h, s in np.argwhere(is_new).tolist()
        ]
    if isinstance(rule, Mapping | pd.Series):
        return [(state, 1, actions) for state, actions in rule.items()]
    if not isinstance(rule, pd.DataFrame):
        raise TypeError(f"a rule is a mapping from states to actions, a table, an array or None, not {rule!r:.100}")
    names = {str(name).strip().casefold(): name for name in rule.columns}
    if "group" in names and not has_groups:
        raise ValueError("the rule has a group column, but the log or its prior has no groups")
    table = rule.set_index(names["state"]) if "state" in names else rule
    if "group" in names:
        table = table.set_index([names["group"], table.index])
    if "action" not in names:
        return [(state, 1, row.dropna().to_dict()) for state, row in table.iterrows()]
    if "advice" in names:
        table = table[~table[names["advice"]].astype(str).str.strip().str.casefold().isin([AS_TODAY, NO_DATA])]
    steps = pd.to_numeric(table[names["from_step"]]) if "from_step" in names else np.ones(len(table))
    if not ((steps >= 1) & (steps % 1 == 0)).all():
        raise ValueError("the rule's from_step must hold whole numbers, counted from 1")
    return list(zip(table.index, map(int, steps), table[names["action"]], strict=True))


def _shares(state: Hashable, actions: Any, find: Lookup, problem: Problem) -> np.ndarray:
    """`[A + 1]`, from an action, a mapping from actions to probabilities, or nothing, which means as today."""
    A = problem.space.shape[1]
    if not isinstance(actions, Hashable | Mapping | pd.Series):
        raise TypeError(f"in state {state!r}, give an action or a mapping from actions to probabilities, not {actions}")
    given = dict(actions) if isinstance(actions, Mapping | pd.Series) else {actions: 1}
    shares: dict[int, float] = defaultdict(float)
    for action, share in given.items():
        if not isinstance(share, numbers.Real) or not 0 <= float(share) <= 1:
            raise ValueError(f"in state {state!r}, the rule gives action {action!r} the probability {share!r}")
        is_blank = action is None or action is pd.NA or action != action or action == ""
        if (index := A if is_blank else find(action)) is not None:
            shares[index] += float(share)
        elif share:
            known = some_of(problem.space.actions)
            raise ValueError(f"in state {state!r}, the rule takes action {action!r}, but the actions are {known}")
    result = np.bincount(list(shares or [A]), list(shares.values()) or [1.0], A + 1)
    if abs(result.sum() - 1) > SUM_TOLERANCE:
        raise ValueError(f"in state {state!r}, the rule's probabilities sum to {result.sum():.6g}, not 1")
    return result / result.sum()
