"""Groups, and sites that several pairs share, against closed forms, published values and NumPy's regret figures.

Statistical checks allow 4.5 standard errors or more, so the file fails by chance under once in 1,000.
"""

import functools
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import scipy
from test_checkpoints import interrupt_after
from test_simulate import SMALL, agrees, final

import cpsrl_ppl as cp
from cpsrl_ppl.beliefs.exchangeable import Histogram
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.runtime.arrays import with_float64

NAMES = ["tea", "rice", "salt"]
NOISE = np.array([0.5, 1.0, 2.0])[:, None, None]


def shared_rows(groups=3, shape=(2, 2), names=NAMES, spread=None):
    """All groups have the same rows. Their means scatter around a centre by `spread`, or else are independent."""
    S, A = shape
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    centre = 0 if spread is None else numpyro.sample("centre", dist.Normal(0, 1).expand([S, A]))
    mean = numpyro.sample("mean", dist.Normal(centre, spread or 1).expand([groups, S, A]))
    return cp.MDP(jnp.broadcast_to(rows, (groups, S, A, S)), dist.Normal(mean, 1.0), group_names=names)


def steps(count=60, groups=3, seed=0):
    rng = np.random.default_rng(seed)
    s, a, after = rng.integers(2, size=(3, count))
    return s, a, rng.normal(1 + a), after, rng.integers(groups, size=count)


def experience_of(s, a, rewards, after, g, groups=3):
    return cp.Experience.from_transitions(s, a, rewards, after, shape=(groups, 2, 2), groups=g)


def log_dirichlet(counts, prior=1.0):
    prior, log_gamma = np.broadcast_to(prior, counts.shape), scipy.special.gammaln
    cells = log_gamma(prior + counts) - log_gamma(prior)
    return cells.sum() - (log_gamma((prior + counts).sum(-1)) - log_gamma(prior.sum(-1))).sum()


def test_sites_gathered_by_a_fixed_index_pool_their_data_exactly():
    segment = np.array([0, 1, 0])

    def prior():
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((3, 2, 2, 2))))  # the last segment has no group
        mean = numpyro.sample("mean", dist.Normal(0, 2).expand([2]))  # for each action
        return cp.MDP(jnp.take(rows, segment, axis=0), dist.Normal(mean, NOISE).expand([3, 2, 2]), group_names=NAMES)

    s, a, paid, after, g = data = steps()
    posterior, counts = cp.fit(prior, experience_of(*data)), np.zeros((3, 2, 2, 2))
    np.add.at(counts, (segment[g], s, a, after), 1)
    covariance = 4.0 * (a[:, None] == a) + np.diag(NOISE.ravel()[g] ** 2)
    assert posterior.route == "conjugate"
    expected = log_dirichlet(counts) + scipy.stats.multivariate_normal.logpdf(paid, cov=covariance)
    assert posterior.log_evidence == pytest.approx(expected, rel=1e-10)

    mdps, sites = posterior.sample(4000), posterior.sample_sites(4000)
    assert (mdps.batch_shape, mdps[0].group_names) == ((4000, 3), NAMES)
    np.testing.assert_allclose(mdps.transitions, sites["rows"][:, segment])
    np.testing.assert_allclose(mdps.mean_rewards, np.broadcast_to(sites["mean"][:, None, None], (4000, 3, 2, 2)))
    np.testing.assert_allclose(sites["rows"].mean(0), (1 + counts) / (1 + counts).sum(-1, keepdims=True), atol=0.025)
    precision = 1 / 4 + np.bincount(a, NOISE.ravel()[g] ** -2)
    scores = (sites["mean"] - np.bincount(a, paid / NOISE.ravel()[g] ** 2) / precision) * np.sqrt(precision)
    assert scipy.stats.kstest(scores.ravel(), "norm").pvalue > 1e-4


def test_a_shared_normal_gamma_has_the_evidence_of_one_group_with_all_the_steps():
    def prior():
        noise = numpyro.sample("precision", dist.Gamma(1.0, 1.0).expand([2, 2])) ** -0.5
        mean = numpyro.sample("mean", dist.Normal(0, noise))
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((2, 2, 2))))
        return cp.MDP(jnp.stack([rows] * 3), dist.Normal(jnp.tile(mean, (3, 1, 1)), noise))

    grouped, plain = experience_of(*steps()), cp.priors.dirichlet(2, 2, rewards="normal-gamma")
    expected = cp.fit(plain, cp.Experience.from_transitions(*steps()[:4], shape=(2, 2))).log_evidence
    assert cp.fit(prior, grouped).log_evidence == pytest.approx(expected, rel=1e-10)
    assert cp.fit(plain, grouped).log_evidence == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda mean: mean[numpyro.sample("which", dist.Bernoulli(0.5).expand([2]))],
        lambda mean: jnp.concatenate([mean[:1], jnp.array([2.0])]),
        lambda mean: jnp.take(mean, np.array([0, 0])) * np.array([1.0, 2.0]),
    ],
    ids=["a sampled index", "a constant", "a factor"],
)
def test_a_site_that_is_not_merely_copied_is_not_pooled(spoil):
    def prior():
        mean = spoil(numpyro.sample("mean", dist.Normal(0, 1).expand([2])))
        return cp.MDP(np.ones((1, 2, 1)), dist.Normal(mean, 1.0).expand([1, 2]))

    assert cp.routes(prior).loc["mean", "route"] == "nuts"


