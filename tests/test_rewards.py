"""Families of rewards. Each comparison with a distribution fails by chance once in 10⁶, and there are under 30."""

from dataclasses import replace

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import integrate, special, stats
from test_strategies import view_of

import cpsrl_ppl as cp
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.runtime.arrays import with_float64

LEVEL = 1e-6
ONE = np.ones((1, 2, 1))
RATES = {"exponential": (dist.Exponential, [0.5, 0.0, 3.25]), "poisson": (dist.Poisson, [4.0, 0.0, 7.0])}


def paid(rewards):
    zeros = np.zeros(len(rewards), int)
    return cp.Experience.from_transitions(zeros, zeros, rewards, zeros, shape=(1, 2))


def rate_prior(family, shape=2.0, rate=3.0):
    return lambda: cp.MDP(ONE, family(numpyro.sample("rate", dist.Gamma(shape, rate).expand([1, 2]))))


def exact_rate(name, rewards):
    events, exposure = (len(rewards), sum(rewards)) if name == "exponential" else (sum(rewards), len(rewards))
    return stats.gamma(2 + events, scale=1 / (3 + exposure))


@pytest.mark.parametrize("name", RATES)
def test_a_gamma_rate_has_its_closed_form(name):
    family, rewards = RATES[name]
    posterior = cp.fit(rate_prior(family), paid(rewards))
    rates, means = posterior.sample_sites(4000)["rate"][:, 0], posterior.sample(4000).mean_rewards[:, 0]
    assert posterior.route == "conjugate"
    assert stats.kstest(rates[:, 0], exact_rate(name, rewards).cdf).pvalue > LEVEL
    assert stats.kstest(rates[:, 1], exact_rate(name, []).cdf).pvalue > LEVEL
    power = -1 if name == "exponential" else 1
    np.testing.assert_allclose(means, rates**power)
    log = pd.DataFrame({"state": 0, "action": 0, "reward": rewards, "next_state": 0})
    model = cp.evaluate(log, None, rate_prior(family), horizon=1).problem.model.mdp
    assert model.value(model.as_today, np.ones(1)) == pytest.approx(
        exact_rate(name, rewards).expect(lambda x: x**power)
    )


@pytest.mark.parametrize("name", RATES)
@with_float64
def test_a_gamma_rates_evidence_equals_quadrature(name):
    family, rewards = RATES[name]
    model = compile_prior(rate_prior(family)).model

    def joint(rate):
        each = stats.expon.pdf(rewards, scale=1 / rate) if name == "exponential" else stats.poisson.pmf(rewards, rate)
        return each.prod() * exact_rate(name, []).pdf(rate)

    constant = special.gammaln(np.add(rewards, 1)).sum() if name == "poisson" else 0
    found = model.rewards.log_evidence(model.trimmed(paid(rewards)))
    assert found - constant == pytest.approx(np.log(integrate.quad(joint, 0, 50, epsabs=0)[0]))


@pytest.mark.parametrize("name", RATES)
@with_float64
def test_a_moved_seed_has_a_gamma_rates_posterior(name):
    (family, rewards), seed = RATES[name], cp.strategies.Seed()
    prior = compile_prior(rate_prior(family))
    old, new = view_of(prior, paid(rewards[:1])), view_of(prior, paid(rewards), earlier=paid(rewards[:1]))

    def agent(key):
        first, second = jax.random.split(key)
        return seed.remember(replace(new, memory=seed.remember(old, first)), second)["rewards"]

    noise = jax.jit(jax.vmap(agent))(jax.random.split(jax.random.key(0), 4000))
    rates = new.rewards.realise(noise).sites["rate"][:, 0, 0]
    assert stats.kstest(np.asarray(rates), exact_rate(name, rewards).cdf).pvalue > LEVEL


@pytest.mark.slow
@pytest.mark.parametrize("name", RATES)
def test_teams_are_calibrated_under_a_gamma_rate_on_each_route(name):
    """These fail by chance four times in 1,000."""
    family = RATES[name][0]

    def hierarchical():
        return rate_prior(family, 3.0, numpyro.sample("scale", dist.LogNormal(0.0, 0.5)))()

    assert list(cp.routes(hierarchical)["route"]) == ["nuts", "collapsed"]
    for prior in (rate_prior(family), hierarchical):
        assert cp.calibrate(prior, cp.Episodic(3), episodes=5, replications=60).p_value > 0.001


def located(family):
    return lambda: cp.MDP(ONE, family(numpyro.sample("x", dist.LogNormal(0.0, 0.3).expand([1, 2]))))


