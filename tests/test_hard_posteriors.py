"""Posteriors on which plain NUTS is silently wrong, against quadrature: centred funnels, and dozens of modes."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import logsumexp, softmax

import cpsrl_ppl as cp

DRAWS = 4000
EFFECTS, ERRORS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12]), np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


def pulls(actions, rewards):
    return cp.Experience.from_transitions(0 * actions, actions, rewards, 0 * actions, shape=(1, actions.max() + 1))


def assert_share(observed, true):
    """Within 4.5 standard errors at half the draws, which independent draws would fail less than once in 10⁹."""
    assert (abs(observed - true) < 4.5 * np.sqrt(true * (1 - true) / (DRAWS / 2))).all()


@pytest.mark.parametrize(
    ("spread", "same"),
    [
        (dist.HalfCauchy(5.0), stats.halfcauchy(scale=5)),
        pytest.param(dist.Gamma(0.5, 0.1), stats.gamma(0.5, scale=10), marks=pytest.mark.slow),
    ],
)
def test_eight_centred_schools_keep_the_neck_of_their_funnel(spread, same):
    def prior():
        centre, scale = numpyro.sample("centre", dist.Normal(0.0, 5.0)), numpyro.sample("scale", spread)
        effects = numpyro.sample("effects", dist.Normal(centre, scale).expand([8]))
        return cp.MDP(np.ones((1, 8, 1)), dist.Normal(effects[None], ERRORS[None]))

    grid = same.ppf((np.arange(2000) + 0.5) / 2000)
    weights = softmax([stats.multivariate_normal(cov=25 + np.diag(ERRORS**2 + x**2)).logpdf(EFFECTS) for x in grid])
    posterior = cp.fit(prior, pulls(np.arange(8), EFFECTS), inference="nuts")
    ranks = np.interp(posterior.sample_sites(DRAWS)["scale"], grid, weights.cumsum() - weights / 2)
    levels = np.array([0.02, 0.1, 0.5, 0.9])
    assert_share((ranks[:, None] < levels).mean(0), levels)
    assert posterior.health.moves < 50  # NUTS alone takes about a hundred


def unknown_signs(count):
    """Each mean reward is the square of a weight, so there are 2 ** count modes."""

    def prior():
        weights = numpyro.sample("weights", dist.Normal(0.3, 1.0).expand([count]))
        return cp.MDP(np.ones((1, count, 1)), dist.Normal(weights[None] ** 2, 0.5))

    rewards = np.random.default_rng(1).normal(2, 0.5, (count, 40))
    return prior, pulls(np.arange(count).repeat(40), rewards.ravel()), rewards


@pytest.mark.parametrize("count", [6, pytest.param(7, marks=pytest.mark.slow)])
def test_dozens_of_similar_modes_get_their_weights_and_their_evidence(count):
    prior, seen, rewards = unknown_signs(count)
    grid = np.linspace(-3, 3, 3001)
    joint = stats.norm.logpdf(rewards[..., None], grid**2, 0.5).sum(1) + stats.norm.logpdf(grid, 0.3)
    for seed in range(2):
        posterior = cp.fit(prior, seen, seed)
        assert_share((posterior.sample_sites(DRAWS)["weights"] > 0).mean(0), softmax(joint, 1)[:, grid > 0].sum(1))
        error = posterior.log_evidence - (logsumexp(joint, 1) + np.log(0.002)).sum()
        assert abs(error) < 4.5 * posterior.log_evidence_error


@pytest.mark.parametrize(("count", "centre"), [(5, 2.0), pytest.param(4, 2.5, marks=pytest.mark.slow)])
def test_modes_that_the_prior_seldom_reaches_are_put_together_from_the_others(count, centre):
    """The prior favours positive signs, and a second arm for each weight favours negative ones by as much."""
    rows = 200
    slope = np.sqrt(centre / rows)

    def prior():
        weights = numpyro.sample("weights", dist.Normal(centre, 1.0).expand([count]))
        return cp.MDP(np.ones((1, 2 * count, 1)), dist.Normal(jnp.concatenate([weights**2, -slope * weights])[None]))

    seen = pulls(np.arange(2 * count).repeat(rows), np.repeat([1, slope], count * rows))
    negatives = (cp.fit(prior, seen).sample_sites(DRAWS)["weights"] < 0).sum(1)
    assert_share(np.bincount(negatives, minlength=count + 1) / DRAWS, stats.binom.pmf(range(count + 1), count, 0.5))


@pytest.mark.parametrize(
    "form", ["centred", *(pytest.param(form, marks=pytest.mark.slow) for form in ("scores", "centred on x"))]
)
def test_a_live_team_regains_a_lost_mode_beside_a_funnel(form):
    """Arm 8 pays x², and arm 9 hints at a positive x and then at a negative. State 1 shows each agent's sign."""

    def prior():
        scale, x = numpyro.sample("scale", dist.HalfNormal(1.0)), numpyro.sample("x", dist.Normal().expand([1]))
        centre, spread = x if form == "centred on x" else 0.0, 1.0 if form == "scores" else scale
        effects = numpyro.sample("effects", dist.Normal(centre, spread).expand([8]))
        learnt = jnp.concatenate([(effects - centre) * scale / spread, x**2, 0.3 * x])
        shown = jnp.concatenate([x, jnp.zeros(9)])
        return cp.MDP(np.broadcast_to(np.eye(2)[:, None], (2, 10, 2)), dist.Normal(jnp.stack([learnt, shown])))

    team = cp.Coordinator(prior, cp.Episodic(1), agents=DRAWS)

    def share_positive(actions, rewards):
        team.observe(0 * actions, actions, rewards, 0 * actions)
        return np.mean(team.act(np.ones(DRAWS, int)) == 0)

    counts = [2] * 8 + [50, 20]
    assert share_positive(np.arange(10).repeat(counts), np.repeat([0] * 8 + [4, 0.6], counts)) == 1
    assert_share(share_positive(np.full(20, 9), np.full(20, -0.6)), 0.5)  # the evidence on the sign now cancels


@pytest.mark.slow
def test_more_modes_than_can_be_weighed_stop_the_fit():
    with pytest.raises(cp.ConvergenceError, match="do not mix for site 'weights'"):
        cp.fit(*unknown_signs(10)[:2])
