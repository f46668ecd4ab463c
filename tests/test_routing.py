import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import sample
from numpyro.infer.reparam import LocScaleReparam

import cpsrl_ppl as cp
from cpsrl_ppl.inference.routing import route
from cpsrl_ppl.ppl.dependencies import Dependencies
from cpsrl_ppl.ppl.tracing import trace
from cpsrl_ppl.runtime.arrays import with_float64

PAIRS = (3, 2)
KNOWN = np.zeros(PAIRS)
NEIGHBOURS = np.repeat(1 - np.eye(3)[:, None], 2, axis=1)


def rows(concentration=1.0):
    return sample("P", dist.Dirichlet(concentration * jnp.ones(3)).expand(PAIRS))


def mean(loc=0.0, scale=1.0):
    return sample("mean", dist.Normal(loc, scale).expand(PAIRS))


def positive(name="tau", family=dist.Gamma, shape=PAIRS):
    return sample(name, family(2.0, 2.0).expand(shape))


def in_plates():
    with numpyro.plate("s", 3, dim=-2), numpyro.plate("a", 2, dim=-1):
        P, m = sample("P", dist.Dirichlet(jnp.ones(3))), sample("mean", dist.Beta(1, 1))
    numpyro.deterministic("stay", P[0, 0, 0])
    return cp.MDP(numpyro.deterministic("copy", P), dist.Bernoulli(m))


def under_factor():
    P = rows()
    numpyro.factor("sticky", 5 * P[0, 0, 0])
    return cp.MDP(P, KNOWN)


def tied():
    P = rows()
    return cp.MDP(P, dist.Normal(P[..., 0], 1))


def normal_gamma(spread, noise, **site):
    tau = positive(**site)
    return cp.MDP(rows(), dist.Normal(mean(scale=spread(tau)), noise(tau)))


def reparameterised():
    with numpyro.handlers.reparam(config={"mean": LocScaleReparam(0)}):
        return cp.MDP(rows(), dist.Normal(mean(scale=positive(shape=())), 1))


class Shifted(dist.Normal):
    """NumPyro knows nothing of `shift`."""

    def log_prob(self, value):
        return super().log_prob(value - self.shift)


def read_by_hidden_field():
    P, around = rows(), Shifted()
    around.shift = P[0, 0, 0]
    return cp.MDP(P, dist.Normal(sample("level", around), jnp.ones(PAIRS)))


C, X, N = "conjugate", "collapsed", "nuts"
CASES = {
    "plates": (in_plates, {"P": C, "mean": C}),
    "reshaped": (lambda: cp.MDP(sample("P", dist.Dirichlet(jnp.ones((6, 3)))).reshape(3, 2, 3), KNOWN), {"P": C}),
    "to_event": (lambda: cp.MDP(sample("P", dist.Dirichlet(jnp.ones((3, 2, 3))).to_event(2)), KNOWN), {"P": C}),
    "dense beside a support": (lambda: cp.MDP(rows(NEIGHBOURS), KNOWN, support=NEIGHBOURS > 0), {"P": C}),
    "exponential": (lambda: cp.MDP(rows(), dist.Exponential(positive())), {"P": C, "tau": C}),
    "poisson": (lambda: cp.MDP(rows(), dist.Poisson(positive())), {"P": C, "tau": C}),
    "poisson with exposure": (lambda: cp.MDP(rows(), dist.Poisson(2 * positive())), {"P": C, "tau": N}),
    "one rate for all": (
        lambda: cp.MDP(rows(), dist.Poisson(positive(shape=())).expand(PAIRS)),
        {"P": C, "tau": C},
    ),
    "read by a class of one's own": (read_by_hidden_field, {"P": N, "level": N}),
    "mixed with uniform": (lambda: cp.MDP(0.9 * rows() + 0.1 / 3, KNOWN), {"P": N}),
    "reversed": (lambda: cp.MDP(rows()[..., ::-1], KNOWN), {"P": C}),
    "one row for all": (
        lambda: cp.MDP(jnp.broadcast_to(sample("P", dist.Dirichlet(jnp.ones(3))), (3, 2, 3)), KNOWN),
        {"P": C},
    ),
    "rows that mix entries of several": (lambda: cp.MDP(rows().transpose(2, 1, 0), KNOWN), {"P": N}),
    "factor": (under_factor, {"P": N}),
    "scaled": (numpyro.handlers.scale(lambda: cp.MDP(rows(), KNOWN), 0.5), {"P": N}),
    "tied to the rewards": (tied, {"P": N}),
    "hierarchical rows": (lambda: cp.MDP(rows(positive(shape=())), KNOWN), {"tau": N, "P": X}),
    "doubled mean": (lambda: cp.MDP(rows(), dist.Normal(2 * mean(), 1)), {"P": C, "mean": N}),
    "one mean for all": (
        lambda: cp.MDP(rows(), dist.Normal(sample("mean", dist.Normal()), jnp.ones(PAIRS))),
        {"P": C, "mean": C},
    ),
    "student": (lambda: cp.MDP(rows(), dist.StudentT(3, mean(), 1)), {"P": C, "mean": N}),
    "normal-gamma": (
        functools.partial(normal_gamma, lambda t: 1 / jnp.sqrt(2 * t), jax.lax.rsqrt),
        {"tau": C, "P": C, "mean": C},
    ),
    "normal-inverse-gamma": (
        functools.partial(normal_gamma, lambda v: 3 * v**0.5, jnp.sqrt, family=dist.InverseGamma),
        {"tau": C, "P": C, "mean": C},
    ),
    "wrong power": (functools.partial(normal_gamma, lambda t: 1 / t, jax.lax.rsqrt), {"tau": N, "P": C, "mean": X}),
    "shifted precision": (
        functools.partial(normal_gamma, lambda t: (t + 1) ** -0.5, jax.lax.rsqrt),
        {"tau": N, "P": C, "mean": X},
    ),
    "one precision": (
        functools.partial(normal_gamma, jax.lax.rsqrt, jax.lax.rsqrt, shape=()),
        {"tau": N, "P": C, "mean": X},
    ),
    "reparameterised": (reparameterised, {"P": C, "tau": N, "mean_decentered": N}),
    "random known rewards": (lambda: cp.MDP(rows(), mean()), {"P": C, "mean": "known"}),
}


