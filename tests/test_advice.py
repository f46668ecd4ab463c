"""`cp.recommend`: which policy it advises, and whether its figures are honest."""

import pickle
import runpy
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import cpsrl_ppl as cp
from cpsrl_ppl.advice.tabular import Criterion, Tabular, by_state, with_today

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
sys.path.insert(0, str(BENCHMARKS))
known = runpy.run_path(str(BENCHMARKS / "advice.py"))
sys.path.pop(0)


def frame(rows):
    return pd.DataFrame(rows, columns=["state", "action", "reward", "next_state", "terminated"][: len(rows[0])])


def bandit(means, pulls, seed=0):
    arms = np.repeat(np.arange(len(means)), pulls)
    return pd.DataFrame({"action": arms, "reward": np.random.default_rng(seed).normal(np.array(means)[arms])})


def machine(noise=0.1):
    """Running pays 2 and wears it; a worn one pays 0.25 a step, or -0.5 to be mended. It is never mended when new."""
    log = frame([("new", "run", 2.0, "worn"), ("worn", "run", 0.25, "worn"), ("worn", "mend", -0.5, "new")] * 400)
    return log.assign(reward=log["reward"] + noise * np.random.default_rng(0).normal(size=len(log)))


def figures(result):
    return np.array([result.value, *result.interval, result.uplift, *result.uplift_interval])


@given(st.integers(0, 10**6), st.sampled_from([(7, None), (None, 0.9), (None, None)]), st.sampled_from([4, 250]))
def test_the_sparse_solver_agrees_with_plain_numpy(seed, criterion, S):
    """On sparse rings, which mix slowly. The occupancy must account for the whole value."""
    rng, criterion = np.random.default_rng(seed), Criterion(*criterion)
    rows = np.einsum("sak,kst->sat", rng.dirichlet(np.ones(3), (S, 2)), [np.roll(np.eye(S), k, 1) for k in (-1, 0, 2)])
    rewards, today, start = rng.normal(size=(S, 2)), rng.dirichlet(np.ones(2), S), rng.dirichlet(np.ones(S))
    flat = sparse.csr_array(rows.reshape(-1, S))
    paid = np.column_stack([rewards, (today * rewards).sum(-1)])
    mdp = Tabular.of(with_today(flat, by_state(today) @ flat, today > 0), paid, criterion)
    chain = np.einsum("sa,sat->st", today, rows)
    if criterion.horizon:
        weights = sum(start @ np.linalg.matrix_power(chain, h) for h in range(criterion.horizon))
    elif criterion.discount:
        weights = np.linalg.solve(np.eye(S) - criterion.discount * chain.T, start)
    else:
        weights = np.linalg.solve(np.eye(S) - chain.T + 1, np.ones(S))
    assert mdp.value(mdp.as_today, start) == pytest.approx(weights @ paid[:, -1], abs=1e-5)
    assert mdp.occupancy(mdp.as_today, start).sum(0) == pytest.approx(weights, abs=1e-5)


@pytest.mark.parametrize("criterion", [{"horizon": 6}, {"discount": 0.9}, {}])
def test_with_plenty_of_data_the_advice_is_the_optimal_policy(criterion):
    """Values are within 5 stated standard errors, which fails by chance once in 100,000."""
    rng = np.random.default_rng(1)
    mdp = cp.MDP(rng.dirichlet(np.ones(4), (4, 3)), rng.normal(size=(4, 3)), np.eye(4)[0])
    today = rng.dirichlet(np.full(3, 5), 4)
    log = known["panel"](rng, mdp.transitions, lambda _, s, a, __: rng.normal(mdp.rewards[s, a], 0.1), today, 5000, 10)
    advice, best = cp.recommend(log, **criterion), cp.plan(mdp, **criterion).value
    assert cp.plan(mdp, policy=advice.policy, **criterion).value == pytest.approx(best, rel=1e-3)
    assert abs(advice.value - best) < 1.5 * np.ptp(advice.interval) < 0.1 * abs(best)
    assert abs(advice.uplift - best + cp.plan(mdp, policy=today, **criterion).value) < 1.5 * np.ptp(
        advice.uplift_interval
    )