@pytest.mark.slow
@pytest.mark.parametrize("rewards", ["normal", "bernoulli"])
def test_condensed_groups_keep_their_evidence(rewards):
    s, a, paid, after, g = steps(3000, groups=100)
    paid = 1.0 * (paid > 1) if rewards == "bernoulli" else paid + 1e4
    prior = cp.priors.pooled(2, 2, 100, rewards=rewards, reward_mean=1e4)
    compiled, experience = compile_prior(prior), experience_of(s, a, paid, after, g, 100)
    model, seen = compiled.model, compiled.model.trimmed(compiled.accept(experience))
    [condensed] = model.condensed(seen)
    assert set(condensed.summaries) == {"transitions", "rewards"}

    @with_float64
    def read(statistics):
        point = model.latents.at(position)
        return jax.device_get((point.values, jax.jit(type(model).log_evidence)(model, point, statistics)))

    position = with_float64(model.latents.draw)(np.random.default_rng(0), 1)[0]
    sites, found = read(condensed)
    expected = log_dirichlet(experience.counts, sites["agreement"] * sites["shared_transitions"])
    for (_, i, j), rows in _cells(g, s, a):
        own, centre = paid[rows], sites["shared_reward"][i, j]
        if rewards == "normal":
            covariance = np.eye(len(own)) + sites["spread"] ** 2
            expected += scipy.stats.multivariate_normal.logpdf(own - centre, cov=covariance)
        else:
            outcomes = np.array([own.sum(), (1 - own).sum()])
            expected += log_dirichlet(outcomes, sites["reward_agreement"] * np.array([centre, 1 - centre]))
    assert found == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("start", [1e-200, 0.3, 40.0, 1e30])
@with_float64
def test_condensed_evidence_is_accurate_at_any_concentration(start):
    counts = np.array([3, 0, 1, 3, 500])
    found = jax.jit(jax.value_and_grad(Histogram.log_rising, 1))(Histogram.of(counts[:, None], 5), np.array([[start]]))
    factors = start + np.concatenate([np.arange(count) for count in counts])
    assert (found[0], found[1].item()) == pytest.approx((np.log(factors).sum(), (1 / factors).sum()), rel=1e-10, abs=0)


def _cells(*columns):
    keys, inverse = np.unique(np.column_stack(columns), axis=0, return_inverse=True)
    return [(key, inverse == i) for i, key in enumerate(keys)]


def test_one_group_equals_the_plain_run():
    def prior():
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((1, 5, 5, 5))))
        return cp.MDP(rows, dist.Normal(numpyro.sample("mean", dist.Normal(0, 1).expand([1, 5, 5])), 1.0))

    grouped, plain = (
        cp.simulate(each, cp.Episodic(10), agents=4, episodes=5, replications=3) for each in (prior, SMALL)
    )
    np.testing.assert_allclose(grouped.regret, plain.regret, rtol=1e-12)


def opposed():
    """Only the last group is paid for action 0. Its rewards are large enough to be told from any noise."""
    means = 10.0 * np.array([[0, 1], [0, 2], [3, 0]])[:, None].repeat(2, 1)
    return cp.MDP(np.full((3, 2, 2, 2), 0.5), means, group_names=NAMES)


@pytest.mark.slow
def test_each_agent_is_judged_against_its_own_groups_optimum():
    def wrong_about_salt():
        return cp.MDP(np.full((3, 2, 2, 2), 0.5), np.tile([0.0, 1.0], (3, 2, 1)), group_names=NAMES)

    for protocol in (cp.Episodic(5), cp.Continuing()):
        groups = ["salt", "tea", "salt", "salt"]
        run = cp.simulate(wrong_about_salt, protocol, agents=[2, 4], steps=10, env=opposed(), groups=groups)
        np.testing.assert_allclose(run.group_regret.values[:, 0], [[0, np.nan, 300]] * 2, atol=1e-6)
        for regret in (run.regret, run.realised_regret):
            np.testing.assert_allclose(regret.values[:, 0, -1], [150, 225])
    assert cp.diagnostics.regret_by_group(run).index.tolist() == ["salt", "tea"]
    np.testing.assert_allclose(cp.diagnostics.worst_quarter(run)[["all_groups", "worst_quarter"]], [[150, 300]] * 2)


