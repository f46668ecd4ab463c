"""Posteriors against closed forms and quadrature.

A mean may be off by 5 standard errors at half the nominal sample size, so the file fails by chance under once in 10⁴.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample
from scipy import special, stats

import cpsrl_ppl as cp
from cpsrl_ppl.beliefs import family_of
from cpsrl_ppl.beliefs.fixed import FixedTransitions
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.sampling.density import Chains
from cpsrl_ppl.sampling.kernels import nuts
from cpsrl_ppl.sampling.mixing import mixing
from cpsrl_ppl.sampling.trajectory import trajectories

DRAWS = 4000


def agrees(draws, mean, sd):
    error = 5 / np.sqrt(len(draws) / 2)
    np.testing.assert_array_less(abs(draws.mean(0) - mean), error * sd)
    np.testing.assert_array_less(abs(draws.std(0) / sd - 1), 2 * error)


def agrees_with_grid(draws, grid, log_density):
    weights = special.softmax(log_density)
    mean = (weights * grid).sum()
    agrees(draws, mean, np.sqrt((weights * (grid - mean) ** 2).sum()))


def coin(p, rewards=((0.0,), (0.0,))):
    return cp.MDP(jnp.broadcast_to(jnp.stack([p, 1 - p]), (2, 1, 2)), rewards)


def flips(heads, tails):
    return cp.Experience.from_counts([[[heads, tails]], [[0, 0]]])


def paid(rewards, states=0):
    zeros = np.zeros(len(rewards), int)
    return cp.Experience.from_transitions(zeros + states, zeros, rewards, zeros, shape=(2, 1))


def log_likelihood(rewards, experience):
    return family_of(type(rewards)).log_likelihood(rewards, jax.device_put(experience)).sum()


def beta_prior():
    return coin(sample("p", dist.Beta(1.0, 1.0)))


def test_nuts_matches_a_beta_and_new_counts_compile_nothing():
    cp.fit(beta_prior, flips(10, 90)).sample(8)
    compiled = trajectories._cache_size()
    posterior = cp.fit(lambda: beta_prior(), flips(110, 190))
    draws = posterior.sample(DRAWS).transitions[:, 0, 0, 0]
    assert posterior.route == "nuts"
    agrees(draws, 111 / 302, stats.beta(111, 191).std())
    assert len(np.unique(draws)) > 0.98 * DRAWS
    assert trajectories._cache_size() == compiled


def test_a_team_of_1000_gets_its_own_draws_from_a_posterior_that_jumps():
    env = cp.MDP([[[0.9, 0.1]], [[0.9, 0.1]]], np.zeros((2, 1)))
    run = cp.simulate(beta_prior, cp.Episodic(10), agents=1000, episodes=2, env=env)
    first, second = next(iter(run.outcomes.values())).snapshots
    exact = stats.beta(*(1 + first.statistics.transition_counts.sum((0, 1))))
    agrees(special.expit(second.positions[:1000, 0]), exact.mean(), exact.std())
    health = run.health.isel(replication=0, refit=1)
    assert health.distinct > 990
    assert health.ess > 500
    assert health.stages > 1


def test_conjugate_rewards_match_their_closed_forms():
    rewards = 1e9 + np.random.default_rng(0).normal(2, 3, 12)
    total, squares = (rewards - 1e9).sum(), 12 * rewards.var()

    def fitted(family, rewards, **settings):
        posterior = cp.fit(cp.priors.dirichlet(2, 1, rewards=family, **settings), paid(rewards))
        assert posterior.route == "conjugate"
        return {name: value[:, 0, 0] for name, value in posterior.sample_sites(DRAWS).items()}

    precision = 1 / 4 + 12 / 9
    means = fitted("normal", rewards, reward_mean=1e9, reward_scale=2.0, noise=3.0)["mean_reward"]
    agrees(means - 1e9, total / 9 / precision, precision**-0.5)

    sites, rate = fitted("normal-gamma", rewards, reward_mean=1e9), 1 + (squares + total**2 / 12 / 13) / 2
    agrees(sites["reward_precision"], 7 / rate, 7**0.5 / rate)
    agrees(sites["mean_reward"] - 1e9, total / 13, stats.t(14, scale=np.sqrt(rate / 7 / 13)).std())

    agrees(fitted("bernoulli", [1, 1, 0, 1])["mean_reward"], 4 / 6, stats.beta(4, 2).std())


def test_forced_nuts_matches_the_exact_posterior_with_zeros_and_tiny_concentrations():
    concentration = np.array([[[1, 0, 1]], [[1e-3, 1e-3, 1e-3]], [[0.5, 2, 0]]])
    counts = np.array([[[489, 0, 511]], [[3, 0, 0]], [[0, 0, 0]]])
    prior = cp.priors.dirichlet(3, 1, concentration, np.zeros((3, 1)))
    posterior = cp.fit(prior, cp.Experience.from_counts(counts), inference="nuts")
    rows = posterior.sample(DRAWS).transitions[:, :, 0]
    assert posterior.route == "nuts"
    assert not rows[:, [0, 2], [1, 2]].any()
    agrees(rows[:, 0, 0], 490 / 1002, stats.beta(490, 512).std())
    agrees(rows[:, 2, 0], 0.2, stats.beta(0.5, 2).std())
    agrees(
        stats.beta.cdf(rows[:, 1, 1], 1e-3, 3.001).clip(0.7),
        0.745,
        stats.uniform.rvs(size=10**6, random_state=0).clip(0.7).std(),
    )


def test_a_hard_constraint_and_a_structural_zero_pass_the_health_check_quietly():
    def prior():
        low, high = sample("p", dist.Uniform().expand([2]))
        numpyro.factor("ordered", jnp.where(low < high, 0, -jnp.inf))
        return cp.MDP([[[1.0, 0.0], [1.0, 0.0]], [[low, 1 - low], [high, 1 - high]]], np.zeros((2, 2)))

    posterior = cp.fit(prior, cp.Experience.from_counts([[[9, 0], [0, 0]], [[0, 0], [3, 0]]]))
    assert posterior.health.divergences == 0
    draws = posterior.sample_sites(DRAWS)["p"][:, 1]
    agrees(draws, 5 / 6, stats.beta(5, 1).std())
    assert len(np.unique(draws)) > 0.97 * DRAWS


def test_collapsed_rows_and_rewards_match_quadrature():
    def prior():
        alpha, centre = sample("alpha", dist.LogNormal(0, 1)), sample("centre", dist.Normal(0, 2))
        mean = sample("mean", dist.Normal(centre, 0.5).expand([2, 1]))
        return cp.MDP(sample("P", dist.Dirichlet(alpha * jnp.ones((2, 1, 2)))), dist.Normal(mean, 1))

    rewards = np.array([1.0, 2.5, 0.5, 3.0, 2.0, 1.0])
    posterior = cp.fit(prior, paid(rewards, states=np.array([0, 0, 0, 0, 1, 1])))
    sites = posterior.sample_sites(DRAWS)
    assert posterior.route == "collapsed"

    log_alpha = np.linspace(-8, 8, 4001)
    alpha = np.exp(log_alpha)
    density = stats.norm.logpdf(log_alpha) + sum(stats.betabinom.logpmf(n, n, alpha, alpha) for n in (4, 2))
    agrees_with_grid(np.log(sites["alpha"]), log_alpha, density)
    weights, rows = special.softmax(density), stats.beta(alpha + 4, alpha)
    mean = weights @ rows.mean()
    agrees(sites["P"][:, 0, 0, 0], mean, np.sqrt(weights @ rows.moment(2) - mean**2))

    centre = np.linspace(-8, 8, 4001)
    density = stats.norm.logpdf(centre, 0, 2)
    density += sum(stats.norm.logpdf(r.mean(), centre, np.sqrt(0.25 + 1 / len(r))) for r in (rewards[:4], rewards[4:]))
    agrees_with_grid(sites["centre"], centre, density)


@pytest.mark.slow
def test_two_modes_keep_their_weights_through_a_fit_and_through_many_refits():
    def prior():
        regimes = dist.MixtureSameFamily(dist.Categorical(jnp.array([0.3, 0.7])), dist.Normal(jnp.array([-1, 1]), 0.7))
        theta = sample("theta", regimes)
        numpyro.factor("tilt", -0.2 * theta)
        return coin(jax.nn.sigmoid(theta**2 - 1))

    def log_density(theta, heads, tails):
        mixture = 0.3 * stats.norm.pdf(theta, -1, 0.7) + 0.7 * stats.norm.pdf(theta, 1, 0.7)
        return np.log(mixture) - 0.2 * theta + stats.binom.logpmf(heads, heads + tails, special.expit(theta**2 - 1))

    grid = np.linspace(-4, 4, 40001)
    draws = cp.fit(prior, flips(700, 300)).sample_sites(DRAWS)["theta"]
    agrees_with_grid(draws, grid, log_density(grid, 700, 300))
    agrees_with_grid(abs(draws), abs(grid), log_density(grid, 700, 300))

    env = cp.MDP([[[0.7, 0.3]], [[0.7, 0.3]]], np.zeros((2, 1)))
    run = cp.simulate(prior, cp.Episodic(10), agents=8, episodes=40, env=env, replications=8)
    shares = [(outcome.snapshots[-1].positions > 0).mean() for outcome in run.outcomes.values()]
    expected = special.softmax(log_density(grid, 2240, 960))[grid > 0].sum()
    assert abs(np.mean(shares) - expected) < 5 * np.sqrt(0.25 / (8 * 32))


def test_a_logistic_prior_stays_right_up_to_a_billion_transitions():
    features, truth = np.random.default_rng(0).normal(size=(2, 4, 4)), np.array([0.5, -1, 0.3, 0.8])

    def prior():
        p = jax.nn.sigmoid(features @ sample("theta", dist.Normal(0, 2).expand([4])))
        return cp.MDP(jnp.stack([p, 1 - p], -1), np.zeros((2, 4)))

    p = special.expit(features @ truth)
    for total in (10**7, 10**8, 10**9):
        counts = np.round(np.stack([p, 1 - p], -1) * total / 8)
        information = np.einsum("sa,sai,saj->ij", p * (1 - p) * total / 8, features, features)
        draws = cp.fit(prior, cp.Experience.from_counts(counts)).sample_sites(DRAWS)["theta"]
        agrees(draws, truth, np.sqrt(np.diag(np.linalg.inv(information))))


def test_student_t_rewards_match_quadrature_despite_an_outlier():
    def prior():
        return coin(jnp.array(0.5), dist.StudentT(3, sample("loc", dist.Normal(0, 5)), jnp.ones((2, 1))))

    rewards, grid = np.append(2 + np.random.default_rng(0).standard_t(3, 600), 1e6), np.linspace(1, 3, 2001)
    density = stats.norm.logpdf(grid, 0, 5) + stats.t.logpdf(rewards[:, None], 3, grid).sum(0)
    agrees_with_grid(cp.fit(prior, paid(rewards)).sample_sites(DRAWS)["loc"], grid, density)


@pytest.mark.parametrize(
    ("family", "exact", "rewards"),
    [
        (lambda x: dist.Normal(x, 2.0), lambda r, x: stats.norm.logpdf(r, x, 2), [0.5, -3, 2]),
        (lambda x: dist.Bernoulli(x), stats.bernoulli.logpmf, [1, 0, 1]),
        (lambda x: dist.Bernoulli(logits=x), lambda r, x: stats.bernoulli.logpmf(r, special.expit(x)), [1, 0, 1]),
        (dist.Exponential, lambda r, x: stats.expon.logpdf(r, scale=1 / x), [0.5, 0, 2]),
        (dist.Poisson, lambda r, x: stats.poisson.logpmf(r, x) + special.gammaln(np.add(r, 1)), [0, 4, 2]),
        (lambda x: dist.LogNormal(x, 2.0), lambda r, x: stats.lognorm.logpdf(r, 2, scale=np.exp(x)), [0.5, 3, 2]),
        (lambda x: dist.Gamma(x, 2.0), lambda r, x: stats.gamma.logpdf(r, x, scale=0.5), [0.5, 3, 2]),
        (lambda x: dist.Uniform(-x, 4.0), lambda r, x: stats.uniform.logpdf(r, -x, 4 + x), [0.5, -0.2, 2]),
        (lambda x: dist.Laplace(x, 2.0), lambda r, x: stats.laplace.logpdf(r, x, 2), [0.5, -3, 2]),
        (
            lambda x: dist.TruncatedNormal(x, 1.0, low=0.0),
            lambda r, x: stats.truncnorm.logpdf(r, -x, np.inf, x),
            [0.5, 3, 2],
        ),
    ],
)
@with_float64
def test_reward_likelihoods_and_their_gradients_equal_sums_over_observations(family, exact, rewards):
    experience = paid(rewards, states=1)

    def total(x):
        return log_likelihood(family(jnp.array([[0.9], [x]])), experience)

    value, slope = jax.jit(jax.value_and_grad(total))(0.3)
    assert value == pytest.approx(exact(rewards, 0.3).sum())
    assert slope == pytest.approx((exact(rewards, 0.3 + 1e-6) - exact(rewards, 0.3 - 1e-6)).sum() / 2e-6, rel=1e-5)


@with_float64
def test_a_reward_outside_the_distributions_range_is_impossible():
    assert log_likelihood(dist.HalfNormal(jnp.ones((2, 1))), paid([1.0, -1.0])) == -np.inf


@with_float64
def test_structural_zeros_and_rows_without_data_have_a_finite_likelihood_and_gradient():
    counts = np.zeros((3, 1, 3), int)
    counts[0, 0] = 489, 0, 511
    experience = cp.Experience.from_counts(counts)
    value, gradient = jax.value_and_grad(lambda p: FixedTransitions(p).log_evidence(experience))(
        jnp.tile(jnp.array([0.7, 0, 0.3]), (3, 1, 1))
    )
    assert value == pytest.approx(489 * np.log(0.7) + 511 * np.log(0.3))
    assert np.isfinite(gradient).all()


def test_experience_that_the_prior_forbids_is_named():
    exact = cp.priors.dirichlet(2, 1, [[[1, 0]], [[1, 1]]], np.zeros((2, 1)))

    def sampled():
        p = sample("p", dist.Beta(1.0, 1.0))
        return cp.MDP([[[1.0, 0.0]], [[p, 1 - p]]], np.zeros((2, 1)))

    for prior in (exact, sampled):
        with pytest.raises(ValueError, match="state 0, action 0, next state 1, which the prior forbids"):
            cp.fit(prior, flips(3, 1))
    with pytest.raises(ValueError, match=r"reward of -1 for state 0, action 0.* from 0 to 1"):
        cp.fit(cp.priors.dirichlet(2, 1, rewards="bernoulli"), paid([1, -1]))


@pytest.mark.parametrize("count", [2**24, 2**31, 2**53])
def test_large_counts_stay_exact(count):
    assert flips(count, 0).including([0], [0], [0.0], [0]).counts[0, 0, 0] == count + 1


def test_a_parameter_that_never_moves_fails_the_health_check():
    rng = np.random.default_rng(0)
    start, end = (Chains(rng.normal(size=(64, 5)), rng.normal(size=64), None) for _ in range(2))
    assert mixing(start, end, 5).settled
    end.position[:, 3] = start.position[:, 3]
    assert (mixing(start, end, 5).settled, mixing(start, end, 5).worst) == (False, 3)
    end.position[:, 3] = start.position[:, 3] = 1.0
    assert (mixing(start, end, 5).settled, mixing(start, end, 5).worst) == (False, 3)


def test_divergences_are_repaired_by_smaller_steps_or_else_stop_the_fit(monkeypatch):
    real = nuts.NUTS.move

    def diverging_above(limit):
        def move(self, density, beta, chains, tuning, rng):
            chains, info = real(self, density, beta, chains, tuning, rng)
            return chains, info._replace(diverged=info.diverged | (tuning.step_size > limit))

        return move

    monkeypatch.setattr(nuts.NUTS, "move", diverging_above(1.0))
    health = cp.fit(beta_prior, flips(10, 90)).health
    assert (health.repairs > 0, health.divergences) == (True, 0)
    monkeypatch.setattr(nuts.NUTS, "move", diverging_above(0.0))
    with pytest.raises(cp.ConvergenceError, match=r"diverges.*non-centred"):
        cp.fit(beta_prior, flips(10, 90))
