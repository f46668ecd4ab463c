"""Files of format 1 open whole, damage is noticed, and writers neither mix their work nor leave litter."""

import argparse
import contextlib
import errno
import pickle
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
import released
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from test_checkpoints import FIXTURES, SWEEP
from test_coordinator import EPISODIC, PRIOR, A, H, S

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main
from cpsrl_ppl.cli.output import folder_for
from cpsrl_ppl.results.run_file import pack_space, unpack_space
from cpsrl_ppl.spec.mdp_spec import make_spec
from cpsrl_ppl.storage.files import InUseError, reserved

RELEASED = FIXTURES / "format-1"
EXPECTED = dict(np.load(RELEASED / "expected.npz"))


@pytest.fixture(scope="module")
def run():
    return cp.simulate(PRIOR, EPISODIC, **SWEEP)


@pytest.fixture(scope="module")
def saved(run, tmp_path_factory):
    run.save(path := tmp_path_factory.mktemp("saved") / "run.nc")
    return path


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in ("seed", "shared") else pytest.mark.slow) for name in released.TEAMS],
)
def test_a_team_of_format_1_carries_on_as_its_release_did(name, tmp_path):
    """New plans come from other random numbers, so the actions are the same only while the saved plans last."""
    prior, _, strategy = released.TEAMS[name]
    options = {} if isinstance(strategy, str) else {"strategy": strategy}
    cp.Coordinator.load(RELEASED / f"team-{name}.npz", prior, **options).save(tmp_path / "again")
    team = cp.Coordinator.load(tmp_path / "again", prior, **options)
    np.testing.assert_array_equal(team.experience.counts, EXPECTED[f"{name} counts"])
    assert (name == "mixed") == bool(team.prior.routing.taking("enumerated"))
    before, after = (np.load(file) for file in (RELEASED / f"team-{name}.npz", tmp_path / "again"))
    np.testing.assert_array_equal(after["policies"], before["fleet/team/policies"])
    if name == "seed":
        np.testing.assert_array_equal(after["memory/transitions/gammas"], before["fleet/team/memories/rows"])
    actions = released.play(team, 3 * H)
    if strategy in ("thompson", "shared"):  # the others may replan at once
        np.testing.assert_array_equal(actions[: H - 1], EXPECTED[f"{name} actions"][: H - 1])


@pytest.mark.slow
@pytest.mark.parametrize("name", released.STUDIES)
def test_a_study_of_format_1_is_read_with_its_own_true_mdps(name, tmp_path):
    """The error of the posterior mean of the rows and rewards, from 59 draws, would be far off for another truth."""
    folder = shutil.copytree(RELEASED / f"study-{name}", tmp_path / "study")
    run = cp.simulate(released.STUDIES[name], **released.SWEEP, resume=folder)
    np.testing.assert_array_equal(run.regret, EXPECTED[f"{name} regret"])
    errors = cp.diagnostics.contraction(run)["error"].values
    np.testing.assert_allclose(errors[..., :2], EXPECTED[f"{name} error"][..., :2], rtol=0.3, atol=0.03)


def test_a_run_of_format_1_gives_the_rewards_that_its_agents_were_told():
    posterior = cp.load(RELEASED / "run-told.nc").posterior(released.told, replication=1)
    np.testing.assert_allclose(posterior.sample(1).mean_rewards[0], EXPECTED["told rewards"], rtol=1e-12)


@settings(max_examples=100)
@given(place=st.floats(0, 1, exclude_max=True) | st.floats(0.9995, 1, exclude_max=True), bit=st.integers(0, 8))
def test_a_cut_or_a_flipped_bit_in_a_run_is_refused(saved, place, bit):
    data, path = bytearray(saved.read_bytes()), saved.with_name("damaged")
    data[at := int(place * len(data))] ^= (1 << bit) % 256
    path.write_bytes(data[:at] if bit == 8 else data)
    with pytest.raises(ValueError, match="is damaged"):
        cp.load(path)


def test_a_saved_run_is_still_netcdf(run, saved):
    with xr.open_dataset(saved, group="regret") as data:
        np.testing.assert_array_equal(data["regret"], run.data["regret"])


