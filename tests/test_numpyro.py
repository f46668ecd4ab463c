"""Valid NumPyro means here what it means there. Each statistical test fails by chance under once in 10,000 seeds."""

import os
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from numpyro.contrib.control_flow import scan
from numpyro.distributions import transforms
from numpyro.infer.util import log_density
from scipy import special, stats
from test_mixtures import bandit, pulls

import cpsrl_ppl as cp
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.runtime.arrays import with_float64

# Each takes a number that earlier sites have set.
FAMILIES = {
    "normal": lambda x: dist.Normal(x, 1.5),
    "student": lambda x: dist.StudentT(3.0, x, 0.5),
    "gamma": lambda x: dist.Gamma(2.0, jnp.exp(x)),
    "beta": lambda x: dist.Beta(2.0, 1 + x**2),
    "uniform": lambda x: dist.Uniform(x - 1, x + 2),
    "half normal": lambda x: dist.HalfNormal(1 + x**2),
    "mixture": lambda x: dist.MixtureSameFamily(
        dist.Categorical(np.array([0.3, 0.7])), dist.Normal(x + np.array([0.0, 2.0]), np.array([0.5, 1.0]))
    ),
}
TRANSFORMS = {"none": None, "affine": transforms.AffineTransform(0.2, -0.4), "exp": transforms.ExpTransform()}
STATEMENTS = st.tuples(
    st.sampled_from(["sample", "plate", "observe", "factor"]),
    st.sampled_from(list(FAMILIES)),
    st.sampled_from(list(TRANSFORMS)),
    st.sampled_from([-1.5, 0.1, 0.7, 2.5]),
)


def composed(statements):
    def prior():
        x = jnp.tanh(numpyro.sample("first", dist.Normal(0.0, 1.0)))
        for i, (kind, family, transform, value) in enumerate(statements):
            each = FAMILIES[family](x)
            each = dist.TransformedDistribution(each, TRANSFORMS[transform]) if TRANSFORMS[transform] else each
            if kind == "observe":
                numpyro.sample(f"site{i}", each, obs=jnp.array(value))
            elif kind == "factor":
                numpyro.factor(f"site{i}", -((x - value) ** 2))
            else:
                with numpyro.plate(f"plate{i}", 2 if kind == "plate" else 1):
                    x = jnp.tanh(x + numpyro.sample(f"site{i}", each).sum())
        return bandit(x[None])

    return prior


@with_float64
def check_density(statements, seed):
    prior = composed(statements)
    latents = compile_prior(prior).model.latents
    layout, free = latents.layout, np.random.default_rng(seed).normal(size=latents.layout.continuous)
    assume(not layout.has_gibbs)

    def values(free):
        found = latents.at(jnp.r_[free, layout.strata[0]]).values
        return {name: value for name, value in found.items() if not name.endswith("_component")}

    @jax.jit
    def both(free):
        points = jax.vmap(lambda stratum: latents.at(jnp.r_[free, stratum]))(layout.strata)
        jacobian = jax.jacfwd(lambda free: jnp.hstack(list(values(free).values())))(free)
        theirs = log_density(prior, (), {}, values(free))[0]
        return points.log_prior + points.log_discrete + points.log_factor, theirs, jacobian

    with numpyro.validation_enabled(), warnings.catch_warnings(action="ignore"):
        ours, theirs, jacobian = map(np.asarray, both(free))
    ours, theirs = special.logsumexp(ours), theirs + np.linalg.slogdet(jacobian)[1]
    # NumPyro's formula gives NaN for some values outside a support.
    assert np.nan_to_num(ours, nan=-np.inf, neginf=-np.inf) == pytest.approx(
        np.nan_to_num(theirs, nan=-np.inf, neginf=-np.inf), abs=1e-8
    )


@settings(max_examples=5)
@given(st.lists(STATEMENTS, min_size=1, max_size=3), st.integers(0, 99))
def test_a_composed_prior_has_numpyros_density(statements, seed):
    check_density(statements, seed)


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("CASES", 40)))
@given(st.lists(STATEMENTS, min_size=1, max_size=4), st.integers(0, 99))
def test_many_composed_priors_have_numpyros_density(statements, seed):
    """The environment variable CASES sets how many."""
    check_density(statements, seed)


def shifted():
    return numpyro.sample("p", dist.TransformedDistribution(dist.Uniform(0, 1), transforms.AffineTransform(0.2, 0.4)))


def observed():
    p = numpyro.sample("p", dist.Beta(1.0, 1.0))
    numpyro.sample("reading", dist.Uniform(0.0, p), obs=0.6)
    return p