def play(team, count):
    rewards, groups = opposed().mean_rewards, [NAMES.index(name) for name in team.groups]
    for _ in range(count):
        actions = team.act([0] * 4)
        team.observe([0] * 4, actions, rewards[groups, 0, actions], [0] * 4)
    return actions.tolist()


def test_a_live_team_learns_a_policy_for_each_group(tmp_path):
    team = cp.Coordinator(shared_rows, cp.Continuing(), agents=4, groups=["salt", "tea", "rice", "salt"])
    play(team, 9)
    team.save(tmp_path / "team")
    copies = [cp.Coordinator.load(tmp_path / "team", shared_rows), pickle.loads(pickle.dumps(team))]
    assert [play(each, 300) for each in (team, *copies)] == [[0, 1, 1, 0]] * 3
    assert team.experience.counts.sum((1, 2, 3)).tolist() == [309, 309, 618]
    np.testing.assert_array_equal(copies[0].experience.visits, team.experience.visits)
    with pytest.raises(ValueError, match="say whose they are"):
        team.observe(0, 0, 0.0, 0)


def simulate(prior=shared_rows, **settings):
    return cp.simulate(prior, cp.Episodic(2), **{"agents": 3, "episodes": 1} | settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: simulate(groups=["tea", "rice", "soap"]), "group 'soap', but the prior names only 'tea'"),
        (lambda: simulate(groups=["tea"]), "each of the 3 agents"),
        (lambda: simulate(SMALL, groups=[0, 0, 0]), "needs a prior that returns a batch"),
        (lambda: simulate(functools.partial(shared_rows, 4)), "group_names must hold 4 different names"),
        (lambda: simulate(env=opposed()[0]), "env must be a batch of as many"),
        (lambda: simulate(env=opposed()[::-1]), "name their groups differently"),
        (lambda: simulate(strategy="shared"), "cannot be used with groups"),
        (lambda: cp.MDP(np.ones((1, 2, 1)), np.zeros((3, 1, 2))), "jnp.broadcast_to"),
        (lambda: cp.fit(shared_rows, cp.Experience.from_counts(np.ones((2, 2, 2)))), "whose each step is"),
        (lambda: cp.fit(shared_rows, cp.Experience.from_counts(np.ones((4, 2, 2, 2)))), "has 4 groups"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


@pytest.mark.slow
def test_eight_schools():
    """The reference is posteriordb's: E μ = 4.41 and E τ = 3.60, each ± 0.03."""
    noise = np.array([15.0, 10, 16, 11, 9, 11, 10, 18]).reshape(8, 1, 1)

    def prior():
        mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
        return cp.MDP(
            np.ones((8, 1, 1, 1)), dist.Normal(numpyro.sample("theta", dist.Normal(mu, tau).expand([8, 1, 1])), noise)
        )

    zeros, effects = [0] * 8, [28, 8, -3, 7, -1, 1, 18, 12]
    posterior = cp.fit(
        prior, cp.Experience.from_transitions(zeros, zeros, effects, zeros, shape=(8, 1, 1), groups=range(8))
    )
    sites = posterior.sample_sites(8000)
    assert list(posterior.routes["route"]) == ["nuts", "nuts", "collapsed"]
    assert (sites["mu"].mean(), sites["tau"].mean()) == pytest.approx((4.41, 3.60), abs=0.27)


@pytest.mark.slow
def test_regret_of_partial_full_and_no_pooling():
    told, spread = functools.partial(shared_rows, 24, (4, 3), None, 0.5), np.sqrt(1.25)
    agrees(final(cp.simulate(told, cp.Episodic(5), agents=24, episodes=30, replications=24)), (20.27, 0.21))

    def rival(shape):
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((4, 3, 4))))
        mean = numpyro.sample("mean", dist.Normal(0, spread).expand(shape))
        return cp.MDP(jnp.broadcast_to(rows, (24, 4, 3, 4)), dist.Normal(mean, 1.0).expand([24, 4, 3]))

    truths = cp.fit(told, cp.Experience.from_counts(np.zeros((24, 4, 3, 4)))).sample(40)
    for shape, expected in (([4, 3], (22.20, 0.45)), ([24, 4, 3], (39.46, 0.21))):
        play = functools.partial(cp.simulate, functools.partial(rival, shape), cp.Episodic(5), agents=24, episodes=30)
        regrets = [final(play(env=truths[i], seed=i, checkpoints=[])).item() for i in range(len(truths))]
        assert abs(np.mean(regrets) - expected[0]) < 4.5 * np.hypot(scipy.stats.sem(regrets), expected[1])