def test_where_no_action_matters_it_goes_on_as_today_and_claims_no_gain():
    """About 11% of such logs change, and 6% are sure of a gain. False failures: 1e-3."""
    logs = [known["scenario"]("no action matters", np.random.default_rng(seed))[2] for seed in range(40)]
    advice = [cp.recommend(log, horizon=10) for log in logs]
    kept = [each for each in advice if not each.changes.any()]
    assert len(kept) >= 28
    assert sum(each.probability_better > 0.95 for each in advice) <= 8
    assert set(kept[0].table["advice"]) == {"as today"}
    assert (kept[0].uplift, kept[0].uplift_interval, kept[0].probability_better) == (0, (0, 0), 0)
    np.testing.assert_allclose(kept[0].probabilities, kept[0].today)
    assert kept[0].schedule.empty


@pytest.mark.parametrize("prior", [None, cp.priors.dirichlet(1, 30, 1.0, reward_scale=10, state_names=["s"])])
def test_the_value_is_not_inflated_by_choosing_among_many_actions(prior):
    """All 30 arms are worth 0, yet the best looks worth 0.46. The mean of 15 honest values has an error of 0.07.

    False failures: 1e-3 for that, and 2e-3 for coverage.
    """
    logs = [bandit(np.zeros(30), 20, seed).assign(state="s", next_state="s") for seed in range(15)]
    advice = [cp.recommend(log, prior, horizon=1) for log in logs]
    assert abs(np.mean([each.value for each in advice])) < 0.25
    assert sum(each.interval[0] <= 0 <= each.interval[1] for each in advice) >= 10


def test_one_good_action_among_many_alike_is_found_and_valued():
    advice = cp.recommend(bandit([0] * 299 + [1.5], 30))
    assert advice.policy[0] == 299
    assert advice.value == pytest.approx(1.5, abs=0.8)  # 4 standard errors


def test_a_lucky_rare_action_does_not_displace_a_common_one():
    log = pd.concat([bandit([0.0], 1000), pd.DataFrame({"action": [1, 1], "reward": [0.7, 1.3]})])
    assert cp.recommend(log).probabilities[0, 1] < 0.01


def test_click_intervals_are_rates():
    """Every item has a rate of 0.0046. False failures: 1e-3."""
    rngs = map(np.random.default_rng, range(20))
    logs = [pd.DataFrame({"action": rng.integers(34, size=3000), "reward": rng.random(3000) < 0.0046}) for rng in rngs]
    low, high = np.transpose([cp.recommend(log).interval for log in logs])
    assert ((low >= 0) & (high < 0.05)).all()
    assert ((low <= 0.0046) & (high >= 0.0046)).sum() >= 13
    rates = cp.recommend(logs[0]).posterior.sample(200).mean_rewards[:, 0]
    assert 0 <= rates.min() < rates.mean() < 0.01


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, -1e6)])
@pytest.mark.parametrize("criterion", [{}, {"horizon": 10}])
def test_the_units_of_reward_change_nothing(scale, shift, criterion):
    log = known["scenario"]("normal", np.random.default_rng(0))[2]
    plain, moved = (cp.recommend(each, **criterion) for each in (log, log.assign(reward=scale * log["reward"] + shift)))
    offset = shift * criterion.get("horizon", 1) * (np.arange(6) < 3)
    np.testing.assert_allclose((figures(moved) - offset) / scale, figures(plain), atol=1e-5)
    pd.testing.assert_frame_equal(moved.table, plain.table, atol=1e-5)


@given(st.integers(0, 10**6), st.sampled_from([[], ["time"], ["unit"], ["unit", "time"], ["next_state"]]))
def test_the_order_of_rows_and_the_spelling_of_labels_change_nothing(seed, dropped):
    rng = np.random.default_rng(seed)
    log = known["scenario"]("normal", rng)[2].drop(columns=dropped)
    states, actions, units = (np.array([f"x{i}" for i in rng.permutation(size)]) for size in (6, 3, 50))
    names = {"state": states, "next_state": states, "action": actions, "unit": units}
    other = log.assign(**{name: labels[log[name]] for name, labels in names.items() if name in log})
    plain, moved = cp.recommend(log, horizon=4), cp.recommend(other.sample(frac=1, random_state=seed), horizon=4)
    np.testing.assert_allclose(figures(moved), figures(plain), atol=1e-9)
    assert list(moved.table.loc[states, "action"]) == list(actions[list(plain.table["action"])])


