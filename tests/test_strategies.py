"""Each comparison with a distribution fails by chance once in 10⁶, and there are under 30."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import optimize, stats

import cpsrl_ppl as cp
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.planning import stationary
from cpsrl_ppl.planning.extended import ExtendedWorld
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.team.strategies import NAMED, UCRL, Optimistic, Seed, View

LEVEL = 1e-6


def logged(seed, size):
    rng = np.random.default_rng(seed)
    states, actions, after = (
        rng.integers(3, size=size),
        rng.integers(2, size=size),
        rng.choice(3, size, p=[0.7, 0.3, 0]),
    )
    return states, actions, rng.integers(2, size=size).astype(float), after


def view_of(prior, experience, **rest):
    model = jax.device_put(prior.model)
    return replace(View.of(model.given(jax.device_put(prior.accept(experience))), jnp.zeros(0), False), **rest)


@pytest.mark.parametrize("name", sorted(NAMED.keys() - {"greedy"}))  # which never explores, and so may not learn
@pytest.mark.slow
def test_our_strategies_conform(name):
    cp.check_strategy(name)  # it raises AssertionError, as the next test shows


def test_a_strategy_that_breaks_the_rules_does_not():
    @dataclass(frozen=True)
    class Unmasked(cp.Strategy):
        name = "unmasked"

        def world(self, view, key):
            world = view.sample(key)
            return replace(world, rewards=jnp.where(world.rewards > -jnp.inf, world.rewards, 9.0))

    with pytest.raises(AssertionError, match="unmasked plays an action that is not allowed"):
        cp.check_strategy(Unmasked())
    with pytest.raises(AssertionError, match="does not learn"):
        cp.check_strategy(UCRL(scale=1e6), (cp.Episodic(6),))


@pytest.mark.parametrize("sparse", [False, True])
@with_float64
def test_the_inner_maximum_of_ucrl_equals_a_linear_program(sparse):
    rng, (S, A, K) = np.random.default_rng(0), (6, 3, 4 if sparse else 6)
    successors = np.sort(rng.random((S, A, S)).argsort(-1)[..., :K])
    possible = (rng.random((S, A, K)) < 0.8) | (np.arange(K) == 0)
    rows = rng.random((S, A, K)) * possible
    rows /= rows.sum(-1, keepdims=True)
    radius, values = rng.uniform(0, 2.2, (S, A)), rng.normal(size=S)
    parts = rows, np.ones((S, A)), successors if sparse else None, None, np.zeros(S, bool), None
    found = jax.jit(ExtendedWorld.expected)(ExtendedWorld(*parts, radius, possible, 0), values)
    for s, a in np.ndindex(S, A):
        # The variables are the mass added to each successor, and the mass taken from each.
        ahead = values[successors[s, a]]
        bounds = [(0, float(p)) for p in possible[s, a]] + [(0, p) for p in rows[s, a]]
        best = optimize.linprog(
            np.r_[-ahead, ahead], [np.ones(2 * K)], [radius[s, a]], [np.repeat([1, -1], K)], [0], bounds
        )
        assert float(found[s, a]) == pytest.approx(rows[s, a] @ ahead - best.fun)


@with_float64
def test_optimistic_sampling_solves_the_explicit_extended_mdp():
    experience = cp.Experience.from_transitions(*logged(0, 600), shape=(3, 2))
    rewards, threshold = np.random.default_rng(0).random((3, 2)), float(np.median(experience.visits))
    view = view_of(compile_prior(cp.priors.dirichlet(3, 2, rewards=rewards)), experience)
    world = jax.jit(lambda key: Optimistic(3, threshold).world(view, key).as_float64())(jax.random.key(0))
    rows = np.asarray(world.weights * world.scale[..., None])
    explicit = cp.plan(cp.MDP(rows, np.tile(rewards, 3)))
    np.testing.assert_allclose(jax.jit(stationary.solve)(world).gain, explicit.values)
    assert explicit.value >= max(cp.plan(cp.MDP(rows[:, 2 * j : 2 * j + 2], rewards)).value for j in range(3)) - 1e-12

    seen = experience.visits[..., None]
    p, slack = experience.counts / seen, 3 * np.log(12) / seen
    extra = rows - np.tile(p - np.minimum(p, np.sqrt(p * slack) + slack), (3, 1))
    rare = np.tile(experience.visits < threshold, 3)
    np.testing.assert_allclose(np.sort(extra[rare])[:, :2], 0, atol=1e-6)
    assert (np.sort(extra[~rare])[:, 1] > 1e-3).all()


def test_the_theorems_threshold():
    assert round(Optimistic.theory(6, 2, 10**5).threshold) == 226_186


@pytest.mark.parametrize("family", ["normal-gamma", "bernoulli"])
@with_float64
def test_moved_seeds_have_the_exact_posterior_and_stay_close(family):
    prior = compile_prior(cp.priors.dirichlet(3, 2, 0.2, family))
    before = cp.Experience.from_transitions(*logged(0, 30), shape=(3, 2))
    after = before.including(*logged(1, 20))
    old, new = view_of(prior, before), view_of(prior, after, earlier=prior.accept(before))

    def agent(key):
        first, second = jax.random.split(key)
        memory = Seed().remember(old, first)
        moved = Seed().remember(replace(new, memory=memory), second)
        worlds = Seed().world(replace(old, memory=memory), key), Seed().world(replace(new, memory=moved), key)
        return [(world.weights[0, 0] * world.scale[0, 0], world.rewards[0, 0]) for world in worlds]

    (first_row, first_mean), (row, mean) = jax.jit(lambda k: jax.lax.map(agent, k))(
        jax.random.split(jax.random.key(0), 20_000)
    )
    shapes, n, average = 0.2 + after.counts[0, 0], after.visits[0, 0], after.rewards.mean[0, 0]
    for own, column in zip(shapes, np.asarray(row).T, strict=True):
        assert stats.kstest(column, stats.beta(own, shapes.sum() - own).cdf).pvalue > LEVEL
    rate = 1 + (n * average * (1 - average) + n / (n + 1) * average**2) / 2
    student = stats.t(2 + n, n * average / (n + 1), np.sqrt(rate / (1 + n / 2) / (n + 1)))
    exact = stats.beta(1 + n * average, 1 + n - n * average) if family == "bernoulli" else student
    assert stats.kstest(np.asarray(mean), exact.cdf).pvalue > LEVEL
    assert min(np.corrcoef(first_row[:, 0], row[:, 0])[0, 1], np.corrcoef(first_mean, mean)[0, 1]) > 0.4


def test_seed_refuses_a_prior_that_needs_nuts():
    def prior():
        return cp.MDP(np.ones((1, 1, 1)), dist.Poisson(numpyro.sample("rate", dist.LogNormal().expand([1, 1]))))

    with pytest.raises(ValueError, match="needs a conjugate prior, and rate would go to a sampler"):
        cp.simulate(prior, cp.Episodic(2), agents=1, episodes=1, strategy="seed")


def test_settings_that_equality_would_not_see_are_refused():
    class Loose(cp.Strategy):
        name = "loose"

        def __init__(self, bonus):
            self.bonus = bonus

    with pytest.raises(TypeError, match="dataclass"):
        cp.check_strategy(Loose(1.0))
