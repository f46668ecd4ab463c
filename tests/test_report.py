"""Saved runs, and the report of them."""

import base64
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main
from cpsrl_ppl.spec.statistics import RawRewards
from cpsrl_ppl.storage.records import pack_statistics

# models/queue.py, continuing, 60 steps, 2 replications of 1 and 8 agents, saved in format 1.
FORMAT_1 = Path(__file__).parent / "fixtures" / "run-format-1.nc"
STATES = ["<script>alert(1)</script>", r"$\frac{$", ("日本", 7)]
ACTIONS = ['"><img src=x>', "a&b\x01"]
PRIOR = cp.priors.dirichlet(3, 2, 2.0, state_names=STATES, action_names=ACTIONS)
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture(scope="module")
def run():
    options = {"agents": [8, 2], "strategy": ["thompson", "shared"], "replications": 4}
    return cp.simulate(PRIOR, cp.Continuing(), steps=200, **options)


@pytest.fixture(scope="module")
def saved(run, tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "run.nc"
    run.save(path)
    return path


@pytest.fixture(scope="module")
def page(saved):
    assert main(["report", str(saved), str(FORMAT_1)]) == 0
    return saved.with_suffix(".html")


def assert_same(one, other):
    np.testing.assert_equal(pack_statistics(one), pack_statistics(other))


def test_a_saved_run_comes_back_whole(run, saved, tmp_path):
    cp.load(saved).save(tmp_path / "again.nc")
    loaded = cp.load(tmp_path / "again.nc")
    xr.testing.assert_identical(loaded.data, run.data)
    assert (loaded.settings, loaded.space.states, loaded.space.actions) == (run.settings, STATES, ACTIONS)
    assert cp.diagnostics.verdict(loaded) == cp.diagnostics.verdict(run)
    for task, outcome in run.outcomes.items():
        for snapshot in outcome.snapshots[::2]:
            assert_same(loaded.experience(step=snapshot.step, **task._asdict()), snapshot.statistics)
    np.testing.assert_array_equal(loaded.posterior(PRIOR).sample(2).transitions, run.posterior().sample(2).transitions)
    with pytest.raises(ValueError, match="does not hold the prior"):
        loaded.posterior()


def test_huge_counts_and_single_rewards_are_saved_exactly(run, tmp_path):
    def enlarged(snapshot, r):
        seen = snapshot.statistics
        kept = RawRewards(np.arange(300, dtype=np.int32) % 6, np.arange(300) + r / 7, np.int64(snapshot.step))
        return snapshot._replace(
            statistics=replace(seen, transition_counts=seen.transition_counts * (2**53 + 1), raw_rewards=kept)
        )

    outcomes = {
        task: outcome._replace(snapshots=[enlarged(each, task.replication) for each in outcome.snapshots])
        for task, outcome in run.outcomes.items()
    }
    large = replace(run, outcomes=outcomes)
    vars(large)["inspection"] = run.inspection
    large.save(tmp_path / "large.nc")
    step, expected, _ = outcomes["shared", 2, 3].snapshots[-2]
    found = cp.load(tmp_path / "large.nc").experience(strategy="shared", agents=2, replication=3, step=step)
    assert_same(found, replace(expected, raw_rewards=expected.raw_rewards.with_capacity(step)))


def test_format_1_stays_readable():
    old = cp.load(FORMAT_1)
    assert old.experience().counts.sum() == 8 * 60
    assert (old.route, old.regret.shape, old.space.actions[0]) == ("nuts", (2, 2, 60), "1 serving")


def test_other_files_are_refused(saved, tmp_path):
    (tmp_path / "cut.nc").write_bytes(saved.read_bytes()[:5000])
    xr.Dataset({"x": 1}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    xr.Dataset(attrs={"format": "cpsrl run", "format_version": 99}).to_netcdf(tmp_path / "new.nc", engine="h5netcdf")
    for name, message in {"cut": "damaged", "other": "not a saved run", "new": "upgrade"}.items():
        with pytest.raises(ValueError, match=message):
            cp.load(tmp_path / f"{name}.nc")


def test_differences_are_paired(run):
    gaps = run.regret.sel(agents=8, step=200).diff("strategy").values.ravel()
    np.testing.assert_allclose(run.differences().loc["shared", 8], [gaps.mean(), gaps.std(ddof=1) / 2])


def test_epochs_stay_within_their_bound(run):
    share = run.data["epochs"] / cp.diagnostics.epoch_bound(run)
    assert 0.3 < share.max() <= 1


def test_the_page_is_self_contained_and_names_stay_text(page):
    parsed = Page(page)
    assert page.stat().st_size < 5e6
    assert "script" not in parsed.tags
    assert all(address.startswith("data:") for address in parsed.addresses)
    assert parsed.text.index("Is the team learning?") < parsed.text.index("Regret over") < parsed.text.index("Settings")
    assert any(action in parsed.text for action in ACTIONS)
    assert all(title in parsed.text for title in ("Differences between", "Epochs", "Sampler health", "data identify"))
    pictures = [
        ElementTree.fromstring(base64.b64decode(x.partition(",")[2])) for x in parsed.addresses if "svg" in x[:20]
    ]
    assert len(pictures) > 20
    assert {r"$\frac{$", "('日本', 7)"} <= {text for picture in pictures for text in picture.itertext()}


@pytest.mark.skipif(not CHROMIUM, reason="Chromium is not installed")
def test_chromium_shows_every_figure_without_errors_or_overflow(page, tmp_path):
    """The page runs no script, so one that frames it at a phone's width does the looking."""
    (tmp_path / "frame.html").write_text(
        f'<iframe src="{page.as_uri()}" width="360" onload="const d = this.contentDocument, e = d.documentElement;'
        "document.title = [d.images.length, [...d.images].filter(i => !i.naturalWidth).length,"
        ' e.scrollWidth - e.clientWidth].join()"></iframe>'
    )
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync allow-file-access-from-files enable-logging=stderr dump-dom" + " no-sandbox" * (
        not os.getuid()
    )
    command = [CHROMIUM, *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path / 'profile'}"]
    shown = subprocess.run([*command, (tmp_path / "frame.html").as_uri()], capture_output=True, text=True, timeout=120)
    images, broken, overflow = map(int, re.search("<title>(.*)</title>", shown.stdout)[1].split(","))
    assert (images > 20, broken, overflow) == (True, 0, 0)
    assert "CONSOLE" not in shown.stderr


def test_the_smallest_results_have_reports(tmp_path):
    one_step = cp.simulate(PRIOR, cp.Continuing(), steps=1, agents=1)
    unchecked = cp.simulate(PRIOR, cp.Continuing(), steps=3, agents=1, checkpoints=[])
    no_data = cp.fit(PRIOR, cp.Experience.from_counts(np.zeros((3, 2, 3))))
    text = Page(cp.report([one_step, unchecked, no_data], tmp_path / "small.html")).text
    assert all(words in text for words in ("too short to tell", "one team size", "no experience to check"))
    assert not re.search(r"\bnan\b", text)


def test_notebook_displays_escape_and_need_no_pyplot(run):
    assert "<table" in run._repr_html_()
    assert "<svg" in cp.figures.mdp_graph(cp.envs.random_mdp(700, 2, 0.01))._repr_svg_()


def test_the_command_overwrites_nothing_unasked(saved, page, capsys):
    for extra, message in (([], "exists"), (["--out", str(saved), "--overwrite"], "the run itself")):
        assert main(["report", str(saved), *extra]) == 1
        assert message in capsys.readouterr().err
    with pytest.raises(TypeError, match="a Run or a Posterior or an Evaluation, not str"):
        cp.report(str(saved), page)


def test_importing_loads_neither_arviz_nor_matplotlib():
    code = "import sys, cpsrl_ppl.reporting; sys.exit(bool({'arviz', 'matplotlib'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
def test_the_paper_command_is_within_15_percent_of_the_authors(tmp_path):
    """Our means lie within 9% of theirs, so with two standard errors more this fails less than once in 200."""
    options = ["--protocol", "episodic", "--agents", "2", "10", "50", "--mdps", "6"]
    assert main(["paper", *options, "--out", str(tmp_path)]) == 0
    assert {path.name for path in tmp_path.iterdir()} == {"episodic.nc", "figure1.png", "figure1.csv", "report.html"}
    table, authors = pd.read_csv(tmp_path / "figure1.csv"), np.array([0.2784, 0.0971, 0.0411])
    assert (abs(table["regret"] - authors) < 0.15 * authors + 2 * table["se"]).all()
    np.testing.assert_array_equal(table["authors"], authors)