@pytest.mark.parametrize(("site", "wins", "ends", "power"), [(shifted, 7, (0.2, 0.6), 0), (observed, 2, (0.6, 1), -1)])
def test_a_posterior_stays_inside_its_support(site, wins, ends, power):
    def prior():
        p = site()
        return cp.MDP(jnp.broadcast_to(jnp.stack([1 - p, p]), (2, 1, 2)), np.zeros((2, 1)))

    grid = np.linspace(*ends, 10_001)
    drawn = cp.fit(prior, cp.Experience.from_counts([[[10 - wins, wins]], [[0, 0]]])).sample_sites(1024)["p"]
    assert ends[0] <= drawn.min() <= drawn.max() <= ends[1]
    expected = np.average(grid, weights=grid ** (wins + power) * (1 - grid) ** (10 - wins))
    assert drawn.mean() == pytest.approx(expected, abs=0.015)


def test_scan_scope_and_delta_give_a_random_walks_posterior():
    def walk():
        start = numpyro.sample("start", dist.Delta(1.0))
        end, _ = scan(lambda x, _: (numpyro.sample("x", dist.Normal(x, 1.0)), None), start, None, length=3)
        return bandit(end[None])

    tree = cp.fit(numpyro.handlers.scope(walk, "walk"), pulls([0], [5.0], 1)).to_datatree()
    assert tree["posterior"]["walk.x"].mean(["chain", "draw"]).values == pytest.approx([2, 3, 4], abs=0.2)
    assert not cp.diagnostics.sampler_health(tree)["flagged"].any()


@pytest.mark.slow
def test_a_vague_gamma_precision_gives_students_posterior():
    def prior():
        return bandit(np.zeros(1), numpyro.sample("precision", dist.Gamma(0.001, 0.001)) ** -0.5)

    rewards = np.random.default_rng(0).normal(0, 2, 20)
    drawn = cp.fit(prior, pulls([0] * 20, rewards, 1)).sample_sites(1000)["precision"]
    assert drawn.mean() == pytest.approx(10.001 / (0.001 + (rewards**2).sum() / 2), rel=0.07)


def test_zero_concentrations_run_under_predictive_and_rounding_is_forgiven():
    prior = cp.priors.dirichlet(3, 1, 1 - np.eye(3)[:, None])
    rows = numpyro.infer.Predictive(prior, num_samples=3)(jax.random.key(0))["transitions"]
    assert np.einsum("nsas->ns", rows).max() < 1e-30
    assert cp.MDP(np.array([[[0.9, 0.1, 1 - 0.9 - 0.1]]] * 3), np.zeros((3, 1))).transitions.min() == 0


def ordinal(x):
    return np.diff(special.expit(np.array([-np.inf, -1, 1, np.inf]) - x[..., None]))


# The distribution given x, some rewards, and by SciPy their likelihood and the mean.
REWARDS = {
    "ordinal": (
        lambda x: dist.OrderedLogistic(x, np.array([-1.0, 1.0])),
        [0, 2, 2, 1],
        lambda x, r: ordinal(x)[:, r],
        lambda x: ordinal(x) @ np.arange(3),
    ),
    "truncated": (
        lambda x: dist.TruncatedNormal(x, 0.5, low=0.0, high=1.0),
        [0.1, 0.9, 0.8, 0.95],
        lambda x, r: stats.truncnorm(-2 * x, 2 - 2 * x, x, 0.5).pdf(r),
        lambda x: stats.truncnorm(-2 * x, 2 - 2 * x, x, 0.5).mean(),
    ),
    "negated": (
        lambda x: dist.TransformedDistribution(dist.Exponential(jnp.exp(x)), transforms.AffineTransform(0.0, -1.0)),
        [-0.5, -2.0, -3.0, -1.0],
        lambda x, r: stats.expon.pdf(-r, scale=np.exp(-x)),
        lambda x: -np.exp(-x),
    ),
    "zero-inflated": (
        lambda x: cp.ZeroInflated(dist.LogNormal(x, 0.5), jax.nn.sigmoid(x)),
        [0.0, 0.0, 2.0, 1.5],
        lambda x, r: special.expit(-x) * stats.lognorm.pdf(r, 0.5, scale=np.exp(x)) if r else special.expit(x),
        lambda x: special.expit(-x) * np.exp(x + 0.125),
    ),
    "zero-inflated costs": (
        lambda x: cp.ZeroInflated(
            dist.TransformedDistribution(dist.Poisson(jnp.exp(x)), transforms.AffineTransform(0.0, -5.0)), 0.3
        ),
        [0.0, 0.0, -5.0, -10.0],
        lambda x, r: 0.3 * (r == 0) + 0.7 * stats.poisson.pmf(-r / 5, np.exp(x)),
        lambda x: -3.5 * np.exp(x),
    ),
    "given mean": (
        lambda x: cp.WithMean(dist.FoldedDistribution(dist.Normal(0.0, jnp.exp(x))), jnp.exp(x) * (2 / np.pi) ** 0.5),
        [0.5, 2.0, 3.0, 1.0],
        lambda x, r: stats.halfnorm.pdf(r, scale=np.exp(x)),
        lambda x: stats.halfnorm.mean(scale=np.exp(x)),
    ),
}