@pytest.mark.slow
def test_groups_that_share_nothing_do_as_well_as_lone_agents_without_episodes():
    def prior():
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((6, 5, 5, 5))))
        return cp.MDP(rows, dist.Normal(numpyro.sample("mean", dist.Normal(0, 1).expand([6, 5, 5])), 1.0))

    alone = final(cp.simulate(SMALL, cp.Continuing(), agents=1, steps=500, replications=400)).values
    apart = cp.simulate(prior, cp.Continuing(), agents=6, steps=500, replications=100, seed=1)
    agrees(final(apart), (alone.mean(), scipy.stats.sem(alone)))
    assert (apart.data["epochs"] <= cp.diagnostics.epoch_bound(apart)).all()


@pytest.mark.slow
def test_a_run_with_groups_resumes_saves_and_reports(tmp_path, monkeypatch):
    settings = {"agents": [2, 5], "steps": 12, "replications": 2, "experience": experience_of(*steps())}
    play = functools.partial(cp.simulate, shared_rows, cp.Continuing(), sharing=cp.sharing.Rounds(growth=2), **settings)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        interrupt_after(patch, 17)
        play(resume=tmp_path / "work")
    run = play(resume=tmp_path / "work")
    assert run.data.equals(play().data)
    with pytest.raises(ValueError, match="different membership"):
        play(resume=tmp_path / "work", groups=["tea"] * 5)
    run.save(tmp_path / "run.nc")
    loaded = cp.load(tmp_path / "run.nc")
    assert loaded.group_regret["group"].values.tolist() == NAMES
    assert loaded.to_datatree(shared_rows)["posterior"]["mean"].dims[2:] == ("group", "state", "action")
    cp.report([loaded, run.posterior()], tmp_path / "report.html")
    assert "Regret by group" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_borrowing_and_contraction_match_closed_forms():
    s, a, paid, after, g = steps(240, groups=2)  # the third group has no steps
    posterior, own = cp.fit(shared_rows, experience_of(s, a, paid, after, g)), np.bincount(g, minlength=3)
    table = cp.diagnostics.borrowing(posterior)
    assert table["steps"].tolist() == own.tolist()
    np.testing.assert_allclose(table["rows"], 1 - own / 240, atol=0.12)
    np.testing.assert_allclose(table["rewards"], 0, atol=0.2)

    s, a, paid, after, g = steps(4000, groups=16)
    prior = functools.partial(shared_rows, 16, (2, 2), None, 0.5)
    spread = cp.diagnostics.contraction_by_groups(cp.fit(prior, experience_of(s, a, paid, after, g, 16)))
    visits = np.bincount(4 * g + 2 * s + a).reshape(16, 4)
    expected = np.sqrt((1 / (1 + (1 / (0.25 + 1 / visits)).cumsum(0))).mean(-1))
    np.testing.assert_allclose(spread["site centre"], expected[spread.index - 1], rtol=0.15)
    np.testing.assert_allclose(spread["own rewards"], visits[0].mean() ** -0.5, rtol=0.15)


@pytest.mark.slow
def test_annealed_chains_reach_a_posterior_far_from_the_prior():
    """36 shared means, whose posterior is Gaussian, 60 times narrower than the prior, and two of its widths away."""
    rng, prior = np.random.default_rng(0), functools.partial(shared_rows, 1000, (6, 6), None, 0.1)
    g, (s, a, after) = rng.integers(1000, size=150_000), rng.integers(6, size=(3, 150_000))
    paid = rng.normal(rng.normal(2, 0.1, (1000, 6, 6))[g, s, a])
    experience = cp.Experience.from_transitions(s, a, paid, after, shape=(1000, 6, 6), groups=g)
    posterior, seen = cp.fit(prior, experience), experience.rewards
    weights = (seen.count / (1 + 0.01 * seen.count)).reshape(1000, 36)
    precision = 1 + weights.sum(0)
    mean = (weights * seen.mean.reshape(1000, 36)).sum(0) / precision
    scores = (posterior.particles.positions - mean) * np.sqrt(precision)
    assert posterior.health.stages < 20
    assert abs(scores.mean()) < 0.06
    assert scores.std() == pytest.approx(1, abs=0.05)
