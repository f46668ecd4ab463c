"""The record survives its process, and can be corrected. `python tests/test_record.py` writes its format's fixture."""

import contextlib
import gc
import multiprocessing
import os
import pickle
import shutil
import sqlite3
import subprocess
import sys
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from test_service import ACTIONS, EPISODIC, KNOWN, PRIOR, STATES, places, serve

import cpsrl_ppl as cp
from cpsrl_ppl.storage.record import RECORD_VERSION

FIXTURES = Path(__file__).parent / "fixtures"


def opened(path, prior=PRIOR, **options):
    return cp.Coordinator(prior, EPISODIC, log=path, **options)


def assert_same_statistics(team, other):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-9), team.experience, other.experience)


def write_example(path):
    """Agent "a" is two steps into an episode, whose first decision ended an earlier one."""
    with opened(path) as team:
        first, second, third = (team.decide("a", "new", ["email"]).id for _ in range(3))
        team.report([second, first], [2.0, 1.0], ["new", None], terminated=[False, True])
        team.report(third, 1e6, "active")
        team.retract(third)
        team.observe(1, 2, 5.0, 2, report_id="night")


@pytest.mark.parametrize("version", [None, *range(1, RECORD_VERSION + 1)])
def test_opening_a_record_carries_on(tmp_path, version):
    path = tmp_path / "log"
    shutil.copy(FIXTURES / f"record-{version}.sqlite", path) if version else write_example(path)
    with opened(path) as team:
        third = int(team.steps()["id"].max()) + 1
        team.observe(1, 2, 5.0, 2, report_id="night")
        team.report(third, 1e6, "active")  # a retry of the retracted report
        team.report(third, 3.0, "active")
        team.report([team.decide("a", "active", ["none"]).id for _ in range(2)], 0.0, "new")
        assert places(team) == [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0)]
        assert team.experience.visits[:2].tolist() == [[0, 3, 0], [2, 0, 1]]
        assert team.experience.rewards.mean[0, 1] == pytest.approx(2)
        assert team.steps()["version"].is_monotonic_increasing
    with pytest.raises(ValueError, match="has been closed"):
        team.decide("a", "new")


@pytest.mark.parametrize("half_life", [None, 30])
@pytest.mark.parametrize("wild", [-1e12, 1e100])
def test_a_retracted_report_leaves_no_trace_in_the_statistics(half_life, wild):
    teams, rewards = [cp.Coordinator(PRIOR, EPISODIC, half_life=half_life) for _ in range(2)], np.arange(40) / 7
    for team in teams:
        team.observe(1, 1, 0.5, 1)
        ids = team.decide(range(41), "new", ["call"]).id
        team.report(ids[:20], rewards[:20], "active")
        if team is teams[0]:
            team.report(mistake := ids[40], wild, "gone")
        team.observe(0, 2, 0.25, 1)
        team.report(ids[20:40], rewards[20:], "active")
    assert list(teams[0].health.wild) == [mistake]
    for _ in range(2):
        teams[0].retract(mistake)
    assert_same_statistics(*teams)
    assert len(teams[0].steps()) == 40
    assert teams[0].health.ok


def test_the_order_of_reports_does_not_matter():
    teams, rewards = [cp.Coordinator(PRIOR, EPISODIC) for _ in range(2)], np.random.default_rng(0).normal(size=30)
    for team, order in zip(teams, (np.arange(30), np.arange(30)[::-1]), strict=True):
        ids = np.concatenate([team.decide(range(10), "new").id for _ in range(3)])
        team.report(ids[order], rewards[order], "new", truncated=order % 4 == 0)
    assert_same_statistics(*teams)
    pd.testing.assert_frame_equal(*(team.steps().drop(columns=["id", "time", "episode", "version"]) for team in teams))


