"""`cp.evaluate`, and what is read from a log: its starts, its endings, its units and its probabilities."""

import numpy as np
import pandas as pd
import pytest
from test_advice import bandit, figures, frame, known, machine

import cpsrl_ppl as cp


def ladder(rng, units=2000, steps=5, churn=0.0):
    """Six tiers that pay 1 to 6, and a seventh state for those who leave. Action 1 climbs faster."""
    same, up = np.eye(7), np.eye(7)[[1, 2, 3, 4, 5, 5, 6]]
    rows = np.stack([(1 - churn) * ((1 - p) * same + p * up) + churn * same[6] for p in (0.1, 0.7)], 1)
    mdp = cp.MDP(rows, np.tile(np.arange(1.0, 8)[:, None] % 7, 2), same[0])
    log = known["panel"](rng, rows, lambda _, s, a, __: rng.normal(s + 1, 0.3), np.full((7, 2), 0.5), units, steps)
    return mdp, log[log["state"] < 6]


def test_a_bandit_rule_gets_students_interval():
    log = bandit([0.0, 0.3], 500)
    result, paid = cp.evaluate(log, {"(all)": 1}), log.groupby("action")["reward"]
    assert result.value == pytest.approx(paid.mean()[1])
    assert result.uplift == pytest.approx(paid.mean()[1] - log["reward"].mean())
    assert np.ptp(result.interval) == pytest.approx(2 * 1.647 * paid.sem()[1], rel=0.02)
    assert np.ptp(result.uplift_interval) == pytest.approx(1.647 * np.hypot(*paid.sem()), rel=0.03)


def test_the_logged_policy_has_no_uplift():
    result = cp.evaluate(machine(noise=0))
    assert result.value == pytest.approx((2 + 0.25 - 0.5) / 3)
    assert (result.uplift, result.uplift_interval, result.probability_better) == (0, (0, 0), 0)


def test_every_way_to_write_a_rule_gives_the_same():
    log, rule = machine(), {"new": "run", "worn": "mend"}
    advice, table = cp.recommend(log), pd.DataFrame({"State": list(rule), "Action": list(rule.values())})
    shares = pd.DataFrame({"mend": [0, 1], "run": [1, 0]}, ["new", "worn"])
    forms = [{"worn": "mend"}, {"worn": {"mend": 1, "run": 0}}, pd.Series(rule), table, shares]
    for form in [
        *forms,
        cp.recommend(machine(noise=0.2)),
        advice.table,
        advice.schedule,
        advice.policy,
        advice.probabilities,
    ]:
        np.testing.assert_allclose(figures(cp.evaluate(log, form)), figures(cp.evaluate(log, rule)), atol=1e-6)
    with pytest.warns(UserWarning, match="chosen on this log"):
        cp.evaluate(log, advice)


def test_mixed_and_changing_rules_are_valued_exactly():
    log = machine(noise=0)
    assert cp.evaluate(log, {"worn": {"mend": 0.25, "run": 0.75}}).value == pytest.approx((2 + 3 * 0.25 - 0.5) / 5)
    schedule = pd.DataFrame({"state": "worn", "from_step": [1, 3], "action": ["run", "mend"]})
    assert cp.evaluate(log, schedule, horizon=4, initial="worn").value == pytest.approx(0.25 + 0.25 - 0.5 + 2)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ({"worn": "sell"}, "takes action 'sell'"),
        ({"old": "run"}, "names the states 'old'"),
        ({"worn": {"run": 0.5}}, "sum to 0.5"),
        ({"worn": {"run": -1, "mend": 2}}, "the probability -1"),
        (pd.DataFrame({"state": "worn", "action": ["run", "mend"]}), "two different actions"),
        (pd.DataFrame({"state": "worn", "from_step": [1, 2], "action": ["run", "mend"]}), "needs a horizon"),
    ],
)
def test_a_bad_rule_is_refused(rule, message):
    with pytest.raises(ValueError, match=message):
        cp.evaluate(machine(), rule)


def test_an_untried_action_warns_and_widens_the_interval():
    with pytest.warns(UserWarning, match="never tried state 'new', action 'mend'"):
        result = cp.evaluate(machine(), {"new": "mend"}, horizon=1, initial="new")
    assert np.ptp(result.interval) > 3


def test_intervals_allow_for_units_that_differ():
    """Each of 100 customers has 20 rows, and nearly all the noise is theirs."""
    rng = np.random.default_rng(0)
    unit = np.repeat(np.arange(100), 20)
    log = bandit([0, 0], 1000).sample(frac=1, random_state=0).assign(unit=unit)
    log["reward"] += 3 * rng.normal(size=100)[unit]
    result, by_unit = cp.evaluate(log, {"(all)": 1}), log.groupby("unit")["reward"].mean()
    assert np.ptp(result.logged_interval) == pytest.approx(2 * 1.66 * by_unit.sem(), rel=0.05)
    assert np.ptp(result.uplift_interval) < np.ptp(result.interval) / 3  # each customer is their own control


