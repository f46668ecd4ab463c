"""Logs with a `group` column, against counts made by hand and values that are known exactly."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main

PAY = {"rice": [0.0, 1.0], "salt": [1.0, 0.0], "tea": [0.0, 1.0]}  # by action, in either state
ACTIONS = ["keep", "cut"]


def panel(length=300, seed=0):
    """One history for each product, all at the same times. The state is a fair coin, and so is the action."""
    rng, parts = np.random.default_rng(seed), []
    for product, means in PAY.items():
        states, actions = rng.choice(["low", "high"], length), rng.integers(2, size=length)
        columns = {
            "state": states,
            "action": np.array(ACTIONS)[actions],
            "reward": rng.normal(np.array(means)[actions]),
        }
        parts.append(pd.DataFrame(columns | {"product": product, "time": range(length)}))
    return pd.concat(parts, ignore_index=True).sample(frac=1, random_state=0)


def apart(names=("tea", "salt", "soap", "rice")):
    """The names are in another order than the log's, and one has no data."""
    mean = numpyro.sample("mean", dist.Normal(0.0, 3.0).expand([len(names), 2, 2]))
    labels = {"state_names": ["low", "high"], "action_names": ACTIONS, "group_names": names}
    return cp.MDP(np.full((len(names), 2, 2, 2), 0.5), dist.Normal(mean, 1.0), **labels)


def test_each_group_is_a_history_of_its_own_and_is_matched_by_name():
    table = panel()
    posterior = cp.fit(apart, cp.read_log(table, {"group": "product"}))
    table["next"] = table.sort_values("time").groupby("product")["state"].shift(-1)
    counts = table.groupby(["product", "state", "action", "next"]).size()
    places = ["tea", "salt", "soap", "rice"], ["low", "high"], ACTIONS, ["low", "high"]
    expected = counts.reindex(pd.MultiIndex.from_product(places), fill_value=0)
    np.testing.assert_array_equal(posterior.experience.counts.ravel(), expected)
    with pytest.raises(ValueError, match="group 'rice', but the prior names only 'tea', 'salt'"):
        cp.fit(lambda: apart(("tea", "salt")), cp.read_log(table, {"group": "product", "next_state": None}))


def test_a_column_named_group_is_used_unless_it_is_turned_off():
    table = panel(5).rename(columns={"product": "group"}).assign(next_state="low")
    assert cp.read_log(table).counts.shape == (3, 2, 2, 2)
    np.testing.assert_array_equal(cp.read_log(table, {"group": None}).counts, cp.read_log(table).counts.sum(0))
    with pytest.raises(ValueError, match="missing"):
        cp.read_log(table.assign(group=[None, *table["group"][1:]]), {"group": "group"})


@pytest.mark.slow
def test_each_group_gets_its_own_policy_and_a_rule_may_name_groups():
    options = {"columns": {"group": "product"}, "horizon": 4}
    advice = cp.recommend(panel(), apart, **options)
    assert advice.policy[[0, 1, 3]].tolist() == [[1, 1], [0, 0], [1, 1]]
    assert advice.table.loc[("salt", "low"), "action"] == "keep"
    assert advice.table.loc[("soap", "low"), "advice"] == "no data"
    assert (advice.value, advice.uplift) == pytest.approx((4, 2), abs=0.8)  # 4 standard errors

    cut = cp.evaluate(panel(), {"low": "cut", "high": "cut"}, apart, **options)
    assert cut.value == pytest.approx(8 / 3, abs=0.8)
    values = [
        cp.evaluate(panel(), rule, apart, **options).value for rule in (advice.policy, advice.table.reset_index())
    ]
    by_pairs = {(name, state): ACTIONS[np.argmax(means)] for name, means in PAY.items() for state in ("low", "high")}
    assert values == pytest.approx([cp.evaluate(panel(), by_pairs, apart, **options).value] * 2)


@pytest.mark.slow
def test_the_command_pools_groups_by_default(tmp_path):
    panel().to_csv(tmp_path / "log.csv", index=False)
    main(["fit", str(tmp_path / "log.csv"), "--column", "group=product", "--out", str(tmp_path / "out")])
    policy = pd.read_csv(tmp_path / "out" / "policy.csv").groupby("group")["action"].unique().str.join("")
    assert policy.to_dict() == {"rice": "cut", "salt": "keep", "tea": "cut"}
    assert "Borrowing" in (tmp_path / "out" / "report.html").read_text()


def test_a_rule_may_use_the_logs_own_name_for_the_group_and_a_blank_group_is_refused():
    rule = pd.DataFrame({"product": ["tea"], "state": "low", "action": "cut"})
    result = cp.evaluate(panel(), rule, apart, horizon=1, columns={"group": "product"})
    assert result.table.index[result.table["advice"] == "change"].tolist() == [("tea", "low")]
    blank = panel().rename(columns={"product": "group"})
    blank.iloc[0, blank.columns.get_loc("group")] = None
    with pytest.raises(ValueError, match="take the groups together"):
        cp.read_log(blank)


def test_agents_may_be_mapped_to_groups_and_names_need_an_order():
    assert cp.Coordinator(apart, cp.Episodic(1), 2, groups={1: "tea", 0: "rice"}).groups == ["rice", "tea"]
    with pytest.raises(TypeError, match="not a set"):
        cp.routes(lambda: apart({"tea", "rice"}))