def test_another_prior_starts_from_the_record_by_labels(tmp_path):
    with opened(tmp_path / "log", synchronous=True) as team:
        serve(team, np.random.default_rng(0), 3, 40)
        steps, counts = team.steps(), team.experience.counts
        team.change_prior(cp.priors.scale_free(3, 3, 2.0, state_names=STATES, action_names=ACTIONS, **KNOWN))
        assert team.decide(0, "new").version > steps["version"].max()
        np.testing.assert_array_equal(team.experience.counts, counts)
    assert cp.recommend(steps, horizon=3).uplift >= 0
    np.testing.assert_array_equal(
        cp.Coordinator(PRIOR, EPISODIC, experience=cp.read_log(steps)).experience.counts, counts
    )
    with opened(
        tmp_path / "log", cp.priors.scale_free(3, 3, state_names=STATES, action_names=ACTIONS[::-1], **KNOWN)
    ) as team:
        np.testing.assert_array_equal(team.experience.counts, counts[:, ::-1])
        pd.testing.assert_frame_equal(team.steps(), steps)
    with pytest.raises(ValueError, match="does not fit this prior: the prior has no action 'call'"):
        opened(tmp_path / "log", cp.priors.scale_free(3, 2, state_names=STATES, action_names=ACTIONS[:2], **KNOWN))
    with pytest.raises(ValueError, match="give the same experience="):
        opened(tmp_path / "log", experience=cp.read_log(steps))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_one_coordinator_at_a_time_serves_from_a_log(tmp_path):
    team = opened(tmp_path / "log")
    if not (child := os.fork()):  # the child is refused, and its copy's end frees nothing
        status = 1
        try:
            with pytest.raises(ValueError, match="was forked"):
                team.decide(0, "new")
            del team
            gc.collect()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    (tmp_path / "link").symlink_to(tmp_path / "log")
    with pytest.raises(ValueError, match="another coordinator is serving"):
        opened(tmp_path / "link")
    with pytest.raises(TypeError, match="cannot be copied"):
        pickle.dumps(team)
    del team
    opened(tmp_path / "link").close()


@pytest.mark.parametrize("message", ["is not a coordinator's record", "something else", "upgrade cpsrl-ppl"])
def test_a_file_that_is_not_ours_is_refused_and_left_alone(tmp_path, message):
    path = tmp_path / "log"
    if message.startswith("is not"):
        path.write_text("state,action,reward\n" * 50)
    else:
        if is_newer := message.startswith("upgrade"):
            shutil.copy(FIXTURES / "record-1.sqlite", path)
        with contextlib.closing(sqlite3.connect(path)) as other:
            other.execute("PRAGMA user_version = 99" if is_newer else "CREATE TABLE orders (id)")
    before = path.read_bytes()
    with pytest.raises(ValueError, match=message):
        opened(path)
    assert path.read_bytes() == before


def test_a_full_disk_refuses_a_call_whole(tmp_path):
    with opened(tmp_path / "log") as team:
        ids, record = team.decide(range(2000), "new").id, team._service.record
        record.read("PRAGMA max_page_count = 1")  # which SQLite raises to the present size
        for call in (lambda: team.report(ids, 1.0, "new"), lambda: team.decide(range(2000), "new")):
            with pytest.raises(OSError, match="disk is full"):
                call()
        record.read("PRAGMA max_page_count = 100000")
        team.report([*ids, team.decide(0, "new").id], 1.0, "new")
        assert team.experience.visits.sum() == 2001
        assert places(team)[-1] == (0, 1)


def work_until_killed(path, journal, started):
    """Note each batch before it is sent, and after it is acknowledged. Begin by sending the last few again."""
    team, rng = opened(path), np.random.default_rng(os.getpid())
    retries = [ids for _, ids in noted(journal)[-3:]]
    with open(journal, "a", buffering=1) as notes:
        started.set()
        while True:
            ids = retries.pop() if retries else team.decide(range(rng.choice([1, 1, 50])), "new").id
            notes.write(f"\nsent {ids[0]} {len(ids)} .\n")
            team.report(ids, np.array(ids) % 1000, "new")
            notes.write(f"\nacknowledged {ids[0]} {len(ids)} .\n")


