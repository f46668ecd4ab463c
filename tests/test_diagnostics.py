"""Each diagnostic passes where it should and fails where it should. Priors share one shape, to share compilations."""

import warnings
from dataclasses import replace

import arviz as az
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from scipy import stats

import cpsrl_ppl as cp
from cpsrl_ppl import diagnostics

S, A = 4, 2
NAMES = {"state_names": ["a", "b", "c", "d"], "action_names": ["stay", "go"]}
PROTOCOL = cp.Episodic(5)


def normal(concentration=2.0, **options):
    return cp.priors.dirichlet(S, A, concentration, **NAMES, **options)


def race():
    """Two rates, of which the transitions show only the ratio, and one that they show itself."""
    up, down = (numpyro.sample(name, dist.LogNormal(0.0, 0.5)) for name in ("up", "down"))
    slip = numpyro.sample("slip", dist.Beta(2.0, 2.0))
    chance = jnp.stack([up / (up + down), slip])[:, None]
    return cp.MDP(chance * np.roll(np.eye(S), 1, 1)[:, None] + (1 - chance) * np.eye(S)[:, None], np.eye(S, A), **NAMES)


@pytest.fixture(scope="module")
def run():
    return cp.simulate(normal(), PROTOCOL, episodes=100, agents=[4, 16, 64], replications=8)


@pytest.fixture(scope="module")
def nuts_run():
    return cp.simulate(race, PROTOCOL, episodes=8, agents=[16, 64], replications=3, checkpoints=[10, 20, 40])


def statuses(result):
    return {finding.question: finding.status for finding in diagnostics.verdict(result)}


def played(rows, means, noise=1.0, visits=200, seed=0):
    """Equally many steps from every pair, drawn with NumPy."""
    rng = np.random.default_rng(seed)
    s, a = np.repeat(np.indices((S, A)).reshape(2, -1), visits, 1)
    after = (rows[s, a].cumsum(-1)[:, :-1] < rng.random((len(s), 1))).sum(-1)
    return cp.Experience.from_transitions(s, a, rng.normal(means[s, a], noise), after, shape=(S, A))


def typical(seed=0):
    rng = np.random.default_rng([seed, 1])
    return rng.dirichlet(np.full(S, 2.0), (S, A)), rng.standard_normal((S, A))


def flagged(result):
    checks = diagnostics.predictive_checks(result)
    return set(checks.index[checks["flagged"]])


def test_spread_and_error_are_those_of_the_exact_posterior(run):
    """59 draws give the spread to about 4%, so 20% fails less than once in 10,000."""
    seen, found = run.experience(agents=4), diagnostics.contraction(run).sel(agents=4, replication=0, step=500)
    shape, weights = 2.0 + seen.counts, seen.visits / seen.visits.sum()
    variance = stats.beta(shape, shape.sum(-1, keepdims=True) - shape).var().sum(-1)
    truth = run.outcomes["thompson", 4, 0].drawn.mdp.transitions
    error = ((shape / shape.sum(-1, keepdims=True) - truth) ** 2).sum(-1)
    expected = np.sqrt([(weights * x).sum() for x in (variance, 1 / (1 + seen.visits), error)])
    got = [*found["spread"].sel(quantity=["rows", "rewards"]).values, found["error"].sel(quantity="rows")]
    np.testing.assert_allclose(got, expected, rtol=0.2)


def test_the_exponent_is_minus_a_half_where_theory_says_so(run):
    """The standard errors are about 0.01, and 0.03 for the optimal value, which is a single number."""
    table = diagnostics.exponents(run).loc[["rows", "rewards", "optimal value"]]
    np.testing.assert_allclose(table[["against_n", "against_time"]], -0.5, atol=0.09)
    assert (table[["against_n_se", "against_time_se"]].T < [0.02, 0.02, 0.05]).all(axis=None)


def test_coverage_is_nominal_under_the_true_prior(run):
    """Each bound is four standard errors of about 0.015."""
    table = diagnostics.coverage(run)
    np.testing.assert_allclose(table.loc[["rows", "rewards"], "coverage"], 0.9, atol=0.06)
    assert not table["flagged"].any()