@pytest.mark.parametrize("stored", [[(np.int64(0), np.int64(i)) for i in range(S)], [("0", str(i)) for i in range(S)]])
def test_names_that_are_tuples_match_whatever_their_numbers_type(stored):
    """Format 1 stored NumPy's integers, inside tuples, as text."""
    names = [(0, i) for i in range(S)]
    space = unpack_space(pack_space(make_spec(cp.Support.full(S, A), state_names=stored)))
    seen = cp.Experience.empty(space).including([1], [0], [0.0], [2])
    assert cp.fit(cp.priors.dirichlet(S, A, state_names=names[::-1]), seen).experience.counts[S - 2, 0, S - 3] == 1


def test_results_can_be_pickled(run):
    copy = pickle.loads(pickle.dumps(run))
    xr.testing.assert_identical(copy.data, run.data)
    posterior = pickle.loads(pickle.dumps(copy.posterior()))
    np.testing.assert_array_equal(posterior.sample(2).transitions, run.posterior().sample(2).transitions)
    log = pd.DataFrame({"state": [0, 1], "action": 0, "reward": [0.0, 1.0], "next_state": [1, 0]})
    advice = cp.recommend(log, lambda: PRIOR(), horizon=2)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(advice)).table, advice.table)


def test_a_subclass_is_not_taken_for_the_strategy_whose_name_it_inherits(tmp_path):
    class Mine(cp.strategies.Thompson):
        pass

    cp.Coordinator(PRIOR, EPISODIC, strategy=Mine()).save(tmp_path / "team")
    with pytest.raises(ValueError, match=r"of class .*Mine.*give that as strategy="):
        cp.Coordinator.load(tmp_path / "team", PRIOR)
    assert cp.Coordinator.load(tmp_path / "team", PRIOR, strategy=Mine()).strategy.label == "Mine"
    cp.simulate(PRIOR, EPISODIC, **SWEEP, resume=tmp_path / "work")
    with pytest.raises(ValueError, match="holds work with strategy 'thompson' with"):
        cp.simulate(PRIOR, EPISODIC, **SWEEP, strategy=Mine(), resume=tmp_path / "work")


def test_a_folder_that_is_in_use_is_refused_or_passed_over(saved, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    options = argparse.Namespace(out=None, command="fit", overwrite=False)
    with folder_for(options, []) as first, folder_for(options, []) as second:
        assert (first.name, second.name) == ("fit-1", "fit-2")
        with pytest.raises(ValueError, match="in use by another run"):
            cp.simulate(PRIOR, EPISODIC, **SWEEP, resume=first)
        assert main(["fit", "log.csv", "--out", str(first), "--overwrite"]) == 1
        assert "in use by another run" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_a_reservation_has_one_holder_at_a_time(tmp_path):
    holders = []

    def take_turns(_):
        for _ in range(200):
            with contextlib.suppress(InUseError), reserved(tmp_path):
                (tmp_path / "held").touch(exist_ok=False)
                holders.append(threading.get_ident())
                (tmp_path / "held").unlink()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(take_turns, range(4)))
    assert holders
    assert not list(tmp_path.iterdir())


FULL_DISK = """
import errno, pathlib, resource, signal, sys
import cpsrl_ppl as cp

run, team = cp.load(sys.argv[1]), cp.Coordinator(cp.priors.dirichlet(5, 2), cp.Episodic(4))
team.save(pathlib.Path(sys.argv[1]).with_name("team"))  # so that nothing is left to import or compile
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
for result in (run, team):
    for name in ("old", "new/deep/file"):
        try:
            result.save(pathlib.Path(sys.argv[2], name))
        except OSError as error:
            print(error.errno, pathlib.Path(error.filename).name)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_write_that_runs_out_of_room_is_a_clean_error_that_leaves_the_old_file(saved, tmp_path):
    (tmp_path / "old").write_text("as it was")
    command = [sys.executable, "-c", FULL_DISK, saved, tmp_path]
    lines = subprocess.run(command, capture_output=True, check=True, text=True, timeout=200).stdout.splitlines()
    assert lines == [f"{errno.EFBIG} old", f"{errno.EFBIG} file"] * 2
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"old": "as it was"}