@pytest.mark.parametrize(
    ("family", "good", "bad", "message"),
    [
        (dist.Exponential, 0.0, -0.01, "only values from 0 upwards"),
        (dist.Poisson, 3.0, 2.5, "only whole numbers"),
        (dist.LogNormal, 1e-9, 0.0, "from just above 0"),
        (dist.HalfNormal, 0.5, -1e-9, "upwards"),
        (lambda x: dist.Beta(x, 2.0), 0.5, 1.0, "to 0.99"),
        (lambda x: dist.Binomial(5, logits=x), 5.0, 6.0, "whole numbers from 0 to 5"),
        (lambda x: dist.Uniform(-1.0, x), -1.0, -1.5, "from -1 upwards"),
        (lambda x: dist.TruncatedNormal(x, 1.0, low=1.0), 2.0, 0.5, "upwards"),
        (dist.Normal, -1e100, 1e200, "overflow"),
    ],
)
def test_a_reward_that_the_family_cannot_give_is_refused_by_every_interface(family, good, bad, message):
    prior = located(family)
    team = cp.Coordinator(prior, cp.Episodic(1))
    team.observe(0, 0, good, 0)
    log = pd.DataFrame({"state": 0, "action": [0, 1], "reward": [good, bad], "next_state": 0})
    attempts = [
        lambda: team.observe(0, 0, bad, 0),
        lambda: cp.fit(prior, paid([good, bad])),
        lambda: cp.recommend(log, prior),
        lambda: cp.simulate(prior, cp.Episodic(1), agents=1, episodes=1, env=cp.MDP(ONE, [[good, bad]])),
    ]
    for attempt in attempts:
        with pytest.raises(ValueError, match=f"{message}|too large"):
            attempt()
    assert team.experience.visits.sum() == 1


@pytest.mark.parametrize(("family", "rewards"), [(dist.Exponential, [-1.0, 5.0]), (dist.Poisson, [0.5, 1.5, 0.0, 2.0])])
def test_it_is_refused_even_if_only_its_statistics_were_kept(family, rewards):
    team = cp.Coordinator(cp.priors.dirichlet(1, 2), cp.Episodic(1))
    team.observe(*np.zeros((2, len(rewards)), int), rewards, np.zeros(len(rewards), int))
    with pytest.raises(ValueError, match="the experience holds a reward of"):
        cp.fit(rate_prior(family), team.experience)


def test_a_simulation_stops_at_a_rare_reward_that_the_family_cannot_give():
    env = cp.MDP(ONE, dist.Normal(np.full((1, 2), 4.3), 1.0))
    with pytest.raises(ValueError, match="env paid a reward of -"):
        cp.simulate(rate_prior(dist.Exponential), cp.Episodic(1000), agents=100, episodes=20, env=env)


@pytest.mark.parametrize(
    ("family", "exact"),
    [
        (lambda x: dist.StudentT(3.0, x, 1.0), lambda x: stats.t(3, x)),
        (lambda x: dist.Binomial(5, logits=x), lambda x: stats.binom(5, special.expit(x))),
        (lambda x: dist.TruncatedNormal(x, 1.0, low=0.0), lambda x: stats.truncnorm(-x, np.inf, x)),
    ],
)
def test_a_batch_of_mdps_holds_each_ones_own_reward_distribution(family, exact):
    posterior = cp.fit(located(family), paid([]))
    batch, truth = posterior.sample(3), exact(posterior.sample_sites(3)["x"])
    np.testing.assert_allclose(cp.plan(batch, horizon=1).value, truth.mean().max((1, 2)), rtol=1e-9)
    np.testing.assert_allclose(batch[1].mean_rewards, truth.mean()[1], rtol=1e-9)
    np.testing.assert_allclose(batch[::-1][0].mean_rewards, truth.mean()[2], rtol=1e-9)
    density = truth.logpmf(2) if truth.dist.name == "binom" else truth.logpdf(2)
    with jax.enable_x64(True):
        np.testing.assert_allclose(batch.rewards.log_prob(2), density, rtol=1e-6)
        draws = batch[2].rewards.sample(jax.random.key(0), (4000,))
    np.testing.assert_allclose(np.median(draws, 0), truth.median()[2], atol=1 if truth.dist.name == "binom" else 0.12)


def test_a_users_batch_of_compound_distributions_can_be_indexed():
    locations = np.arange(6.0).reshape(3, 1, 2)
    batch = cp.MDP(np.ones((3, 1, 2, 1)), dist.TruncatedNormal(locations, 1.0, low=0.0))
    expected = stats.truncnorm(-locations, np.inf, locations).mean()
    np.testing.assert_allclose(batch[1].mean_rewards, expected[1], rtol=1e-6)
    np.testing.assert_allclose(batch[[2, 0]].mean_rewards, expected[[2, 0]], rtol=1e-6)


def test_a_huge_count_keeps_the_spread_of_its_rate():
    """The bound is six standard errors: a false failure has a chance under 1e-8."""

    def prior():
        return cp.MDP(np.ones((1, 1, 1)), dist.Poisson(numpyro.sample("rate", dist.Gamma(3.0, 2.0).expand([1, 1]))))

    seen = cp.read_log(pd.DataFrame({"state": 0, "action": 0, "reward": [1e15] * 10, "next_state": 0}))
    rates = np.asarray(cp.fit(prior, seen).sample(4000).mean_rewards).ravel()
    scores = (rates - (3 + 1e16) / 12) / (1e8 / 12)
    assert abs(scores.mean()) < 0.095
    assert abs(scores.std() - 1) < 0.07