def test_a_healthy_run_is_not_flagged(run):
    """This would fail for about 1 seed in 70."""
    assert "warning" not in statuses(run).values()
    assert diagnostics.learning(run)["learning"].all()


def test_a_firm_wrong_prior_fails_everything_but_its_sampler():
    rows, means = typical()
    prior = normal(1e6, reward_scale=1e-3, reward_mean=-means)
    wrong = cp.simulate(prior, PROTOCOL, episodes=100, agents=[4, 64], replications=8, env=truth_like(rows, means))
    assert diagnostics.coverage(wrong).loc[["rows", "rewards"], "flagged"].all()
    assert abs(diagnostics.exponents(wrong).loc["rows", "against_n"]) < 0.1
    assert {("posterior", "transitions"), ("posterior", "mean reward")} <= flagged(wrong)
    found = statuses(wrong)
    assert {found[q] for q in found if q.startswith(("Is the", "Can"))} == {"warning"}


def truth_like(rows, means):
    return cp.MDP(rows, dist.Normal(means, np.ones((S, A))))


def test_predictive_checks_rarely_flag_the_true_prior():
    """Each seed is flagged with probability under 0.012, so 3 of 20 would happen less than once in 500."""
    fits = [cp.fit(normal(), played(*typical(seed), seed=seed), seed) for seed in range(20)]
    assert sum(bool(flagged(each)) for each in fits) < 3
    # 20 uniform p-values have a mean this far from a half once in 10,000.
    p_values = np.array([diagnostics.predictive_checks(each).loc["prior", "p_value"] for each in fits])
    np.testing.assert_allclose(p_values.mean(0), 0.5, atol=0.25)


def test_one_unexpected_pair_is_named():
    rows, means = typical()
    means[2, 1] = 12
    posterior = cp.fit(normal(), played(rows, means))
    assert flagged(posterior) == {("prior", "mean reward")}
    worst = diagnostics.worst_pairs(posterior).iloc[0]
    assert (worst["state"], worst["action"], worst["visits"]) == ("c", "go", 200)
    np.testing.assert_allclose(worst[["observed", "low", "high"]].astype(float), [12, -1.645, 1.645], atol=0.35)
    assert "state c, action go" in diagnostics.verdict(posterior)[1].answer


def test_a_posteriors_report_rests_on_its_exact_marginals(tmp_path):
    """236 draws give a 5% quantile to 0.14 standard deviations, so this fails about once in 1,000."""
    experience = played(*typical(), visits=24)
    posterior = cp.fit(normal(), experience)
    expected = stats.norm(experience.rewards.mean.ravel() * 24 / 25, 1 / 5).ppf([[0.05], [0.5], [0.95]])
    np.testing.assert_allclose(posterior.inspection["pairs"]["reward"], expected, atol=0.55 / 5)
    page = cp.report(posterior, tmp_path / "fit.html").read_text(encoding="utf-8")
    assert all(title in page for title in ("Contraction with visits", "Mean rewards", "Graph"))


def test_understated_noise_is_flagged_even_after_learning():
    assert ("posterior", "reward noise") in flagged(cp.fit(normal(), played(*typical(), noise=2.0)))


def test_loo_prefers_the_prior_that_made_the_data():
    experience = played(*typical(), visits=60)
    table = diagnostics.compare({"wrong": normal(1e3), "right": normal()}, experience)
    assert list(table.index) == ["right", "wrong"]
    assert abs(table.loc["wrong", "elpd_diff"]) > 3 * table.loc["wrong", "dse"]


def test_loo_matches_the_exact_predictive_probabilities():
    counts = played(*typical(), visits=30).counts
    tree = cp.fit(normal(), cp.Experience.from_counts(counts)).to_datatree()
    exact = (counts * np.log((2.0 + counts - 1) / (2.0 * S + 30 - 1))).sum()
    assert az.loo(tree).elpd == pytest.approx(exact, abs=1)  # its Monte Carlo error is about 0.15


