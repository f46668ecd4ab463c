"""Each comparison with a distribution fails by chance once in 10⁶, and there are under 100."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import cpsrl_ppl as cp
from cpsrl_ppl.beliefs import variates
from cpsrl_ppl.runtime.arrays import with_float64

LEVEL = 1e-6
gamma = with_float64(jax.jit(lambda key, shapes: variates.gamma(key, shapes, jnp.float64)))


@pytest.mark.parametrize("shape", [0.05, 0.5, 1, 1.001, 2, 7.5, 100, 1e4, 1e6, 1e9])
def test_a_million_gammas_have_the_exact_distribution(shape):
    draws = np.asarray(gamma(jax.random.key(1), np.full(1_000_001, shape)))
    # Rounding to float32 alone moves the distribution function by up to 8e-4 at the largest shape.
    assert stats.kstest(draws, stats.gamma(shape).cdf).statistic < stats.kstwo.isf(LEVEL, len(draws)) + 8e-4 * (
        shape > 1e8
    )
    assert abs(np.corrcoef(draws[:-1], draws[1:])[0, 1]) < stats.norm.isf(LEVEL / 2) / 1000


@pytest.mark.parametrize(
    "row", [(1e-4, 0, 1e-4), (1e-4, 1e9, 1), (0.01, 0.3, 5), (1e9, 3e8, 1e-4), (1e-4, 2e-4, 1e-3), (1e3, 0.5, 1e6)]
)
def test_rows_have_their_beta_marginals(row):
    prior = cp.priors.dirichlet(3, 2, row, np.zeros((3, 2)), support=None)
    draws = cp.fit(prior, cp.Experience.from_counts(np.zeros((3, 2, 3)))).sample(4000).transitions.reshape(-1, 3)
    np.testing.assert_allclose(draws.sum(-1), 1, rtol=1e-14)
    for own, column in zip(row, draws.T, strict=True):
        if own == 0:
            assert not column.any()
            continue
        marginal = stats.beta(own, sum(row) - own)
        # Tiny concentrations put most mass beyond any float, so compare where floats can tell.
        for cut in np.clip([*marginal.ppf([0.01, 0.25, 0.5, 0.75, 0.99]), 1e-20, 0.5], 1e-200, 1 - 1e-12):
            assert stats.binomtest(int((column < cut).sum()), len(column), marginal.cdf(cut)).pvalue > LEVEL / 7


def test_a_flat_prior_with_counts_has_its_beta_marginals():
    counts = np.random.default_rng(0).choice([0, 0, 1, 2, 50, 10**7], (12, 2, 12))
    prior = cp.priors.dirichlet(12, 2, rewards=np.zeros((12, 2)))
    draws, shapes = cp.fit(prior, cp.Experience.from_counts(counts)).sample(1000).transitions, counts + 1
    quantiles = stats.beta.cdf(draws, shapes, shapes.sum(-1, keepdims=True) - shapes)
    pvalues = stats.kstest(quantiles.reshape(1000, -1), "uniform", axis=0).pvalue
    assert pvalues.min() > LEVEL / counts.size
    assert stats.kstest(quantiles[:, :, :, 0].ravel(), "uniform").pvalue > LEVEL


@pytest.mark.parametrize("concentration", [5e6, 2e7, 1e18])
def test_the_evidence_is_exact_at_huge_concentrations(concentration):
    counts = np.array([[[300, 100]], [[0, 0]]])
    posterior = cp.fit(cp.priors.dirichlet(2, 1, concentration), cp.Experience.from_counts(counts))
    moves = np.log((concentration + np.r_[0:300, 0:100]) / (2 * concentration + np.arange(400)))
    assert posterior.log_evidence == pytest.approx(moves.sum(), abs=1e-6)
