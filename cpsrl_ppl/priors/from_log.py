"""A conjugate prior that takes its states, actions and scales from a log.

Before its own data, an action is expected to do what all actions did in its state, with the weight of one step. It is
not expected to reach a state that it has never reached from there or from a state that leads there.
"""

import functools
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import sparse

from ..ppl.tracing import PriorFunction
from ..spec.log import Log, tally
from ..spec.mdp import MDP
from ..spec.statistics import Moments
from ..spec.support import Support
from .pooled import pooled_prior

_SURPRISE = 1e-9  # the concentration of any other move: enough to accept it, and too little for a plan to count on it
_DENSE_CELLS = 2**24  # above this, the other moves are only those of the state's other actions, and to terminal states
_MOST_SHARED_CELLS = 2000  # for groups, since NUTS samples each


def from_log(log: Log, initial: np.ndarray, is_open: bool = False) -> PriorFunction:
    """An open prior allows every action and move. Otherwise it has the tried actions and the expected moves."""
    (S, A), allowed = log.shape, _allowed(log, is_open)
    pooled, expected = _moves(log)
    moves = edges = sparse.coo_array(expected * allowed.reshape(-1, 1))
    moves.eliminate_zeros()
    if is_open:
        ends = sparse.csr_array(log.terminal[None] * 1.0)[np.zeros(S, int)]
        edges = sparse.coo_array((pooled + ends + sparse.eye_array(S)).tocsr()[np.arange(S).repeat(A)])
    is_dense = is_open and S * A * S <= _DENSE_CELLS
    support = Support.full(S, A) if is_dense else Support.from_edges(S, A, (*np.divmod(edges.row, A), edges.col))
    weights, (s, a) = _SURPRISE * support.mask, np.divmod(moves.row, A)
    weights[s, a, support.slots(s, a, moves.col)] = moves.data / moves.sum(-1)[moves.row]
    known: dict[str, Any] = {"initial": initial, "allowed": allowed, "terminal": log.terminal}
    known |= {"state_names": log.state_names, "action_names": log.action_names}
    return functools.partial(log_prior, weights, support, _reward_scales(log), known)


def pooled_from_log(log: Log, initial: np.ndarray | None = None, is_open: bool = False) -> PriorFunction:
    """`cp.priors.pooled` on the log's scales. Unless it is open, it has the tried actions and the expected moves."""
    assert log.group_names is not None
    (S, A), allowed = log.shape, _allowed(log, is_open)
    pairs, targets = (_moves(log)[1] * allowed.reshape(-1, 1)).nonzero()
    support = Support.full(S, A) if is_open else Support.from_edges(S, A, (*np.divmod(pairs, A), targets))
    if support.mask.size > _MOST_SHARED_CELLS:
        raise ValueError(
            f"pooling this log's groups would leave {support.mask.size:,} shared numbers to NUTS, and the default "
            f"prior stops at {_MOST_SHARED_CELLS:,}. Use coarser states, give a prior of your own, or take the groups "
            "together with columns={'group': None} or --column group="
        )
    scales, weights = _reward_scales(log), np.asarray(1 / S if is_open else 0.5)
    known = {"initial": initial, "allowed": allowed, "terminal": log.terminal, "group_names": log.group_names}
    known |= {"state_names": log.state_names, "action_names": log.action_names}
    family = "bernoulli" if "successes" in scales else "normal-gamma"
    return functools.partial(pooled_prior, len(log.group_names), weights, support, family, scales, known)


def log_prior(weights: np.ndarray, support: Support, scales: dict[str, Any], known: dict[str, Any]) -> MDP:
    rows, pairs = numpyro.sample("transitions", dist.Dirichlet(weights)), support.shape[:2]
    if "successes" in scales:
        rate = numpyro.sample("mean_reward", dist.Beta(scales["successes"], scales["failures"]).expand(pairs))
        return MDP(rows, dist.Bernoulli(rate), support=support, **known)
    spread = numpyro.sample("reward_precision", dist.Gamma(scales["shape"], scales["shape"]).expand(pairs)) ** -0.5
    mean = numpyro.sample("mean_reward", dist.Normal(scales["mean"], scales["scale"] * spread).expand(pairs))
    return MDP(rows, dist.Normal(mean, scales["noise"] * spread), support=support, **known)


def plausible_spread(rewards: np.ndarray) -> float:
    """Of mean rewards: as wide as single ones, but no wider than the way from their mean to the nearer extreme.

    So click rates around 0.005 differ by about 0.005, and not by a click's standard deviation of 0.07.
    """
    mean = rewards.mean()
    return max(min(rewards.std(), mean - rewards.min(), rewards.max() - mean), 0.0)


def _allowed(log: Log, is_open: bool) -> np.ndarray:
    tried = np.bincount(log.pairs, minlength=np.prod(log.shape)).reshape(log.shape) > 0
    return tried | ~tried.any(-1, keepdims=True) | is_open


def _moves(log: Log) -> tuple[sparse.csr_array, sparse.csr_array]:
    """Counts of each state's next states `[S, S]`; and `[S * A, S]`, those that each action is expected to reach."""
    (S, A), steps = log.shape, log.steps
    pooled = tally(steps.states, steps.next_states, (S, S))
    by_action = tally(steps.states, steps.actions * np.int64(S) + steps.next_states, (S, A * S))
    nearby = (pooled.T + sparse.eye_array(S)).tocsr()
    reached = sparse.csr_array((nearby @ by_action).reshape(S * A, S) > 0)
    never_left = sparse.diags_array(1.0 * (pooled.sum(-1) == 0))
    pooled = sparse.csr_array(pooled + never_left @ (nearby @ pooled + sparse.eye_array(S)))
    everything = pooled[np.arange(S).repeat(A)]
    expected = everything * reached
    return pooled, sparse.csr_array(expected + everything * (expected.sum(-1) == 0)[:, None])


def _reward_scales(log: Log) -> dict[str, Any]:
    """Each pair's mean is centred on its state's. The rarer the rewards that make up the noise, the more of the noise's
    size is shared, so that a pair that has paid nothing so far is not taken to be certain."""
    rewards = log.steps.rewards
    seen, overall = Moments.of(log.pairs, rewards, log.shape), rewards.mean()
    spread = rewards.std() if np.ptp(rewards) else abs(overall) or 1.0
    variance = (seen.sum_sq_dev.sum() + spread**2) / (len(log) - np.count_nonzero(seen.count) + 1)
    between = (seen.count * (seen.mean - overall) ** 2).sum() - variance * np.count_nonzero(seen.count)
    scale = max(plausible_spread(rewards), np.sqrt(max(between, 0) / len(log))) if np.ptp(rewards) else spread
    if np.isin(rewards, (0, 1)).all():
        rate = (rewards.sum() + 0.5) / (len(log) + 1)
        weight = max(rate * (1 - rate) / min(scale, np.sqrt(rate)) ** 2, 2)
        by_state = ((seen.count * seen.mean).sum(-1) + weight * rate) / (seen.count.sum(-1) + weight)
        return {"successes": weight * by_state[:, None], "failures": weight * (1 - by_state[:, None])}
    by_state = ((seen.count * seen.mean).sum(-1) + overall) / (seen.count.sum(-1) + 1)
    kurtosis = np.mean(((rewards - seen.mean.ravel()[log.pairs]) ** 2 / variance) ** 2)
    scales = {"mean": by_state[:, None], "scale": scale, "noise": np.sqrt(variance), "shape": max(kurtosis, 3) / 2}
    return {name: np.asarray(value) for name, value in scales.items()}