def test_arviz_takes_a_checkpoint_as_it_is(run):
    tree = run.to_datatree(agents=16, step=15)
    groups = "posterior prior log_prior sample_stats log_likelihood posterior_predictive prior_predictive observed_data"
    assert set(tree.children) == set(groups.split())
    assert tree["observed_data"].sizes["observation"] == 16 * 15
    counts = run.experience(agents=16, step=15).counts
    mean = tree["posterior"]["transitions"].mean(["chain", "draw"]).sel(state="b", action="go")
    np.testing.assert_allclose(mean, (2 + counts[1, 1]) / (2 * S + counts[1, 1].sum()), atol=0.02)  # 6 standard errors
    np.testing.assert_allclose(tree["prior"]["mean_reward"].std(), 1, atol=0.03)
    assert "mean_reward[b, go]" in az.summary(tree, var_names="mean_reward").index
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        az.plot_forest(tree, var_names="mean_reward", coords={"state": "a"}, backend="none")
        az.plot_prior_posterior(tree, var_names="mean_reward", coords={"state": "a"}, backend="none")


def test_parameters_known_only_as_a_ratio_are_flagged(nuts_run):
    """The two keep 1/√2 of their spread; 192 draws give that to 0.035, so this fails about once in 300."""
    table = diagnostics.identification(nuts_run)
    assert table["identified"].to_dict() == {"up": False, "down": False, "slip": True}
    assert "do not identify up and down" in diagnostics.verdict(nuts_run)[-1].answer
    slopes = diagnostics.exponents(nuts_run)["against_time"]
    assert slopes["rows"] < -0.3 < slopes["site up"]


def test_sampler_trouble_in_a_run_is_flagged(nuts_run):
    assert not diagnostics.sampler_health(nuts_run)["flagged"].any()
    for name, value in {"distinct": 1, "r_hat": 1.5, "divergences": 10}.items():
        column = nuts_run.data[f"refit_{name}"].where(nuts_run.data["agents"] == 16, value)
        broken = replace(nuts_run, data=nuts_run.data.assign({f"refit_{name}": column}))
        assert diagnostics.sampler_health(broken)["flagged"].tolist() == [False, True]


def test_a_stuck_chain_is_flagged_and_a_structural_constant_is_not(nuts_run):
    tree = nuts_run.to_datatree()
    assert diagnostics.sampler_health(tree)["flagged"].tolist() == [False] * 3
    assert np.isfinite(tree["sample_stats"]["lp"]).all()
    posterior, prior = tree["posterior"].to_dataset(), tree["prior"].to_dataset()
    posterior["up"] = posterior["up"].where(posterior["chain"] > 0, posterior["up"].median())
    posterior["down"] = xr.ones_like(posterior["down"])
    posterior["zero"] = prior["zero"] = xr.zeros_like(prior["up"])
    table = diagnostics.sampler_health(xr.DataTree.from_dict({"posterior": posterior, "prior": prior}))
    assert table["flagged"].to_dict() == {"up": True, "down": True, "slip": False}


def test_known_rewards_are_told_to_a_checkpoints_posterior():
    def prior():
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.full((S, A, S), 2.0)))
        return cp.MDP(rows, numpyro.sample("prize", dist.Uniform().expand([S, A])))

    run = cp.simulate(prior, PROTOCOL, episodes=3, agents=2, replications=2)
    told = run.posterior(replication=1).sample(2).mean_rewards
    np.testing.assert_allclose(told[0], run.outcomes["thompson", 2, 1].drawn.mdp.mean_rewards)
    np.testing.assert_array_equal(told[0], told[1])


def test_bad_requests_name_their_cause(run):
    with pytest.raises(ValueError, match=r"step in \[5, 15, 50, 160, 500\], not 7"):
        run.posterior(step=7)
    with pytest.raises(ValueError, match="only the continuing"):
        diagnostics.epoch_bound(run)
    with pytest.raises(TypeError, match="a Run or a Posterior, not str"):
        diagnostics.verdict("run.nc")
    with pytest.raises(ValueError, match="no checkpoints"):
        diagnostics.contraction(cp.simulate(normal(), PROTOCOL, episodes=1, agents=1, checkpoints=[]))