def noted(journal):
    lines = [line.split() for line in journal.read_text().splitlines() if line.endswith(".")]
    return [(kind, list(range(int(first), int(first) + int(count)))) for kind, first, count, _ in lines]


@pytest.mark.slow
def test_fifty_kills_lose_no_acknowledged_report_and_count_none_twice(tmp_path):
    path, journal, processes = tmp_path / "log", tmp_path / "journal", multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload(["cpsrl_ppl.runners.live.coordinator", "pandas", "pytest", "scipy.stats"])
    journal.touch()
    for delay in np.random.default_rng(0).uniform(0, 0.1, 50):
        (
            worker := processes.Process(target=work_until_killed, args=(path, journal, started := processes.Event()))
        ).start()
        assert started.wait(120)
        time.sleep(delay)
        worker.kill()
        worker.join()
        assert worker.exitcode == -9
        with opened(path) as team:
            steps, seen = team.steps(), team.experience
        acknowledged = {each for kind, ids in noted(journal) if kind == "acknowledged" for each in ids}
        assert acknowledged <= set(steps["id"]) <= {each for _, ids in noted(journal) for each in ids}
        assert seen.visits.sum() == steps["id"].nunique() == len(steps)
        assert (seen.rewards.count * seen.rewards.mean).sum() == pytest.approx((steps["id"] % 1000).sum())
    print(f"{len(acknowledged)} reports were acknowledged")
    assert len(acknowledged) > 5000


def count_elsewhere(path):
    code = (
        "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('SELECT count(*) FROM reports').fetchone())"
    )
    return int(subprocess.run([sys.executable, "-S", "-c", code, path], capture_output=True, check=True).stdout)


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the loss is refused, and not prevented")
def test_copying_the_files_from_the_serving_process_loses_no_later_report(tmp_path):
    with opened(path := tmp_path / "live" / "log") as team:
        for count in (1, 2, 3):
            team.report(team.decide("a", "new").id, 1.0, "new")
            assert count_elsewhere(path) == count
            shutil.copytree(path.parent, tmp_path / f"backup {count}")


def test_a_record_that_is_moved_or_saved_over_loses_nothing(tmp_path):
    with opened(path := tmp_path / "log") as team:
        first, second = team.decide(["a", "b"], "new").id
        team.report(first, 1.0, "new")
        with pytest.raises(ValueError, match="is the team's log"):
            team.save(path)
        path.rename(tmp_path / "rotated")
        with pytest.raises(OSError, match="was moved"):
            team.report(second, 1.0, "new")
    assert count_elsewhere(tmp_path / "rotated") == 1
    Path(f"{path}-wal").write_bytes(b"rows")
    with pytest.raises(ValueError, match="may hold its latest rows"):
        opened(path)


def test_a_retraction_can_be_undone(tmp_path):
    with opened(tmp_path / "log") as team:
        made = team.decide("a", "new").id
        for reward in (4.0, 5.0):
            team.report(made, reward, "new")
            team.retract(made)
        team.reinstate(made)
        team.reinstate(made)
        assert team.steps()["reward"].tolist() == [5]
        assert team.experience.visits.sum() == 1


def test_no_way_of_writing_a_mask_serves_a_forbidden_action(tmp_path):
    wanted = {action: action == "email" for action in reversed(ACTIONS)}
    with opened(tmp_path / "log", floor=0.2) as team:
        for mask in (wanted, pd.Series(wanted), [wanted] * 50, [action == "email" for action in ACTIONS]):
            assert set(team.decide(range(50), "new", mask).action) == {"email"}
        with pytest.raises(ValueError, match="names an action twice"):
            team.decide("a", "new", ["email", "email", "none"])
        for agent in (object(), pd.NA):
            with pytest.raises(TypeError, match="an agent's id"):
                team.decide(agent, "new")


if __name__ == "__main__":
    (fixture := FIXTURES / f"record-{RECORD_VERSION}.sqlite").unlink(missing_ok=True)
    write_example(fixture)
