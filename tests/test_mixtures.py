"""Discrete sites, mixtures and modes, against closed forms. Each test fails by chance under once in 10,000 seeds."""

import itertools

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import integrate, special, stats

import cpsrl_ppl as cp
from cpsrl_ppl.inference.draws import draw_mdps
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.runtime.streams import Stream
from cpsrl_ppl.sampling import sampler_for

slow = pytest.mark.slow


def require_mixtures_of_vectors():
    pytest.importorskip("numpyro", "0.22")  # earlier ones refuse `to_event` inside a mixture


def bandit(means, noise=1.0):
    return cp.MDP(np.ones((1, means.shape[-1], 1)), dist.Normal(means[None], noise))


def pulls(actions, rewards, arms):
    actions = np.asarray(actions)
    return cp.Experience.from_transitions(0 * actions, actions, rewards, 0 * actions, shape=(1, arms))


class Undeclared(dist.Distribution):
    """A distribution whose structure the toolkit cannot see."""

    support = dist.constraints.real_vector

    def __init__(self, inner):
        self.inner = inner
        super().__init__((), inner.event_shape)

    def sample(self, key, sample_shape=()):
        return self.inner.sample(key, sample_shape)

    def log_prob(self, value):
        return self.inner.log_prob(value)


@with_float64
def check_random_mixture(seed, form, arms=None):
    """Two normal parts. The first batch of data comes from one of them, and the second, larger one from the other."""
    require_mixtures_of_vectors()
    rng = np.random.default_rng(seed)
    arms = arms or int(rng.integers(1, 31))
    weights, scales = special.softmax(rng.normal(0, 2, 2)), 10 ** rng.uniform(-2, 0.3, (2, 1))
    centres = rng.normal(0, 10 ** rng.uniform(-1.5, 0), (2, arms))
    sizes = np.sort(10 ** rng.uniform(0, 3, 2)).astype(int)
    truths = rng.permutation(centres + scales * rng.normal(size=(2, arms)))
    batches = [
        (np.tile(np.arange(arms), n), (truth + rng.normal(size=(n, arms))).ravel())
        for n, truth in zip(sizes, truths, strict=True)
    ]

    def prior():
        mixture = dist.MixtureSameFamily(dist.Categorical(weights), dist.Normal(centres, scales).to_event(1))
        return bandit(numpyro.sample("mean", Undeclared(mixture) if form == "undeclared" else mixture))

    actions, rewards = np.hstack(batches[0][:1] + batches[1][:1]), np.hstack(batches[0][1:] + batches[1][1:])
    table, n = rewards.reshape(-1, arms), sizes.sum()
    joint = np.log(weights) + stats.norm.logpdf(table.mean(0), centres, np.sqrt(scales**2 + 1 / n)).sum(1)
    residual = stats.norm.logpdf(table, table.mean(0)).sum() + arms * np.log(2 * np.pi / n) / 2
    shares, variances = special.softmax(joint), 1 / (scales**-2 + n)
    means = variances * (centres / scales**2 + n * table.mean(0))
    mean = shares @ means
    spread = np.sqrt(shares @ (variances + (means - mean) ** 2))

    def check(drawn):
        drawn = np.asarray(drawn.mean_rewards)[:, 0]
        belongs = special.softmax(np.log(weights) + stats.norm.logpdf(drawn[:, None], centres, scales).sum(-1), 1)
        assert belongs.mean(0) == pytest.approx(shares, abs=0.06 if form == "exact" else 0.15)
        assert (
            abs(drawn.mean(0) - mean) < (0.15 if form == "exact" else 0.4) * spread + 0.01 * np.ptp(means, axis=0)
        ).all()

    posterior = cp.fit(prior, pulls(actions, rewards, arms), seed, inference="auto" if form == "exact" else "nuts")
    assert (posterior.route == "enumerated") == (form == "exact")
    assert posterior.log_evidence == pytest.approx(
        special.logsumexp(joint) + residual, abs=1e-6 + 5 * posterior.log_evidence_error + 0.1 * (form != "exact")
    )
    check(posterior.sample(2000))
    model = posterior.prior.model
    for first in batches:
        sampler, everything = sampler_for(model), model.trimmed(posterior.experience)
        state = sampler.init(model, everything, rng)
        state = sampler.update(model, state, model.trimmed(pulls(*first, arms)), 1, rng).state
        positions = sampler.update(model, state, everything, 2000 if form == "exact" else 512, rng).positions
        check(draw_mdps(model, everything, Stream.POSTERIOR_MDPS.key(seed), positions).mdps)


@pytest.mark.parametrize(("form", "cases"), [("exact", 20), ("undeclared", 2)])
def test_random_mixtures_match_their_closed_forms(form, cases):
    for seed in range(cases):
        check_random_mixture(seed, form, arms=4)


@slow
@pytest.mark.parametrize(("form", "cases"), [("exact", 300), ("sampled", 4), ("undeclared", 5)])
def test_random_mixtures_of_any_dimension_match_their_closed_forms(form, cases):
    for seed in range(cases):
        check_random_mixture(seed, form)


