"""What `evaluate` and `recommend` return."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..inference.prior import compile_prior
from ..ppl.tracing import PriorFunction
from ..priors.from_log import from_log, pooled_from_log
from ..results.posterior import Posterior
from ..spec.experience import Experience
from ..spec.labels import some_of
from ..spec.mdp_spec import MDPSpec
from .assessment import Assessment, action_probabilities
from .assumptions import assumptions
from .bayesian import Bayesian
from .doubly_robust import DoublyRobust
from .improvement import Choice
from .problem import Problem
from .tabular import Policy

CHANGE, AS_TODAY, NO_DATA = "change", "as today", "no data"
_SHOWN_SHARES = 3


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What a policy is worth, beside the one that wrote the log. Intervals are central, and hold 90%."""

    problem: Problem
    choices: Policy
    assessment: Assessment

    @property
    def value(self) -> float:
        return self.assessment.policy.value

    @property
    def interval(self) -> tuple[float, float]:
        return self.assessment.policy.interval

    @property
    def values(self) -> np.ndarray:
        """Equally likely values, as for a histogram."""
        return self.assessment.policy.draws

    @property
    def logged_value(self) -> float:
        return self.assessment.today.value

    @property
    def logged_interval(self) -> tuple[float, float]:
        return self.assessment.today.interval

    @property
    def uplift(self) -> float:
        """The value less that of the logged policy."""
        return self.assessment.uplift.value

    @property
    def uplift_interval(self) -> tuple[float, float]:
        return self.assessment.uplift.interval

    @property
    def probability_better(self) -> float:
        """That the uplift is above 0. For the logged policy itself it is 0."""
        return float(np.mean(self.assessment.uplift.draws > 0))

    @property
    def doubly_robust(self) -> DoublyRobust | None:
        """A second opinion, if the log has the probabilities of its actions."""
        return self.assessment.doubly_robust

    @property
    def horizon(self) -> int | None:
        return self.problem.criterion.horizon

    @property
    def discount(self) -> float | None:
        return self.problem.criterion.discount

    @property
    def criterion(self) -> str:
        return str(self.problem.criterion)

    @property
    def starts(self) -> str:
        """Where the start distribution, `space.initial`, came from."""
        return self.problem.starts.source

    @property
    def assumptions(self) -> list[str]:
        fixed = "The rule is taken as given. If it was chosen by looking at this log, its value is overstated."
        return [*assumptions(self.problem, self.assessment), fixed]

    @property
    def space(self) -> MDPSpec:
        return self.problem.space

    @property
    def experience(self) -> Experience:
        return self.problem.experience

    @property
    def probabilities(self) -> np.ndarray:
        """The policy as `[S, A]`, or `[H, S, A]` if it changes with the step. Zeros where no action is known."""
        rules = action_probabilities(self.choices, self.problem.model.today)
        return rules[0] if len(rules) == 1 else rules

    @property
    def today(self) -> pd.DataFrame:
        """The logged policy: by state, the share of each action."""
        return self._by_action(np.where(self._acted[:, None], self.problem.rows.shares, np.nan))

    @property
    def table(self) -> pd.DataFrame:
        """For each state: the first action, whether that is a change, today's actions, and the evidence."""
        states, visits = np.arange(self.space.shape[0]), self.problem.rows.visits
        action, changes = self._first_actions, self.changes
        advice = np.where(changes, CHANGE, np.where(self._acted, AS_TODAY, NO_DATA))
        columns = {
            "action": np.where(advice == NO_DATA, None, self._actions[action]),
            **self._more_columns(action),
            "visits": visits[states, action],
            "advice": advice,
            "today": self._today_in_words,
        }
        return pd.DataFrame(columns, self._states)[~self.space.terminal]

    @cached_property
    def changes(self) -> np.ndarray:
        """`[S]`: where the policy departs from today's."""
        kept = self.choices == self.space.shape[1] if self.choices.ndim == 2 else self.choices[..., -1] == 1
        return ~kept.all(0) & ~self.space.terminal

    @property
    def prior(self) -> PriorFunction:
        """For going on from the log, in a live team or in `simulate`. The default admits any action and move."""
        if log := self.problem.pooled_log:
            return pooled_from_log(log, self.space.initial.reshape(-1, log.shape[0]).sum(0), is_open=True)
        return self.problem.user_prior or from_log(self.problem.log, self.space.initial, is_open=True)

    @cached_property
    def posterior(self) -> Posterior:
        """Given the whole log. By default it has only the actions that were tried, and moves like those seen."""
        if isinstance(model := self.problem.model, Bayesian):
            return model.posterior
        return Posterior(
            compile_prior(from_log(self.problem.log, self.space.initial)), self.experience, self.problem.seed
        )

    @property
    def occupancy(self) -> np.ndarray:
        """`[S]`: the share of the policy's steps that fall in each state."""
        steps = self.assessment.use.sum(-1) * ~self.space.terminal
        return steps / (steps.sum() or 1)

    def in_words(self, shares: np.ndarray) -> str:
        """A mix of actions `[A]`, as in "keep (97%), replace (3%)"."""
        used = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
        if len(used) == 1:
            return str(self._actions[used[0]])
        return some_of(used.tolist(), _SHOWN_SHARES, lambda a: f"{self._actions[a]} ({percent(shares[a])})")

    def __repr__(self) -> str:
        value, uplift = ("{:.4g} ({:.4g} to {:.4g})".format(x.value, *x.interval) for x in self.assessment[:3:2])
        figures = f"value={value}, uplift={uplift}, probability_better={self.probability_better:.2f}"
        return f"{type(self).__name__}({figures}, criterion={self.criterion!r}, starts={self.starts!r})"

    @property
    def _first_actions(self) -> np.ndarray:
        return action_probabilities(self.choices[:1], self.problem.model.today)[0].argmax(-1)

    def _more_columns(self, action: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def _by_action(self, table: np.ndarray) -> pd.DataFrame:
        actions = pd.Index(self._actions, name="action", tupleize_cols=False)
        return pd.DataFrame(table, self._states, actions)[~self.space.terminal]

    @property
    def _acted(self) -> np.ndarray:
        return self.problem.rows.visits.any(-1)

    @cached_property
    def _today_in_words(self) -> list[str]:
        mixes, which = np.unique(self.problem.rows.shares, axis=0, return_inverse=True)
        words = list(map(self.in_words, mixes))
        return [words[mix] for mix in which.ravel()]

    @cached_property
    def _states(self) -> pd.Index:
        states = pd.Index(self.space.member.states, name="state", tupleize_cols=False)
        if self.space.groups is None:
            return states
        groups = pd.Index(self.space.group_labels, name="group", tupleize_cols=False)
        return pd.MultiIndex.from_arrays([groups.repeat(len(states)), states[np.tile(range(len(states)), len(groups))]])

    @cached_property
    def _actions(self) -> np.ndarray:
        return np.fromiter(self.space.actions, object)


@dataclass(frozen=True, eq=False, repr=False)
class Recommendation(Evaluation):
    """A policy chosen from a log. Its value and uplift are free of the optimism of that choice."""

    choice: Choice
    candidates: np.ndarray  # [S, A]: the actions to which it could have changed

    @property
    def policy(self) -> np.ndarray:
        """Action indices `[S]`, or `[H, S]` if they change with the step. With groups, an axis by group comes first.

        Where the advice is to go on with a mix of actions, this has the safest one, and `probabilities` the mix.
        """
        actions = self.choice.actions
        actions = actions[0] if len(actions) == 1 else actions
        groups = self.space.groups
        return actions if groups is None else np.moveaxis(actions.reshape(*actions.shape[:-1], groups, -1), -2, 0)

    @property
    def assumptions(self) -> list[str]:
        return list(assumptions(self.problem, self.assessment))

    @cached_property
    def space(self) -> MDPSpec:  # type: ignore[override]
        """Its allowed actions are those that the advice takes or could have changed to."""
        space, allowed = self.problem.space, self.candidates | (self.problem.model.today > 0)
        allowed[np.arange(len(allowed)), self.choice.actions] = True
        return replace(space, allowed=allowed)

    @property
    def schedule(self) -> pd.DataFrame:
        """In each state, an action holds from its step, counted from 1, until the next one's.

        States that go on with a mix of actions, or have no data, are left out.
        """
        rules, is_single = self.choice.actions.T, self.changes | (self.problem.rows.shares == 1).any(-1)
        state, step = np.nonzero((np.diff(rules, prepend=-1) != 0) & is_single[:, None])
        return pd.DataFrame({"from_step": step + 1, "action": self._actions[rules[state, step]]}, self._states[state])

    @property
    def probability_best(self) -> pd.DataFrame:
        """By state, the chance that each action is the best first step. NaN unless it and a rival have evidence."""
        return self._by_action(self._chances)

    @cached_property
    def _chances(self) -> np.ndarray:
        model = self.problem.model
        chances = model.probability_best(model.mdp.values(self.choices)[1], self.candidates)
        return np.where(self.candidates & (self.candidates.sum(-1, keepdims=True) > 1), chances, np.nan)

    @property
    def _first_actions(self) -> np.ndarray:
        return self.choice.actions[0]

    def _more_columns(self, action: np.ndarray) -> dict[str, np.ndarray]:
        return {"probability_best": self._chances[np.arange(len(action)), action]}


def percent(share: float) -> str:
    """Never rounded to certainty."""
    return "under 1%" if 0 < share < 0.005 else "over 99%" if 0.995 <= share < 1 else f"{share:.0%}"