def test_a_sole_choice_is_not_called_best():
    advice = cp.recommend(machine())
    assert advice.criterion == "average reward per step"
    assert advice.value == pytest.approx(0.75, abs=0.03)  # 6 standard errors
    assert advice.table[["action", "advice"]].to_numpy().tolist() == [["run", "as today"], ["mend", "change"]]
    np.testing.assert_allclose(advice.probability_best, [[np.nan, np.nan], [1, 0]], atol=1e-9)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(advice)).table, advice.table)


def test_the_chance_of_being_best_is_that_of_normal_beliefs():
    """With these many rows little is pulled, and two close arms differ by one standard error: Φ(1) = 0.841."""
    noise = np.tile([-1.0, 1.0], 100)
    log = pd.DataFrame({"action": np.repeat([0, 1, 2], 200), "reward": np.r_[noise, noise + 0.1, noise - 3]})
    np.testing.assert_allclose(cp.recommend(log).probability_best, [[0.159, 0.841, 0]], atol=0.01)


def test_a_policy_changes_with_the_step_where_that_pays():
    advice = cp.recommend(machine(noise=0), horizon=2, initial="new")
    assert advice.schedule.loc["worn"].to_numpy().tolist() == [[1, "mend"], [2, "run"]]
    assert advice.value == pytest.approx(2 + 0.25, abs=0.01)


def test_rarely_tried_actions_can_be_left_out():
    log = bandit([0.0, 50.0], [40, 4])
    assert [cp.recommend(log, min_visits=least).policy[0] for least in (4, 5, 1000)] == [1, 0, 0]


def test_rewards_that_the_next_state_decides_stay_tied_to_it():
    """Every episode pays exactly 1, after a random wait. Learnt apart, rewards and moves would give ±0.2."""
    advice = cp.recommend(frame([("s", "a", 0, "s")] * 50 + [("s", "a", 1, "done")] * 50))
    assert advice.horizon == 20
    assert advice.interval == pytest.approx((1, 1), abs=0.02)


def test_an_untried_action_is_not_recommended_on_the_priors_word_alone():
    names = {"state_names": ["worn", "unseen", "new"], "action_names": ["run", "mend"]}
    prior = cp.priors.dirichlet(3, 2, 1e-3, reward_mean=100, reward_scale=100, noise=0.1, initial=[0, 0, 1], **names)
    advice = cp.recommend(machine(), prior, discount=0.5)
    assert advice.table["action"].fillna("").to_dict() == {"worn": "mend", "unseen": "", "new": "run"}
    assert advice.value == pytest.approx((2 - 0.5 * 0.5) / (1 - 0.25), abs=0.06)  # 6 standard errors


@pytest.mark.slow
def test_a_structured_prior_may_recommend_an_action_that_was_never_tried():
    def linear():
        slope = numpyro.sample("slope", dist.Normal(0, 3))
        return cp.MDP(jnp.ones((1, 4, 1)), dist.Normal(slope * jnp.arange(4.0)[None], 1))

    advice = cp.recommend(bandit([0, 0.5, 1], 200).assign(state=0, next_state=0), linear, horizon=1)
    assert advice.table.loc[0, ["action", "visits", "advice"]].tolist() == [3, 0, "change"]
    assert advice.value == pytest.approx(1.5, abs=0.4)  # 4 standard errors


def wearing(rng, buses=40, months=100):
    """Wear rises by 0 or 1 a month and costs 0.02 a level. A new engine, for 4, is likelier the more worn the old."""
    keep, new = (np.eye(30) + np.eye(30)[np.arange(1, 31).clip(max=29)]) / 2, np.eye(30)[[0] * 30]
    mdp = cp.MDP(np.stack([keep, new], 1), np.column_stack([-0.02 * np.arange(30), np.full(30, -4)]))
    chance = 0.02 + (np.arange(30) / 29) ** 6 * 0.98
    today = np.column_stack([1 - chance, chance])
    return mdp, known["panel"](rng, mdp.transitions, lambda _, s, a, __: mdp.rewards[s, a], today, buses, months)


