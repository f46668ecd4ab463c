"""Agents plan exactly: in an MDP that they know, rounding never costs them the best action."""

import functools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpsrl_ppl as cp
from cpsrl_ppl.planning.world import World
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.spec.mdp import MDP
from cpsrl_ppl.spec.mdp_spec import make_spec

S = 20


def corridor(prize):
    """Both actions move right, and action 1 costs less. The last step pays the prize."""
    rewards = np.tile([-0.02, -0.01], (S, 1))
    rewards[S - 2] += prize
    rows = np.eye(S)[np.minimum(np.arange(S) + 1, S - 1), None].repeat(2, 1)
    return cp.MDP(rows, rewards, np.eye(S)[0], terminal=np.arange(S) == S - 1)


def first_actions(prior, protocol, **options):
    team = cp.Coordinator(prior, protocol, **options)
    return [int(team.act(state)) for state in range(team.space.shape[0] - 1)]


@pytest.mark.parametrize("prize", [1e6, 1e11])
def test_a_large_prize_does_not_hide_small_costs(prize):
    env = corridor(prize)
    for strategy in ("thompson", "seed", "optimistic", "ucrl"):
        assert first_actions(lambda: env, cp.Episodic(S), strategy=strategy) == [1] * (S - 1)
    run = cp.simulate(lambda: env, cp.Episodic(S), env=env, agents=1, episodes=3)
    assert run.experience().visits[:, 0].sum() == 0


@pytest.mark.parametrize("protocol", [cp.Episodic(2), cp.Continuing()])
@pytest.mark.parametrize("concentration", [None, 1e24])
def test_rows_that_are_known_or_all_but_known_are_not_rounded(protocol, concentration):
    chance = 0.3 + np.array([0, 1e-9])  # of the state that pays
    rows, rewards = np.tile(np.stack([1 - chance, chance], -1), (2, 1, 1)), np.array([[0.0, 0], [1, 1]])
    prior = cp.priors.dirichlet(2, 2, concentration * rows, rewards) if concentration else lambda: cp.MDP(rows, rewards)
    assert first_actions(prior, protocol) == [1]


@given(st.integers(0, 2**32), st.sampled_from([12, 70]), st.sampled_from([0.02, 1.0]), st.sampled_from([0, 1e8]))
@with_float64
def test_drawn_rows_get_the_best_policy_however_close_the_rivals(seed, S, concentration, offset):
    """In half the cases, two actions of each state differ by less than float32 could tell."""
    rng, horizon = np.random.default_rng(seed), 40
    weights, rewards = (
        rng.gamma(concentration, size=(S, 3, S)).astype(np.float32) + np.float32(1e-30),
        rng.random((S, 3)),
    )
    if seed % 2:
        weights[:, 1], rewards[:, 1] = 3 * weights[:, 0], rewards[:, 0] + rng.normal(0, 1e-7, S)
    rewards += offset
    policy, values = _policy(MDP.assemble(make_spec(cp.Support.full(S, 3)), weights, rewards), horizon), np.zeros(S)
    for rule in policy[::-1]:
        q = (rewards - offset) + weights @ values / weights.sum(-1, dtype=float)
        values = q.max(-1)
        np.testing.assert_allclose(q[np.arange(S), rule], values, rtol=1e-13)


@functools.partial(jax.jit, static_argnums=1)
def _policy(mdp, horizon):
    return cp.Episodic(horizon).solve(World.of(mdp))[0]
