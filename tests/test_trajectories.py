"""The sampler's compiled moves, and the density that they follow. The file fails by chance under once in 10⁴ seeds."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
import threadpoolctl
from numpyro import sample
from scipy import special, stats
from test_inference import agrees, agrees_with_grid, beta_prior, flips
from test_mixtures import bandit, pulls

import cpsrl_ppl as cp
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.sampling import hardware
from cpsrl_ppl.sampling.density import TemperedDensity
from cpsrl_ppl.sampling.lanes import across_lanes
from cpsrl_ppl.sampling.trajectory import Integrator, Noise, trajectories


class LogGammas(NamedTuple):
    """Skewed, with widths that differ, so that trajectories differ in length."""

    shapes: np.ndarray

    def evaluate(self, positions, beta):
        potentials = (jnp.exp(positions) - self.shapes * positions).sum(1)
        return potentials, jnp.exp(positions) - self.shapes, jnp.zeros(len(positions), bool)


@pytest.mark.parametrize(("steps", "stragglers"), [(0, 0), (0, 24), (5, 0)])
@with_float64
def test_trajectories_move_exact_draws_to_exact_draws(steps, stragglers):
    rng, target = np.random.default_rng(0), LogGammas(np.array([0.3, 4.0]))
    start = np.log(rng.gamma(target.shapes, size=(2**14, 2)))
    chains, integrator = (start, *target.evaluate(start, 1)[:2]), Integrator(np.ones(2), 0.7, steps, stragglers)
    for _ in range(12):
        (*chains, _), _ = trajectories(target, 1.0, integrator, tuple(chains), Noise.draw(len(start), 2, rng))
    for before, after, shape in zip(start.T, np.transpose(chains[0]), target.shapes, strict=True):
        assert stats.kstest(after, stats.loggamma(shape).cdf).pvalue > 1e-6
        assert stats.spearmanr(before, after).statistic < 0.5
    np.testing.assert_allclose(chains[2], target.evaluate(chains[0], 1)[1], atol=1e-12)


@with_float64
def test_lanes_give_the_values_and_gradients_of_vmap():
    def function(x):
        table = jnp.where(np.eye(2, 3, dtype=bool), 0.0, x.reshape(2, 3)).T[:, None] + np.arange(2.0)[:, None]
        walk = jax.lax.scan(lambda total, step: (total * step, total), x[0], x[np.array([4, 1, 1])])[1]
        return table.prod(0).sum() + jax.nn.softplus(table[1] @ x[:2]).max() + jnp.append(walk, 2.0).prod()

    rows, each = np.random.default_rng(0).normal(size=(3, 6)), jax.vmap(jax.value_and_grad(function))
    values, gradients = jax.jit(each)(rows)
    np.testing.assert_allclose(jax.jit(lambda x: across_lanes(function, x))(rows), values, rtol=1e-12)
    np.testing.assert_allclose(jax.jit(jax.grad(lambda x: across_lanes(function, x).sum()))(rows), gradients, 1e-12)


@pytest.mark.parametrize("on_transitions", [False, True])
@with_float64
def test_the_tempered_density_of_kept_rewards_is_their_sum(on_transitions):
    weights = np.arange(1.0, 9).reshape(2, 2, 2) if on_transitions else np.arange(1.0, 5).reshape(2, 2)

    def prior():
        return cp.MDP(np.full((2, 2, 2), 0.5), dist.StudentT(3.0, sample("x", dist.Normal()) * weights, 2.0))

    rng, model = np.random.default_rng(0), compile_prior(prior).model
    (s, a, after), rewards = rng.random((3, 1500)) < 0.1, rng.standard_t(3, 1500)
    steps = 1 * s, 1 * a, rewards, 1 * after
    old, new = (cp.Experience.from_transitions(*(x[:n] for x in steps), shape=(2, 2)) for n in (65, 1500))

    def exact(x):
        each = stats.t.logpdf(rewards, 3, x * weights[(1 * s, 1 * a, 1 * after)[: weights.ndim]], 2)
        return -(stats.norm.logpdf(x) + each[:65].sum() + 0.3 * each[65:].sum())

    found = TemperedDensity.of(model, model.trimmed(old), model.trimmed(new), True).chains_at(np.array([[0.4]]), 0.3)
    assert found.potential[0] == pytest.approx(exact(0.4), rel=1e-12)
    assert found.gradient[0, 0] == pytest.approx((exact(0.4 + 1e-5) - exact(0.4 - 1e-5)) / 2e-5, rel=1e-6)


def test_one_core_three_cores_and_a_gpus_wide_block_give_the_same_draws(monkeypatch):
    def draws(cores, on_cpu):
        monkeypatch.setattr(hardware, "cores", lambda: cores)
        monkeypatch.setattr(hardware, "on_cpu", lambda: on_cpu)
        return cp.fit(beta_prior, flips(10, 90)).sample(600).transitions

    monkeypatch.setattr(hardware, "_LIGHT", 0)
    with threadpoolctl.threadpool_limits(2):
        before, alone = threadpoolctl.threadpool_info(), draws(1, True)
        assert threadpoolctl.threadpool_info()[: len(before)] == before
    np.testing.assert_array_equal(draws(3, True), alone)
    np.testing.assert_allclose(draws(1, False), alone, rtol=1e-6)
    assert hardware.chains_at_once(compile_prior(beta_prior).model) == 256


@pytest.mark.slow
def test_a_ridge_that_the_data_do_not_see_is_sampled_from_end_to_end():
    """The data fix the radius of a point, and only the prior tells its angle."""

    def prior():
        return bandit(jnp.linalg.norm(sample("point", dist.Normal(np.array([0.5, 0.0]), 1.0)), keepdims=True))

    posterior = cp.fit(prior, pulls([0] * 2500, [2.0] * 2500, 1))
    radius, points = np.linspace(1.8, 2.2, 2001), posterior.sample_sites(4000)["point"]
    density = stats.rice.logpdf(radius, 0.5) + stats.norm.logpdf(2.0, radius, 0.02)
    agrees_with_grid(np.hypot(*points.T), radius, density)
    cosine = special.i1(1.0) / special.i0(1.0)  # the angle is von Mises, and each chain gives one independent draw
    agrees(points[-256:, 0] / np.hypot(*points[-256:].T), cosine, np.sqrt(1 - cosine - cosine**2))


@pytest.mark.slow
def test_hundreds_of_hierarchical_parameters_match_quadrature():
    arms, n, rng = 600, 4, np.random.default_rng(0)
    table = rng.normal(rng.normal(0, 0.7, arms), 1, (n, arms))

    def prior():
        return bandit(sample("spread", dist.LogNormal(0, 0.5)) * sample("scores", dist.Normal().expand([arms])))

    posterior = cp.fit(prior, pulls(np.tile(np.arange(arms), n), table.ravel(), arms))
    sites, spread, means = posterior.sample_sites(2000), np.linspace(0.4, 1.1, 1401), table.mean(0)
    density = stats.lognorm.logpdf(spread, 0.5) + stats.norm.logpdf(means[:, None], 0, np.hypot(spread, 0.5)).sum(0)
    agrees_with_grid(sites["spread"], spread, density)
    share = special.softmax(density) @ (spread**2 / (spread**2 + 1 / n))
    agrees((sites["spread"][:, None] * sites["scores"])[:, :20], share * means[:20], np.sqrt(share / n))
    assert len(np.unique(sites["spread"])) > 1940
    residual = stats.norm.logpdf(table, means).sum() + arms * np.log(2 * np.pi / n) / 2
    exact = special.logsumexp(density) + np.log(spread[1] - spread[0]) + residual
    assert posterior.log_evidence == pytest.approx(exact, abs=5 * posterior.log_evidence_error + 0.1)