@pytest.mark.parametrize(
    "name", [name if name == "ordinal" else pytest.param(name, marks=pytest.mark.slow) for name in REWARDS]
)
def test_rewards_as_they_are_match_quadrature(name):
    family, rewards, likelihood, mean = REWARDS[name]

    def prior():
        return cp.MDP(np.ones((1, 1, 1)), family(numpyro.sample("x", dist.Normal(0.0, 1.0).expand([1, 1]))))

    grid = np.linspace(-5, 5, 501)
    weights = stats.norm.pdf(grid) * np.prod([likelihood(grid, r) for r in rewards], 0) * 0.02
    posterior = cp.fit(prior, pulls([0] * 4, rewards, 1))
    drawn = posterior.sample(1000).mean_rewards
    assert drawn.mean() == pytest.approx(np.average(mean(grid), weights=weights), abs=0.2 * drawn.std())
    assert posterior.log_evidence == pytest.approx(np.log(weights.sum()), abs=0.1)


def test_a_gate_of_zero_rules_a_regime_out_and_a_mass_is_never_added_to_a_density():
    def prior():
        gate = 0.5 * numpyro.sample("gated", dist.Bernoulli(0.5))
        return cp.MDP(np.ones((1, 1, 1)), cp.ZeroInflated(dist.Normal(np.zeros((1, 1)), 0.01), gate))

    assert cp.fit(prior, pulls([0], [0.0], 1)).log_evidence == pytest.approx(np.log(0.25))
    parts = [dist.Delta(0.0), dist.Normal(0.0, 1.0)]
    mixed = dist.MixtureGeneral(dist.Categorical(np.array([0.5, 0.5])), parts, support=dist.constraints.real)
    with pytest.raises(ValueError, match=r"use cp\.ZeroInflated"):
        cp.routes(lambda: cp.MDP(np.ones((1, 1, 1)), mixed.expand([1, 1])))


@pytest.mark.slow
def test_noisy_rewards_may_depend_on_the_next_state():
    def prior():
        rows = numpyro.sample("rows", dist.Dirichlet(np.ones((2, 1, 2))))
        return cp.MDP(rows, dist.Normal(numpyro.sample("prize", dist.Normal(0.0, 3.0).expand([2, 1, 2])), 0.5))

    env = cp.MDP(np.full((2, 1, 2), 0.5), dist.Normal(np.array([[[0.0, 2.0]], [[-1.0, 4.0]]]), 0.5))
    posterior = cp.simulate(prior, cp.Episodic(10), agents=20, episodes=2, env=env).posterior()
    tree = posterior.to_datatree(draws=400)
    assert tree["posterior"]["prize"].mean(["chain", "draw"]).values.ravel() == pytest.approx([0, 2, -1, 4], abs=0.3)
    paid = tree["log_likelihood"]["y"].where(lambda y: y["kind"] == "reward")
    assert paid.mean() == pytest.approx(-stats.norm(0, 0.5).entropy(), abs=0.2)


@pytest.mark.slow
def test_a_reward_class_of_ones_own_needs_only_its_methods():
    class Shifted(dist.Distribution):
        support = dist.constraints.real

        def __init__(self, centre):
            self.centre = centre
            super().__init__(jnp.shape(centre))

        def sample(self, key, sample_shape=()):
            return self.centre + jax.random.normal(key, sample_shape + self.batch_shape)

        def log_prob(self, value):
            return -((value - self.centre) ** 2) / 2

        @property
        def mean(self):
            return self.centre

    def prior():
        return cp.MDP(np.ones((1, 1, 1)), Shifted(numpyro.sample("x", dist.Normal(0.0, 1.0).expand([1, 1]))))

    assert cp.fit(prior, pulls([0], [2.0], 1)).sample(1000).mean_rewards.mean() == pytest.approx(1, abs=0.15)