def confounded(rng, pull, rows=20_000):
    """No action matters, but rich customers pay 2 more, and get the offer more often by `pull`."""
    rich = rng.random(rows) < 0.5
    chance = 0.5 + pull * (2 * rich - 1)
    offer = rng.random(rows) < chance
    columns = {"action": 1 * offer, "reward": rng.normal(2 * rich), "probability": np.where(offer, chance, 1 - chance)}
    return pd.DataFrame(columns)


def test_the_doubly_robust_estimate_exposes_a_hidden_cause():
    log = confounded(np.random.default_rng(0), 0.3)
    with pytest.warns(UserWarning, match="disagrees"):
        advice = cp.recommend(log)
    robust, chosen = advice.doubly_robust, log[log["action"] == 1]
    mean = chosen["reward"].mean()
    assert advice.uplift == pytest.approx(0.6, abs=0.06)
    assert robust.value == pytest.approx(
        mean + ((chosen["reward"] - mean) / chosen["probability"]).sum() / len(log), 1e-2
    )
    assert abs(robust.uplift) < 1.5 * np.ptp(robust.uplift_interval) < 0.15  # 5 standard errors
    assert not cp.recommend(confounded(np.random.default_rng(0), 0)).doubly_robust.disagrees
    assert cp.recommend(log.drop(columns="probability")).doubly_robust is None


@pytest.mark.filterwarnings("ignore:The doubly robust")
def test_varying_probabilities_alone_seldom_raise_the_flag():
    """It is raised once in 100, so more than 3 times in 40 has a chance of 1e-3."""
    rng = np.random.default_rng(0)
    logs = [confounded(rng, 0.3, 1000).assign(reward=rng.normal(size=1000)) for _ in range(40)]
    assert sum(cp.evaluate(log, {"(all)": 1}).doubly_robust.disagrees for log in logs) <= 3


def starts(log, **options):
    result = cp.evaluate(log.sample(frac=1, random_state=0), horizon=3, **options)
    return {state: round(p, 9) for state, p in zip(result.space.states, result.space.initial, strict=True) if p}


def test_starts_come_from_the_units_however_they_are_ordered():
    paths = [["a", "b", "c", "c"]] * 30 + [["b", "b", "b", "b"]] * 10
    steps = [(i, t, path[t], 0, 1.0, path[t + 1]) for i, path in enumerate(paths) for t in range(3)]
    log = pd.DataFrame(steps, columns=["unit", "time", "state", "action", "reward", "next_state"])
    for dropped in ([], ["time"], ["next_state"]):
        assert starts(log.drop(columns=dropped)) == {"a": 0.75, "b": 0.25}
    assert starts(log, initial={"b": 1, "c": 3}) == {"b": 0.25, "c": 0.75}
    assert starts(log, prior=cp.priors.dirichlet(3, 1, state_names="cba")) == {"a": 0.75, "b": 0.25}
    assert starts(log, prior=cp.priors.dirichlet(3, 1, state_names="cba", initial=[1, 0, 0])) == {"c": 1}


def test_without_units_starts_are_proved_or_else_are_frequencies():
    ended = [("a", 0, 0, "b", 0), ("b", 0, 0, "c", 0), ("c", 0, 0, "z", 1)] * 30 + [("c", 0, 0, "z", 1)] * 10
    assert starts(frame(ended)) == {"a": 0.75, "c": 0.25}
    assert starts(frame([("home", 0, 0, "b")] * 10 + [("b", 0, 0, "b")] * 30)) == {"home": 1}
    drifting = frame([("a", 0, 0, "a")] * 20 + [("a", 0, 0, "b")] * 10 + [("b", 0, 0, "b")] * 10)
    assert starts(drifting) == {"a": 0.75, "b": 0.25}
    assert "as often as it occurs" in cp.recommend(drifting).starts
    assert starts(frame(ended + [("idle", 0, 0, "idle", 0)] * 100))["idle"] == 0.5


@pytest.mark.parametrize("dropped", [[], ["time"], ["unit", "time"]])
def test_a_cut_off_is_not_an_ending_but_leaving_is(dropped):
    mdp, log = ladder(np.random.default_rng(0))
    advice = cp.recommend(log.drop(columns=dropped), horizon=24, initial=0)
    assert not advice.space.terminal.any()
    assert advice.table["action"].tolist()[:4] == [1] * 4
    assert advice.interval[0] < cp.plan(mdp, horizon=24).value < advice.interval[1]
    assert any("where the log stops: in 5" in sentence for sentence in advice.assumptions)

    _, log = ladder(np.random.default_rng(0), steps=12, churn=0.05)
    assert cp.recommend(log.drop(columns=dropped)).space.terminal.tolist() == [False] * 6 + [True]


