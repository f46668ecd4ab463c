"""The model of a log under a user's own prior."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..inference.prior import CompiledPrior
from ..planning.planner import plan
from ..results.posterior import Posterior
from ..runtime.arrays import to_host, with_float64
from ..spec.experience import Experience
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.steps import validate
from .improvement import Doubt
from .rows import Rows
from .tabular import Criterion, Tabular, by_state, with_today

_BATCH_CELLS = 2**24
_DRAWS, _PLANNED_DRAWS = (200, 2000), (50, 1000)  # for a large MDP, and a small one
_LEARNT = 0.7  # an untried action has evidence once its standard error is down to this share of the prior's


@dataclass(frozen=True, eq=False)
class Bayesian:
    rows: Rows  # in the prior's states and actions
    space: MDPSpec  # the prior's, with the starts and terminal states that apply
    criterion: Criterion
    prior: CompiledPrior
    seed: int
    before: "Bayesian | None" = None  # the same with no rows

    @classmethod
    def of(cls, rows: Rows, *others: Any) -> Self:
        return replace(cls(rows, *others), before=cls(rows.take(np.arange(0)), *others))

    @cached_property
    def posterior(self) -> Posterior:
        steps, _ = validate(self.rows.finished.steps, self.prior.space, "the log holds")
        return Posterior(self.prior, Experience.empty(self.prior.space).merge(steps), self.seed)

    @cached_property
    def today(self) -> np.ndarray:
        """Where the log never acted, actions are taken as often as in the whole log."""
        usual = self.space.allowed * (self.rows.visits.sum(0) + np.finfo(float).eps)
        return np.where(self.rows.visits.any(-1, keepdims=True), self.rows.shares, usual / usual.sum(-1, keepdims=True))

    @cached_property
    @with_float64
    def mdp(self) -> Tabular:
        """The posterior mean: exact for a conjugate prior, and else the average of draws."""
        model, space, (S, A) = self.prior.model, self.space, self.space.shape
        if model.latents:
            means = ((mdps.rows.mean(0), mdps.mean_rewards.mean(0)) for mdps in self._draws())
            mean = MDP.assemble(space, *(np.mean(part, 0) for part in zip(*means, strict=True)))
        else:
            transitions, payoffs = to_host(model.given(model.trimmed(self.posterior.experience)).beliefs(None))
            mean = MDP.assemble(space, transitions.mean(), payoffs.mean())
        s, a, k = np.nonzero((mean.rows > 0) & space.playable[..., None])
        chances = mean.rows[s, a, k] / mean.rows.sum(-1, dtype=float)[s, a]
        rows = sparse.csr_array((chances, (s * A + a, space.support.successors[s, a, k])), (S * A, S))
        paid = (self.today * mean.mean_rewards).sum(-1, keepdims=True)
        rewards = np.hstack([np.where(space.allowed, mean.mean_rewards, paid), paid])
        return Tabular.of(with_today(rows, by_state(self.today) @ rows, space.allowed), rewards, self.criterion)

    def doubt(self, later: np.ndarray) -> Doubt:
        error, value_error = self._errors(later)
        has_evidence = self.rows.finished.visits > 0
        if self.before and (untried := self.space.playable & ~has_evidence).any():
            before = self.before._errors(later)[1]
            has_evidence = has_evidence | (untried & (value_error <= _LEARNT * before))
        return Doubt(np.ones(self.rows.shape), error, value_error, has_evidence, np.ones(len(later), bool))

    def value_draws(self, policy: np.ndarray) -> np.ndarray:
        """Of a policy that holds action probabilities `[T, S, A]`. Each call meets the same MDPs."""
        played = policy[0] if len(policy) == 1 else policy
        return np.concatenate([plan(mdps, policy=played, **self.criterion._asdict()).value for mdps in self._draws()])

    def probability_best(self, later: np.ndarray, among: np.ndarray) -> np.ndarray:
        """The share `[S, A]` of posterior draws in which each action is the best first step."""
        wins = np.zeros(self.space.shape)
        space = replace(self.space, allowed=np.where(among.any(-1, keepdims=True), among, self.space.allowed))
        for mdps in self._draws(_PLANNED_DRAWS):
            best = plan(MDP.assemble(space, mdps.rows, mdps.reward_model), **self.criterion._asdict()).policy
            np.add.at(wins, (np.arange(len(wins)), best[:, 0] if self.criterion.horizon else best), 1)
        return wins / wins.sum(-1, keepdims=True)

    def _errors(self, later: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The standard deviations over draws of each action's gain over today's mix, and of its own value."""
        later = self.criterion.gamma * (later - later[0])[self.space.support.successors]
        q = np.concatenate([mdps.mean_rewards + np.einsum("nsak,sak->nsa", mdps.rows, later) for mdps in self._draws()])
        q = np.where(self.space.playable, q - q[0], 0)
        return (q - (self.today * q).sum(-1, keepdims=True)).std(0), q.std(0)

    def _draws(self, limits: tuple[int, int] = _DRAWS) -> Iterator[MDP]:
        """More draws the smaller the MDP, in batches of one size so that each function compiles once."""
        cells = math.prod(self.space.support.shape)
        draws = min(max(_BATCH_CELLS // cells, limits[0]), limits[1])
        count = min(draws, -(-draws * cells // _BATCH_CELLS))
        for seed in range(count):
            size = -(-draws // count)
            if (size, seed) not in self._latest:
                self._latest.clear()
                self._latest[size, seed] = self.posterior.draw(size, seed).mdps
            mdps = self._latest[size, seed]
            yield MDP.assemble(self.space, mdps.rows, mdps.reward_model)

    @cached_property
    def _latest(self) -> dict[tuple[int, int], MDP]:
        """The last batch of draws, which for a small MDP is the only one."""
        return {}