def test_a_mixture_of_dirichlets_is_exact():
    require_mixtures_of_vectors()
    alpha, counts = np.stack([np.full((3, 1, 3), 50.0), np.ones((3, 1, 3))]), np.array([[[22, 9, 9]]] * 3)

    def prior():
        parts = dist.MixtureSameFamily(dist.Categorical(np.array([0.9, 0.1])), dist.Dirichlet(alpha).to_event(2))
        return cp.MDP(numpyro.sample("rows", parts), np.zeros((3, 1)))

    def log_beta(a):
        return (special.gammaln(a).sum(-1) - special.gammaln(a.sum(-1))).sum((1, 2))

    joint = np.log([0.9, 0.1]) + log_beta(alpha + counts) - log_beta(alpha)
    posterior = cp.fit(prior, cp.Experience.from_counts(counts))
    assert (posterior.route, posterior.log_evidence_error) == ("enumerated", 0)
    assert posterior.log_evidence == pytest.approx(special.logsumexp(joint), abs=1e-9)
    assert posterior.sample_sites(4000)["rows_component"].mean() == pytest.approx(special.softmax(joint)[1], abs=0.035)


def regimes(means, weights, noise):
    return lambda: bandit(jnp.asarray(means)[numpyro.sample("regime", dist.Categorical(weights))], noise)


def enumerated_regret(means, weights, noise, truths, agents, episodes, rng):
    """Concurrent Thompson sampling in plain NumPy: the regret per agent in each true regime."""
    log_weights, regret = np.tile(np.log(weights), (len(truths), 1)), 0
    for _ in range(episodes):
        drawn = (log_weights[:, None] + rng.gumbel(size=(len(truths), agents, len(weights)))).argmax(-1)
        actions = means.argmax(1)[drawn]
        earned = means[truths[:, None], actions]
        log_weights -= ((rng.normal(earned, noise)[..., None] - means.T[actions]) ** 2).sum(1) / 2 / noise**2
        regret += (means.max(1)[truths, None] - earned).mean(1)
    return regret


@pytest.mark.parametrize("kind", ["rare", pytest.param("twenty", marks=slow)])
def test_regimes_have_the_regret_of_enumeration(kind):
    rng = np.random.default_rng(0)
    if kind == "rare":
        problem, truths = (np.array([[1.0, 0], [-1, 1]]), np.array([0.99, 0.01]), 1.0), np.ones(5000, int)
    else:
        problem, truths = (rng.normal(size=(20, 5)), np.full(20, 0.05), 2.0), rng.integers(20, size=5000)
    env, count = (bandit(problem[0][1]), 100) if kind == "rare" else (None, 300)
    expected = enumerated_regret(*problem, truths, 4, 15, rng)
    run = cp.simulate(regimes(*problem), cp.Episodic(1), agents=4, episodes=15, replications=count, env=env)
    assert run.regret[:, -1].mean() == pytest.approx(expected.mean(), abs=4.5 * expected.std() / count**0.5)


@pytest.mark.parametrize("form", ["discrete", pytest.param("sampled", marks=slow), "undeclared"])
def test_a_live_team_finds_a_regime_that_early_data_disfavoured(form, tmp_path):
    require_mixtures_of_vectors()

    def prior():
        parts = dist.Normal(np.array([[1.0], [-1.0]]), 0.05).to_event(1)
        mixture = dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), parts)
        if form == "discrete":
            mean = 1.0 - 2 * numpyro.sample("falls", dist.Bernoulli(0.5))
        else:
            mean = numpyro.sample("mean", Undeclared(mixture) if form == "undeclared" else mixture)
        return bandit(mean * np.array([1.0, 0.0]), 2.0)

    team, shares = cp.Coordinator(prior, cp.Episodic(1), agents=400), []
    for rewards in ([1.0] * 100, [-1.0] * 100, [-1.0] * 100):
        team.observe([0] * 100, [0] * 100, rewards, [0] * 100)
        shares.append(np.mean(team.act([0] * 400) == 0))
        team.save(tmp_path / "team")
        team = cp.Coordinator.load(tmp_path / "team", prior)
    assert shares == pytest.approx([1, 0.5, 0], abs=0.16)