def test_a_small_saving_does_not_turn_the_advice_away_from_a_state_past_the_cut_off():
    _, log = ladder(np.random.default_rng(0))
    advice = cp.recommend(log.assign(reward=log["reward"] - 0.1 * log["action"]), horizon=24)
    assert advice.table["advice"].tolist() == ["change"] * 4 + ["as today", "no data"]


def test_the_last_rows_of_a_panel_count_for_rewards_and_starts():
    log = pd.DataFrame({"unit": [1, 1, 2], "time": [0, 1, 1], "state": "s", "action": 0, "reward": [0.0, 3, 6]})
    assert cp.evaluate(log, horizon=2).value == pytest.approx(6)


def customers(rng, months, units=5000):
    """Each month pays 1, and a fifth then leave."""
    stay = rng.geometric(0.2, units)
    unit, time = np.nonzero(np.arange(months) < stay[:, None])
    columns = {"unit": unit, "time": time, "state": "in", "action": 0, "reward": 1.0}
    return pd.DataFrame(columns | {"terminated": time == stay[unit] - 1})


@pytest.mark.parametrize("months", [2, 3, 12])
def test_a_panels_last_period_does_not_inflate_its_endings(months):
    log = customers(np.random.default_rng(0), months)
    rate, counts = log["terminated"].mean(), cp.read_log(log).counts[0, 0]
    assert counts[1] / counts.sum() == pytest.approx(rate, abs=1e-3)
    assert cp.evaluate(log, horizon=12).value == pytest.approx((1 - (1 - rate) ** 12) / rate, rel=2e-3)


@pytest.mark.parametrize("penalty", [0.0, -3.0])
def test_a_last_row_that_shows_the_leaving_is_an_ending_and_its_reward_counts(penalty):
    log = customers(np.random.default_rng(0), 12)
    gone = log[log["terminated"]].assign(state="gone", action=1, reward=penalty, time=lambda rows: rows["time"] + 1)
    result = cp.evaluate(pd.concat([log, gone]).query("time < 12").drop(columns="terminated"), horizon=100)
    assert result.value == pytest.approx(5 + penalty, abs=0.35)  # 5 standard errors
    assert any("taken to end at gone" in sentence for sentence in result.assumptions)


def test_average_reward_is_not_used_where_it_would_ignore_most_of_the_log():
    mdp, _ = ladder(np.random.default_rng(0), churn=0.2)
    pay, today = lambda _, s, a, __: mdp.rewards[s, a], np.full((7, 2), 0.5)
    result = cp.evaluate(known["panel"](np.random.default_rng(0), mdp.transitions, pay, today, 2000, 12))
    assert result.horizon == 12
    assert result.value == pytest.approx(cp.plan(mdp, horizon=12, policy=today).value, abs=1)  # 5 standard errors


def test_segments_that_never_mix_have_the_average_reward_of_their_bandits():
    rng, rows = np.random.default_rng(0), np.eye(3)[[[0, 0], [1, 1], [2, 2]]]
    rows[0] = [0, 0.5, 0.5]
    means = np.array([[0, 0], [1, 1.5], [5, 5]])
    log = known["panel"](rng, rows, lambda _, s, a, __: rng.normal(means[s, a]), np.full((3, 2), 0.5), 500, 13)
    for part in (log, log[log["time"] > 0]):
        advice = cp.recommend(part)
        assert advice.criterion == "average reward per step"
        assert advice.table.loc[1, ["action", "advice"]].tolist() == [1, "change"]
        assert abs(advice.value - 3.25) < 1.5 * np.ptp(advice.interval) < 1  # 5 standard errors
    assert abs(advice.uplift - 0.125) < 1.5 * np.ptp(advice.uplift_interval) < 0.2


def test_a_bandit_log_takes_a_prior_of_one_state():
    log = pd.DataFrame({"action": np.repeat([0, 1], 100), "reward": np.r_[np.arange(100) < 20, np.arange(100) < 60]})
    result = cp.evaluate(log, {0: 1}, cp.priors.dirichlet(1, 2, rewards="bernoulli"))
    assert result.value == pytest.approx(61 / 102, abs=0.005)  # 4.5 errors of the mean of 2,000 draws


def test_an_offer_that_only_good_customers_could_get_is_flagged():
    rng = np.random.default_rng(0)
    eligible = rng.random(5000) < 0.3
    offer = eligible & (rng.random(5000) < 0.5)
    columns = {"action": 1 * offer, "reward": rng.normal(10 * eligible - offer), "probability": 1 - eligible / 2}
    with pytest.warns(UserWarning, match="disagrees"):
        assert cp.recommend(pd.DataFrame(columns)).doubly_robust.disagrees
