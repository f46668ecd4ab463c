"""Recommending a policy from a log, in Python and by `cpsrl fit`."""

import csv
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main
from cpsrl_ppl.logs.log import read_steps
from cpsrl_ppl.priors.from_log import start_distribution


def frame(rows):
    return pd.DataFrame(rows, columns=["state", "action", "reward", "next_state", "terminated"][: len(rows[0])])


def bandit(means, pulls, seed):
    arms = np.repeat(np.arange(len(means)), pulls)
    paid = np.random.default_rng(seed).normal(means[arms])
    return pd.DataFrame({"state": "s", "action": arms, "reward": paid, "next_state": "s", "terminated": True})


def machine(noise=0.1):
    """Running pays 2 and wears it; a worn one pays 0.25 a step, or -0.5 to be mended. It is never mended when new."""
    steps = [("new", "run", 2.0, "worn"), ("worn", "run", 0.25, "worn"), ("worn", "mend", -0.5, "new")]
    log = frame(steps * 400)
    return log.assign(reward=log["reward"] + noise * np.random.default_rng(0).normal(size=len(log)))


def test_the_value_is_not_inflated_by_choosing_among_many_actions():
    """All 30 arms are worth 0, yet the best looks worth 0.46 on the whole log and 0.65 on half of it.

    The mean of 20 honest values has a standard error of 0.07. False failures: 1e-3 for it, and 2e-3 for coverage.
    """
    advice = [cp.recommend(bandit(np.zeros(30), 20, seed)) for seed in range(20)]
    assert abs(np.mean([each.value for each in advice])) < 0.23
    assert sum(each.interval[0] <= 0 <= each.interval[1] for each in advice) >= 14


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, -1e6)])
def test_the_default_prior_follows_the_rewards_scale_and_sign(scale, shift):
    log = machine()
    plain, moved = cp.recommend(log), cp.recommend(log.assign(reward=scale * log["reward"] + shift))
    assert plain.criterion == "average reward per step"
    assert plain.value == pytest.approx(0.75, abs=0.03)  # 6 standard errors
    assert (moved.values - shift) / scale == pytest.approx(plain.values, abs=1e-5)
    assert moved.table["action"].to_dict() == {"new": "run", "worn": "mend"}
    assert moved.probability_best.to_numpy().tolist() == [[0, 1], [1, 0]]


def test_a_policy_changes_with_the_step_where_that_pays():
    advice = cp.recommend(machine(noise=0), horizon=2)
    assert advice.schedule.loc["worn"].to_numpy().tolist() == [[1, "mend"], [2, "run"]]
    assert advice.value == pytest.approx(2 + 0.25, abs=0.03)


def test_an_untried_action_is_never_recommended_however_good_the_prior_thinks_it():
    names = {"state_names": ["worn", "unseen", "new"], "action_names": ["run", "mend"]}
    prior = cp.priors.dirichlet(3, 2, 1e-3, reward_mean=100, reward_scale=100, noise=0.1, initial=[0, 0, 1], **names)
    advice = cp.recommend(machine(), prior, discount=0.5)
    assert advice.table["action"].fillna("").to_dict() == {"worn": "mend", "unseen": "", "new": "run"}
    assert advice.value == pytest.approx((2 - 0.5 * 0.5) / (1 - 0.25), abs=0.06)  # 6 standard errors


def test_rarely_tried_actions_can_be_left_out():
    log = bandit(np.array([0.0, 50.0]), [40, 4], 0)
    assert [cp.recommend(log, min_visits=least).policy[0] for least in (4, 5, 1000)] == [1, 0, 0]


def test_rewards_that_the_next_state_decides_stay_tied_to_it():
    """Every episode pays exactly 1, after a random wait. Its terminal state is not marked."""
    advice = cp.recommend(frame([("s", "a", 0, "s")] * 50 + [("s", "a", 1, "done")] * 50))
    assert advice.horizon == 20
    assert advice.interval == pytest.approx((1, 1), abs=0.02)  # learnt apart, they would give ±0.2


def test_starts_are_found_in_any_order_of_rows():
    episodes = [("a", 0, 0, "b", 0), ("b", 0, 0, "c", 0), ("c", 0, 0, "z", 1)] * 30 + [("c", 0, 0, "z", 1)] * 10
    for log in (frame(episodes), frame(episodes).sample(frac=1, random_state=0)):
        assert start_distribution(read_steps(log)).tolist() == [0.75, 0, 0.25, 0]


def test_the_command_writes_everything_and_overwrites_nothing(tmp_path, capsys):
    log = machine().replace({"new": "=1+1", "mend": "@mend", "run": "-1"}).rename(columns={"state": "obs"})
    log.to_csv(tmp_path / "log.csv", index=False)
    out = tmp_path / "out"
    arguments = ["fit", str(tmp_path / "log.csv"), "--column", "state=obs", "--out", str(out)]
    assert main(arguments) == 0
    assert "90% interval" in capsys.readouterr().out
    assert list(csv.reader((out / "policy.csv").read_text().splitlines())) == [
        ["state", "action", "probability_best", "visits"],
        ["'=1+1", "-1", "1.0", "400"],
        ["worn", "'@mend", "1.0", "400"],
    ]
    assert (out / "probability_best.csv").read_text().startswith("state,-1,'@mend\n'=1+1,")
    assert "mean_reward" in xr.load_dataset(out / "posterior.nc", group="posterior")
    assert "<html" in (out / "report.html").read_text(encoding="utf-8")
    assert main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err


def test_the_planner_on_icu_sepsis():
    pytest.importorskip("icu_sepsis")
    mdp, clinicians = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/sepsis.py"))["load"]()
    assert cp.plan(mdp, horizon=500).value == pytest.approx(0.87514170, abs=1e-8)
    assert cp.plan(mdp, horizon=500, policy=clinicians).value == pytest.approx(0.78184489, abs=1e-8)
