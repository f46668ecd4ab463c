"""Diagnostics that can fail, and comparisons of priors. Each test fails by chance under once in 1,000 seeds."""

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from test_mixtures import bandit, pulls

import cpsrl_ppl as cp
from cpsrl_ppl.sampling.tempering import Tempering

REWARDS = np.random.default_rng(0).normal(1, 1, 30)
SEEN = pulls([0] * 30, REWARDS, 1)


def centred(scale, loc=0.0):
    return lambda: bandit(numpyro.sample("mean", dist.Normal(loc, scale).expand([1])))


def test_the_reported_r_hat_is_arvizs_and_the_chains_carry_their_statistics():
    posterior = cp.fit(centred(1.0), SEEN, inference="nuts")
    tree = posterior.to_datatree()
    assert posterior.health.r_hat == pytest.approx(az.rhat(tree)["mean"].item(), abs=1e-9)
    means, sampler = tree["posterior"]["mean"].values[..., 0], tree["sample_stats"]
    assert tree["log_prior"]["mean"].values.reshape(means.shape) == pytest.approx(stats.norm.logpdf(means))
    joint = stats.norm.logpdf(means) + stats.norm.logpdf(REWARDS, means[..., None]).sum(-1)
    assert sampler["lp"].values == pytest.approx(joint)
    assert not sampler["diverging"].any()
    assert (sampler["energy"] + sampler["lp"]).mean() == pytest.approx(0.5, abs=0.15)  # the mean kinetic energy


def test_arviz_flags_a_stuck_sampler_and_the_verdict_does_not_blame_the_prior(monkeypatch):
    posterior = cp.fit(centred(0.1, loc=-2.0), SEEN, inference="nuts")
    monkeypatch.setattr(
        Tempering, "tuning", lambda self, tuning=Tempering.tuning: tuning(self)._replace(step_size=1e-6)
    )
    monkeypatch.setattr("cpsrl_ppl.sampling.kernels.jump.DifferenceJump.applies_to", lambda *_: False)
    assert az.rhat(posterior.to_datatree())["mean"].item() > 1.5
    findings = {finding.question: finding for finding in cp.diagnostics.verdict(posterior)}
    assert findings["Can the posterior be trusted?"].status == "warning"
    assert findings["Is the prior wrong?"].answer.startswith("That cannot be told")


def test_loo_of_a_bandit_is_the_exact_one():
    exact = stats.norm.logpdf(REWARDS, (REWARDS.sum() - REWARDS) / 30, np.sqrt(1 + 1 / 30)).sum()
    assert az.loo(cp.fit(centred(1.0), SEEN).to_datatree()).elpd == pytest.approx(exact, abs=0.2)


def test_a_fractional_reward_scores_as_its_share_of_a_success():
    tree = cp.fit(cp.priors.dirichlet(1, 1, rewards="bernoulli"), pulls([0, 0], [1, 0.25], 1)).to_datatree(draws=8)
    chance = tree["posterior"]["mean_reward"].values.ravel()
    expected = 0.25 * np.log(chance) + 0.75 * np.log1p(-chance)
    assert tree["log_likelihood"]["y"].values[..., -1].ravel() == pytest.approx(expected)


def test_a_prior_that_knows_the_wrong_rewards_comes_last_and_hides_nothing():
    known = cp.priors.dirichlet(1, 1, rewards=np.zeros((1, 1)))
    table = cp.diagnostics.compare({"known": known, "tight": centred(0.01), "wide": centred(1.0)}, SEEN)
    assert table.index.tolist() == ["wide", "tight", "known"]
    exact = [stats.multivariate_normal(cov=np.eye(30) + scale**2).logpdf(REWARDS) for scale in (1.0, 0.01)]
    assert table["log_evidence"].tolist() == pytest.approx([*exact, -np.inf])
    assert cp.diagnostics.compare({"known": known, "wide": centred(1.0)}, SEEN)["weight"].tolist() == [1, 0]


def test_a_comparison_ignores_the_order_of_names_and_of_rows():
    rng = np.random.default_rng(0)
    steps = pd.DataFrame({"state": rng.choice(["a", "b"], 5000), "action": 0, "reward": rng.normal(size=5000)})
    steps["next_state"] = np.where(rng.random(5000) < np.where(steps["state"] == "a", 0.5, 0.03), "a", "b")
    priors = {
        names: cp.priors.dirichlet(2, 1, rewards=np.zeros((2, 1)), state_names=list(names)) for names in ("ab", "ba")
    }
    table = cp.diagnostics.compare(priors, cp.read_log(steps))
    assert table[["elpd_diff", "dse"]].abs().max().max() < 1e-6
    learner = cp.priors.dirichlet(2, 1, state_names=["a", "b"])
    trees = [cp.fit(learner, cp.read_log(each)).to_datatree(draws=4) for each in (steps, steps[::-1])]
    assert sorted(trees[0]["observed_data"]["y"].values) == sorted(trees[1]["observed_data"]["y"].values)


def test_rewards_that_are_known_exactly_beat_any_density():
    priors = {"narrow": centred(1e-3), "known": cp.priors.dirichlet(1, 1, rewards=np.zeros((1, 1)))}
    with pytest.warns(UserWarning, match="only a density"):
        table = cp.diagnostics.compare(priors, pulls([0] * 30, [0.0] * 30, 1))
    assert table["elpd"].to_dict() == pytest.approx({"known": 0, "narrow": -np.inf}, abs=1e-6)