@pytest.mark.parametrize("arms", [14, pytest.param(50, marks=slow)])
def test_spike_and_slab_has_the_right_inclusion(arms):
    rng, scales = np.random.default_rng(0), np.array([0.01, 2.0])
    table = rng.normal(rng.normal(0, 1, arms) * (rng.random(arms) < 0.3), 1, (10, arms))

    def prior():
        parts = dist.MixtureSameFamily(dist.Categorical(np.array([0.8, 0.2])), dist.Normal(0.0, scales))
        return bandit(numpyro.sample("effect", parts.expand([arms])))

    joint = np.array([0.8, 0.2]) * stats.norm.pdf(table.mean(0)[:, None], 0, np.sqrt(scales**2 + 0.1))
    posterior = cp.fit(prior, pulls(np.tile(np.arange(arms), 10), table.ravel(), arms))
    assert posterior.route == "gibbs"
    included = posterior.sample_sites(4000)["effect_component"].mean(0)
    assert included == pytest.approx(joint[:, 1] / joint.sum(1), abs=0.05)
    residual = stats.norm.logpdf(table, table.mean(0)).sum() + arms * np.log(2 * np.pi / 10) / 2
    error = 5 * posterior.log_evidence_error + 0.05
    assert posterior.log_evidence == pytest.approx(np.log(joint.sum(1)).sum() + residual, abs=error)


def test_evidence_is_normalised_for_a_prior_with_factors():
    def prior():
        mean = numpyro.sample("mean", dist.Laplace(0.0, 1.0))
        numpyro.sample("last_year", dist.Normal(mean, 0.5), obs=2.0)
        return bandit(mean[None])

    def integral(rewards):
        def density(mean):
            return stats.laplace.pdf(mean) * stats.norm.pdf(2, mean, 0.5) * stats.norm.pdf(rewards, mean).prod()

        return np.log(integrate.quad(density, -5, 8, points=[0, 1, 2], epsabs=0)[0])

    rewards = np.array([0.3, 1.1, -0.4, 0.9])
    posterior = cp.fit(prior, pulls([0] * 4, rewards, 1))
    assert 0 < posterior.log_evidence_error < 0.05
    assert posterior.log_evidence == pytest.approx(integral(rewards) - integral(rewards[:0]), abs=0.1)


def test_the_evidence_of_conjugate_and_fixed_rewards_is_exact():
    rewards = np.array([0, 3, 1, 1])

    def evidence(rate):
        return cp.fit(lambda: cp.MDP(np.ones((1, 1, 1)), dist.Poisson(rate())), pulls([0] * 4, rewards, 1)).log_evidence

    in_turn = [stats.nbinom.logpmf(r, 2 + rewards[:i].sum(), (3 + i) / (4 + i)) for i, r in enumerate(rewards)]
    assert evidence(lambda: numpyro.sample("rate", dist.Gamma(2.0, 3.0).expand([1, 1]))) == pytest.approx(sum(in_turn))
    assert evidence(lambda: np.full((1, 1), 2.0)) == pytest.approx(stats.poisson.logpmf(rewards, 2).sum())


def test_the_bipolar_chain_is_learnt_from_one_end():
    poles = [cp.envs.bipolar_chain(6, seed) for seed in (0, 1)]
    prior = cp.priors.one_of(poles)
    for env in poles:
        regret = cp.simulate(prior, cp.Episodic(4), agents=200, episodes=3, env=env).regret.values[0]
        assert regret[0] == pytest.approx(6.0, abs=2.5)  # half the agents go to the end that loses about 12
        assert regret[-1] == pytest.approx(regret[0])
    with pytest.raises(ValueError, match="differ in their `shape`"):
        cp.priors.one_of([poles[0], cp.envs.bipolar_chain(8)])


def test_dependent_discrete_sites_match_enumeration():
    def prior():
        count = numpyro.sample("count", dist.Binomial(3, 0.4))
        bonus = numpyro.sample("bonus", dist.Bernoulli(count / 3))
        return bandit((count + 0.5 * bonus)[None])

    joint = [
        stats.binom.pmf(count, 3, 0.4) * stats.bernoulli.pmf(bonus, count / 3) * stats.norm.pdf(1.7, count + bonus / 2)
        for count, bonus in itertools.product(range(4), range(2))
    ]
    assert cp.fit(prior, pulls([0], [1.7], 1)).log_evidence == pytest.approx(np.log(sum(joint)))


@slow
def test_an_unrelated_discrete_site_does_not_hide_a_mode():
    def prior():
        numpyro.sample("unused", dist.Poisson(2.0))
        x = numpyro.sample("x", dist.Normal(2.0, 1.0))
        return bandit(jnp.stack([x**2 - 4, 0.1 * x]))

    posterior = cp.fit(prior, pulls([0, 1] * 2000, [0.0, -0.2] * 2000, 2))  # the sign that the prior disfavours
    assert posterior.sample_sites(500)["x"].max() < 0


@slow
def test_no_agent_lags_when_an_unbounded_site_changes_its_mode():
    def prior():
        x = (numpyro.sample("count", dist.Poisson(20.0)) - 20) / 5
        return bandit(jnp.stack([x**2 - 2, 0.2 * x, -0.2 * x]))

    team = cp.Coordinator(prior, cp.Episodic(1), agents=400)
    for action, reward, n in [(0, -1.0, 400), (1, 0.2, 600), (2, 0.2, 2000)]:
        team.observe([0] * n, [action] * n, [reward] * n, [0] * n)
        actions = team.act([0] * 400)
    assert (actions == 2).all()  # the other mode has a probability of e⁻¹⁰⁸
