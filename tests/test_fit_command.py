"""`cpsrl fit`, and the report about a decision."""

import csv
import html

import numpy as np
import pytest
import xarray as xr
from test_advice import bandit, machine, wearing
from test_evaluate import confounded

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main


def test_the_command_writes_everything_as_text_and_overwrites_nothing(tmp_path, capsys):
    log = machine().replace({"new": "=1+1", "mend": "@<b>mend", "run": "-1"}).rename(columns={"state": "obs"})
    log.to_csv(tmp_path / "log.csv", index=False)
    out = tmp_path / "out"
    arguments = ["fit", str(tmp_path / "log.csv"), "--column", "state=obs", "--out", str(out)]
    assert main(arguments) == 0
    assert "as often as it occurs" in capsys.readouterr().out
    assert list(csv.reader((out / "policy.csv").read_text().splitlines())) == [
        ["state", "action", "probability_best", "visits", "advice", "today"],
        ["'=1+1", "-1", "", "400", "as today", "-1"],
        ["worn", "'@<b>mend", "1.0", "400", "change", "'-1 (50%), @<b>mend (50%)"],
    ]
    assert (out / "probability_best.csv").read_text().startswith("state,-1,'@<b>mend\n'=1+1,")
    assert "mean_reward" in xr.load_dataset(out / "posterior.nc", group="posterior")
    assert sum(file.stat().st_size for file in out.iterdir()) < 2.5e6
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "<b>" not in page
    for words in ("Choose “@<b>mend” where obs is worn", "+0.17", "tried 3 of the 4 pairs", "as often as it occurs"):
        assert words in html.unescape(page)
    assert main(arguments) == 1
    assert "--overwrite" in capsys.readouterr().err

    (out / "policy.csv").rename(tmp_path / "rule.csv")
    assert main([*arguments, "--rule", str(tmp_path / "rule.csv"), "--draws", "0", "--overwrite"]) == 0
    assert "+0.17" in capsys.readouterr().out
    assert {file.name for file in out.glob("[!.]*")} == {"policy.csv", "report.html"}


def test_a_panel_with_measurements_reaches_a_report_that_speaks_of_ranges(tmp_path, capsys):
    log = wearing(np.random.default_rng(0))[1].drop(columns="next_state").rename(columns={"state": "miles"})
    log.assign(miles=log["miles"] * 100 + 7.5).to_csv(tmp_path / "log.csv", index=False)
    options = ["--column", "state=miles", "--bins", "miles=0:3000:100", "--draws", "0", "--out", str(tmp_path / "out")]
    assert main(["fit", str(tmp_path / "log.csv"), *options]) == 0
    assert "Choose “0” where miles is from 0 up to " in " ".join(capsys.readouterr().out.split())


def test_a_report_never_calls_a_contradicted_gain_clear(tmp_path):
    with pytest.warns(UserWarning, match="disagrees"):
        advice = cp.recommend(confounded(np.random.default_rng(0), 0.3))
    page = cp.report(advice, tmp_path / "report.html").read_text(encoding="utf-8")
    assert "The gain is clear" not in page
    assert "doubly robust check disagrees" in page


def test_a_report_says_when_nothing_should_change(tmp_path):
    page = cp.report(cp.recommend(bandit([0.0], 50)), tmp_path / "report.html").read_text(encoding="utf-8")
    assert "never tried a second action" in page
