"""A live team forgets old experience if asked to, and is not misled by the scale of its rewards."""

import warnings

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats
from test_service import BANDIT, EPISODIC, PRIOR, serve

import cpsrl_ppl as cp

ZEROS, ONE_STEP = np.zeros(20, int), cp.Episodic(1)


def day(team, pay, by_labels):
    """The actions of 20 agents in a bandit."""
    if not by_labels:
        team.observe(ZEROS, actions := team.act(ZEROS), pay(actions), ZEROS)
        return actions
    decisions = team.decide(range(20), 0)
    team.report(decisions.id, pay(actions := np.array(decisions.action)))
    return actions


def recovered(prior, protocol, by_labels, seed, half_life=400):
    """Arms that pay 0.6 and 0.4 swap on day 100. The share on the better one on days 191 to 200."""
    team, rng = (
        cp.Coordinator(prior, protocol, 20, seed, half_life=half_life, synchronous=True),
        np.random.default_rng(seed),
    )
    days = [
        day(team, lambda a, t=t: rng.random(20) < np.where(a == (t >= 100), 0.6, 0.4), by_labels) for t in range(200)
    ]
    return np.mean(days[-10:])


def test_each_step_has_the_weight_of_its_age_however_it_arrives(tmp_path):
    rewards, actions = np.random.default_rng(0).random(60), np.arange(60) % 2
    weights, team = 0.5 ** (np.arange(60)[::-1] / 2.5), cp.Coordinator(BANDIT, ONE_STEP, half_life=2.5)
    for rows in np.split(np.arange(60), [1, 2, 30, 59]):
        team.act(0)
        team.observe(0 * rows, actions[rows], rewards[rows], 0 * rows)
        team.save(tmp_path / "team")
        team = cp.Coordinator.load(tmp_path / "team", BANDIT)
    team.change_prior(BANDIT)
    for a in (0, 1):
        seen, w, paid = team.experience, weights[a::2], rewards[a::2]
        mean = np.average(paid, weights=w)
        found = seen.counts[0, a, 0], seen.rewards.mean[0, a], seen.rewards.sum_sq_dev[0, a]
        np.testing.assert_allclose(found, (w.sum(), mean, w @ (paid - mean) ** 2))


@pytest.mark.slow
def test_faded_counts_give_their_own_dirichlet_where_rows_are_usually_drawn_as_lists():
    """A count of a quarter makes the entry Beta(0.25 + 1/64, 63/64). Chance fails this once in 1,000 seeds."""
    prior = cp.priors.dirichlet(64, 1, 1 / 64)
    team = cp.Coordinator(prior, ONE_STEP, half_life=1)
    team.observe([0, 1, 1], [0] * 3, [0.0] * 3, [5] * 3)
    model = team.prior.model
    with jax.enable_x64(True):
        belief = model.transitions.update(team.experience)
        rows = jax.lax.map(
            lambda key: belief.sample(key, np.float32).weights[0, 0], jax.random.split(jax.random.key(0), 500)
        )
    rows = np.asarray(rows)
    assert stats.kstest(rows[:, 5] / rows.sum(-1), stats.beta(0.25 + 1 / 64, 63 / 64).cdf).pvalue > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("by_labels", [False, True])
@pytest.mark.parametrize("protocol", [ONE_STEP, cp.Continuing()])
def test_a_team_that_forgets_follows_arms_that_swap(protocol, by_labels):
    """A fleet's share is about 0.96 with a spread of 0.03, so chance fails this less than once in 1,000 seeds."""
    assert np.mean([recovered(BANDIT, protocol, by_labels, seed) for seed in range(10)]) > 0.9


@pytest.mark.slow
@pytest.mark.parametrize("noise", [dist.Normal, dist.Laplace])
def test_a_sampler_forgets_too_whether_it_keeps_moments_or_single_rewards(noise):
    def prior():
        gap = numpyro.sample("gap", dist.Normal())
        return cp.MDP(np.ones((1, 2, 1)), noise(gap * np.array([[-1.0, 1.0]]), 1.0))

    team, rng = cp.Coordinator(prior, ONE_STEP, half_life=100), np.random.default_rng(0)
    for gap, steps in ((1, 3000), (-1, 600)):
        decisions = team.decide(range(steps), 0)
        team.report(decisions.id, rng.normal(gap * (2 * np.array(decisions.action) - 1)))
        team.refresh()
        assert set(team.decide(range(50), 0).action) == {int(gap > 0)}
    if raw := team.experience.raw_rewards:  # 145 on average, with a spread of 8.5
        assert 105 < raw.size < 185


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The rewards contradict")
def test_a_team_that_starts_from_advice_tries_new_pairs_and_drops_an_action_that_breaks():
    log = pd.DataFrame({"state": [*"aab"], "action": [*"xyx"], "reward": [1.0, 2, 0], "next_state": [*"aba"]})
    log = pd.concat([log] * 3000)
    prior = cp.recommend(log, horizon=1).prior
    team = cp.Coordinator(prior, ONE_STEP, experience=cp.read_log(log), half_life=100, synchronous=True)
    team.report(team.decide(0, "b", ["y"]).id, 1.0, "a")
    for _ in range(60):
        decisions = team.decide(range(20), "a")
        team.report(decisions.id, [1.0 * (action == "x") for action in decisions.action], "a")
    assert decisions.action.count("x") >= 18


def test_the_scale_free_prior_acts_alike_in_any_units():
    def actions(scale):
        team = cp.Coordinator(PRIOR, EPISODIC, synchronous=True)
        team.observe([0, 1], [0, 0], scale * np.array([1.0, 0.5]), [1, 1])
        return [each.action for each, _ in serve(team, np.random.default_rng(0), 6, 20, scale)]

    assert actions(1e-6) == actions(1.0) == actions(1e9)


@pytest.mark.parametrize(
    "pay",
    [lambda a, rng: rng.normal(50 + 5 * a, 20), lambda a, rng: 0.01 * (rng.random(20) < 0.01 + 0.03 * a)],
    ids=["dollars", "rare cents"],
)
def test_no_fleet_with_the_scale_free_prior_locks_onto_the_worse_action(pay):
    """In 60 seeds the lowest share on the better action was 0.84, so chance hardly ever fails this."""
    for seed in range(5):
        team, rng = cp.Coordinator(cp.priors.scale_free(1, 2), ONE_STEP, 20, seed), np.random.default_rng(seed)
        assert np.mean([day(team, lambda a, rng=rng: pay(a, rng), False) for _ in range(100)][-10:]) > 0.5


@pytest.mark.parametrize(
    ("by_labels", "kind", "mean", "noise", "message"),
    [
        (False, "normal", 50, 20, "they average"),
        pytest.param(True, "normal-gamma", 50, 20, "they average", marks=pytest.mark.slow),
        (False, "normal", 0, 20, "their noise"),
        (False, "normal", 0, 1e-3, "their noise"),
        (False, "normal", 2, 1.5, None),
    ],
)
def test_a_prior_that_the_rewards_contradict_is_reported_once(by_labels, kind, mean, noise, message):
    team, rng = cp.Coordinator(cp.priors.dirichlet(1, 2, rewards=kind), ONE_STEP, 20), np.random.default_rng(0)
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(10):
            day(team, lambda _: rng.normal(mean, noise, 20), by_labels)
    assert len(caught) == (message is not None) != team.health.ok
    assert message is None or message in team.health.prior_conflict