@pytest.mark.parametrize("case", CASES)
@with_float64
def test_each_site_takes_its_route(case):
    prior, expected = CASES[case]
    assert {site.site: site.route for site in route(Dependencies(trace(prior), ties=True)).sites} == expected


def test_the_user_sees_why():
    assert cp.routes(under_factor).loc["P", "reason"] == "under the factor sticky"


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        (lambda: rows(), "must return a cp.MDP"),
        (lambda: None, "returned NoneType"),
        (cp.priors.dirichlet, "takes no arguments"),
        ("dirichlet", "a prior is a NumPyro function"),
        (lambda: cp.MDP(rows(-1.0), KNOWN), "state 0, action 0 is negative"),
        (lambda: cp.MDP(rows(), KNOWN, support=NEIGHBOURS > 0), "not zero outside the declared support"),
        (lambda: cp.MDP(jax.jit(rows)(1.0), KNOWN), "site 'P' lies inside jax.jit"),
        (lambda: cp.MDP(rows(0.0), KNOWN), "zero for every next state"),
        (lambda: cp.MDP(rows(), dist.Normal(mean(scale=-1.0), 1)), "site 'mean'"),
        (lambda: cp.MDP(rows(), dist.Normal(mean(), 0.0)), "not positive"),
        (lambda: cp.MDP(rows(), KNOWN + np.nan), "NaN"),
        (lambda: cp.MDP(rows() + 0 * rows(), KNOWN), "two sites named 'P'"),
        (lambda: cp.MDP(2 * rows(), KNOWN), "sum to 2"),
        (lambda: cp.MDP(rows(), np.exp(mean())), "compute with jax.numpy"),
        (lambda: cp.MDP(rows(), KNOWN, sample("start", dist.Dirichlet(jnp.ones(3)))), "cannot depend on a sampled"),
        (lambda: cp.MDP(rows(1.0 + sample("split", dist.Multinomial(4, np.ones(3) / 3))), KNOWN), "a fixed sum"),
    ],
)
def test_a_bad_prior_gets_a_clear_refusal(prior, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cp.routes(prior)


def test_a_prior_is_still_a_model_for_numpyros_own_tools():
    def prior():
        mdp = cp.MDP(rows(), KNOWN, jnp.eye(3)[0], jnp.ones(PAIRS), terminal=jnp.arange(3) == 2)
        numpyro.deterministic("ends", mdp.transitions[2])
        return mdp

    draws = jax.jit(numpyro.infer.Predictive(prior, num_samples=2))(jax.random.key(0))
    np.testing.assert_array_equal(draws["ends"], np.broadcast_to([0, 0, 1], (2, 2, 3)))


@pytest.mark.parametrize("ours_first", [True, False])
def test_numpy_constants_serve_both_our_float64_and_the_users_float32(ours_first):
    tilt, known = np.array([0.1, 0.2, 0.3]), np.ones(PAIRS) / 3

    def prior():
        P = jax.nn.softmax(jnp.multiply(mean()[..., None], tilt) + tilt)
        return cp.MDP(P, known, tilt / tilt.sum())

    def ours():
        rows = cp.fit(prior, cp.Experience.from_counts(np.zeros((3, 2, 3)))).sample(1).transitions
        np.testing.assert_allclose(rows.sum(-1), 1, rtol=1e-14)

    @jax.jit
    def theirs(key):
        return numpyro.handlers.seed(prior, key)().transitions

    if ours_first:
        ours()
    assert theirs(jax.random.key(0)).dtype == np.float32
    ours()


def test_a_dense_dirichlet_beside_its_support_is_exact_and_keeps_its_shape():
    """The mean is within five standard errors, which fails by chance once in 10⁶."""
    mask = np.broadcast_to([True, False, True], (3, 1, 3))

    def prior():
        return cp.MDP(numpyro.sample("rows", dist.Dirichlet(2.0 * mask)), np.zeros((3, 1)), support=mask)

    posterior = cp.fit(prior, cp.Experience.from_counts([[[6, 0, 0]], [[0, 0, 0]], [[0, 0, 0]]]))
    rows = posterior.sample_sites(2000)["rows"]
    assert posterior.route == "conjugate"
    np.testing.assert_array_equal(rows, posterior.sample(2000).transitions)
    assert rows[:, 0, 0, 0].mean() == pytest.approx(0.8, abs=5 * 0.121 / 2000**0.5)
