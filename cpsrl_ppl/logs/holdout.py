"""Choosing a policy from a log, and valuing it honestly.

A plan exploits the noise in its data, so the same data overstate its value. The log is therefore dealt into two
halves: the policy is planned on one, and valued on the other.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from ..inference.prior import compile_prior
from ..planning.planner import plan
from ..ppl.tracing import PriorFunction
from ..priors.from_log import LogPrior, with_evident_endings
from ..results.posterior import Posterior, fit
from ..runtime.checks import whole_number
from ..spec.experience import Experience
from ..spec.labels import END, places
from ..spec.log import Log
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from .log import read_steps
from .recommendation import Recommendation
from .table import Names, Source
from .worlds import batches, mean_mdp, restricted, steps_that_matter

_EPISODE_LENGTHS, _LONGEST = 10, 1000  # the default horizon is this many mean episode lengths, up to this many steps
_VALUE_DRAWS = 200, 2000  # for a large MDP, and a small one
_NEGLIGIBLE = 1e-3  # a stationary policy is preferred if it loses at most this share of the rewards' range


def recommend(
    log: Source,
    prior: PriorFunction | None = None,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    min_visits: int = 1,
    seed: int = 0,
    columns: Names | None = None,
    decimal: str | None = None,
    exact_labels: bool = False,
) -> Recommendation:
    """The best policy among the actions that a log tried, and what it is worth.

    Args:
        log: a file or DataFrame, read as by `read_log` with `columns`, `decimal` and `exact_labels`.
        prior: by default, one that takes its states, actions, start and reward scale from the log.
        horizon, discount: the criterion. With neither, it is the total reward over ten times the mean length of an
            episode if the log's episodes end, and else the average reward.
        min_visits: leave out actions tried fewer times than this, unless none in their state was tried more.
    """
    if isinstance(log, Experience):
        raise TypeError("recommend needs the single steps: give it the log's path or DataFrame, not an Experience")
    min_visits, seed = whole_number("min_visits", min_visits), whole_number("seed", seed, 0)
    whole: Callable[[Experience, int], Posterior]
    steps, default = read_steps(log, columns, decimal, exact_labels), None
    if prior is None:
        steps = with_evident_endings(steps)
        default = LogPrior.of(steps)
        whole, experience = functools.partial(fit, default.for_part(steps)), steps.experience()
    else:
        compiled = compile_prior(prior)
        whole, experience = functools.partial(Posterior, compiled), compiled.accept(steps.experience())
    planning, held_out = steps.halves(seed)
    planned = Posterior(compile_prior(default.for_part(planning)) if default else compiled, planning.experience(), seed)

    space = _narrowed(planned.prior.space, steps, experience.visits, min_visits)
    if horizon is None and discount is None:
        horizon = _default_horizon(experience, space.terminal)
    criterion: dict[str, Any] = {"horizon": horizon, "discount": discount}
    expected = restricted(mean_mdp(planned), space)
    policy = _best_policy(expected, criterion)
    if horizon:  # shorten it for ranking first actions only: in some draws, episodes last far longer
        criterion["horizon"] = steps_that_matter(expected, policy, horizon)

    if default:  # only the chosen actions are drawn, which saves a factor of A
        valued, played = _of_chosen_actions(default, held_out, policy, seed)
        worlds = batches(valued, *_VALUE_DRAWS)
    else:
        valued, played = Posterior(compiled, held_out.experience(), seed), policy
        worlds = (restricted(mdps, space) for mdps in batches(valued, *_VALUE_DRAWS))
    values = np.concatenate([plan(mdps, policy=played, horizon=horizon, discount=discount).value for mdps in worlds])
    return Recommendation(policy, values, horizon, discount, space, experience, seed, whole, criterion)


def _narrowed(space: MDPSpec, log: Log, visits: np.ndarray, least: int) -> MDPSpec:
    """The space with the log's terminal states and only its tried actions; where none was tried, the first."""
    ends = [name for name, end in zip(log.state_names, log.terminal, strict=True) if end and name != END]
    terminal = np.array(space.terminal)
    terminal[places("state", ends, space.state_names, len(terminal))] = True
    most = visits.max(-1, keepdims=True)
    stand_in = np.arange(space.shape[1]) == space.allowed.argmax(-1, keepdims=True)
    return replace(space, allowed=np.where(most > 0, visits >= most.clip(max=least), stand_in), terminal=terminal)


def _default_horizon(experience: Experience, terminal: np.ndarray) -> int | None:
    transition_counts = experience.transition_counts[~terminal]
    episodes = transition_counts[terminal[experience.space.support.successors[~terminal]]].sum()
    return min(math.ceil(_EPISODE_LENGTHS * transition_counts.sum() / episodes), _LONGEST) if episodes else None


def _best_policy(mdp: MDP, criterion: dict[str, Any]) -> np.ndarray:
    best = plan(mdp, **criterion)
    if best.policy.ndim == 1:
        return best.policy
    loss = best.values - plan(mdp, policy=best.policy[0], **criterion).values
    return best.policy[0] if loss.max() <= _NEGLIGIBLE * np.ptp(mdp.mean_rewards[mdp.space.playable]) else best.policy


def _of_chosen_actions(default: LogPrior, log: Log, policy: np.ndarray, seed: int) -> tuple[Posterior, np.ndarray]:
    """The posterior of the MDP that has only this policy's actions, numbered afresh in each state; and the policy."""
    states = np.arange(log.shape[0])
    used = np.zeros(log.shape, bool)
    used[states, policy] = True
    number, choices = used.cumsum(-1) - 1, np.argsort(~used, kind="stable")[:, : used.sum(-1).max()]
    taken = log.part(used[log.steps.states, log.steps.actions])
    steps = taken.steps._replace(actions=number[taken.steps.states, taken.steps.actions])
    taken = replace(taken, steps=steps, action_names=tuple(range(choices.shape[1])))
    return fit(default.for_part(log, choices), taken.experience(), seed), number[states, policy]