def test_no_action_jumps_to_where_it_has_never_been_from_nearby():
    mdp, log = wearing(np.random.default_rng(0))
    advice = cp.recommend(log.drop(columns="next_state"))
    policy = np.tile([0.0, 1.0], (30, 1))
    policy[advice.space.states] = advice.probabilities
    truth = cp.plan(mdp, policy=policy).value
    assert truth > cp.plan(mdp).value - 0.01
    assert abs(advice.value - truth) < np.ptp(advice.interval) < 0.06  # 3.3 standard errors
    assert advice.posterior.sample(50).transitions[:, 2:, 0, 0].max() == 0


def test_the_default_prior_goes_live_accepts_new_pairs_and_keeps_learning():
    log = frame([("a", "x", 1.0, "a"), ("a", "y", 2.0, "b"), ("b", "x", 0.0, "a")] * 40)
    team = cp.Coordinator(cp.recommend(log, horizon=1).prior, cp.Episodic(1), 20, experience=cp.read_log(log))
    team.observe(1, 1, 1.0, 1, agents=0)
    states, shares = np.zeros(20, int), []
    for _ in range(20):
        actions = team.act(states)
        team.observe(states, actions, np.where(actions == 1, -100.0, 1.0), actions)
        shares.append(actions.mean())
    assert (shares[0], shares[-1]) == (1, 0)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["purchases", "zero-inflated", "heavy tails", "rare actions", "unlike customers"])
def test_intervals_cover_and_regret_is_near_the_lower_bounds(name):
    """At a true coverage of 90%, fewer than 78 in 100 has a chance of 1e-4; the regret's margin is 4 errors."""
    results = []
    for seed in range(1000, 1100):
        mdp, today, log = known["scenario"](name, np.random.default_rng(seed))
        advice = cp.recommend(log, horizon=10)
        policies = known["played"](advice, today), known["lower_bound"](log).policy, today, None
        ours, rival, logged, best = (cp.plan(mdp, horizon=10, policy=policy).value for policy in policies)
        covered = known["holds"](advice.interval, ours), known["holds"](advice.uplift_interval, ours - logged)
        results.append([best - ours - 1.2 * (best - rival), *covered])
    excess, *covered = np.transpose(results)
    assert min(map(sum, covered)) >= 78
    assert excess.mean() < 4 * excess.std() / 10


def test_wet_chicken_is_safe_and_better_than_today():
    """Published values: best 43.08, logged 29.7502. The mean is 36.1 ± 0.5 here, so false failures are 1e-4."""
    mdp, today = known["wet_chicken"]()
    assert [cp.plan(mdp, discount=0.95, policy=p).value for p in (None, today)] == pytest.approx([43.08, 29.7502], 1e-5)
    paths = known["panel"](np.random.default_rng(1), mdp.transitions, lambda *step: step[3] // 5, today, 16, 2000)
    advice = [cp.recommend(log.drop(columns="unit"), discount=0.95) for _, log in paths.groupby("unit")]
    values = np.array([cp.plan(mdp, discount=0.95, policy=known["played"](each, today)).value for each in advice])
    assert values.mean() > 34
    assert (values < 29.75).sum() <= 2


def test_the_planner_on_icu_sepsis():
    pytest.importorskip("icu_sepsis")
    mdp, clinicians = runpy.run_path(str(BENCHMARKS / "sepsis.py"))["load"]()
    assert cp.plan(mdp, horizon=500).value == pytest.approx(0.87514170, abs=1e-8)
    assert cp.plan(mdp, horizon=500, policy=clinicians).value == pytest.approx(0.78184489, abs=1e-8)


def test_skewed_rewards_that_no_action_affects_are_mostly_left_alone():
    """About three in ten change. More than 22 of 40 has a chance under 1e-3."""
    rng = np.random.default_rng(0)
    rewards = (rng.random((40, 3000)) < 0.05) * rng.lognormal(3, 1, (40, 3000))
    advice = [cp.recommend(pd.DataFrame({"action": np.arange(3000) % 3, "reward": each})) for each in rewards]
    assert sum(each.changes.any() for each in advice) <= 22
    assert min(each.uplift for each in advice) == 0
    assert not cp.recommend(pd.DataFrame({"action": np.arange(400) % 2, "reward": np.arange(400) == 0})).changes.any()
