"""A resumed coordinator or study equals an unbroken one, and a file that cannot be trusted is refused.

`python tests/test_checkpoints.py` writes the fixtures of the current format. Keep those of earlier ones.
"""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from test_coordinator import EPISODIC, NEXT, PAY, PRIOR, A, Clock, H, S, play, shared_mean

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main
from cpsrl_ppl.runners.compiled.simulation import Simulation
from cpsrl_ppl.runners.sweep import local
from cpsrl_ppl.runners.sweep.journal import Journal
from cpsrl_ppl.storage.archive import Archive
from cpsrl_ppl.storage.files import FORMAT_VERSION

FIXTURES = Path(__file__).parent / "fixtures"
VERSIONS = range(1, FORMAT_VERSION + 1)
SWEEP = {"agents": [1, 3], "episodes": 6, "replications": 2, "env": cp.MDP(np.eye(S)[NEXT], PAY, np.eye(S)[0])}


def under_way(prior=PRIOR, protocol=EPISODIC, **options):
    team, states = cp.Coordinator(prior, protocol, agents=3, **options), np.zeros(3, int)
    play(team, states, 2 * H + 1)
    team.observe(0, 0, 0.1, 1, report_id="first")
    return team, states


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "team.npz"
    under_way()[0].save(path)
    return path


def interrupt_after(patch, stretches):
    """Play one step at a time on one thread, and press Ctrl-C after this many. Gives a list of the steps played."""
    played, advance, keep = [], Simulation.advance, Journal.keep

    def one_step(self, until, cores):
        played.append(self.time)
        advance(self, self.time + 1)

    def keep_or_stop(self, task, result):
        keep(self, task, result)
        if len(played) == stretches:
            raise KeyboardInterrupt

    patch.setattr(local, "cores", lambda: 1)
    patch.setattr(local, "TIME_SLICE", 0)
    patch.setattr(Simulation, "advance", one_step)
    patch.setattr(Journal, "keep", keep_or_stop)
    return played


@pytest.mark.parametrize(
    ("prior", "protocol", "strategy"),
    [(PRIOR, EPISODIC, "thompson"), (PRIOR, cp.Continuing("tsde"), "seed"), (shared_mean, EPISODIC, "thompson")],
)
def test_a_loaded_coordinator_carries_on_like_one_that_was_never_saved(prior, protocol, strategy, tmp_path):
    (unbroken, states), (broken, others) = (under_way(prior, protocol, strategy=strategy) for _ in range(2))
    for _ in range(3):
        broken.save(tmp_path / "team")
        broken = cp.Coordinator.load(tmp_path / "team", prior)
        broken.observe(0, 0, 0.1, 1, report_id="first")
        np.testing.assert_array_equal(play(broken, others, H + 1), play(unbroken, states, H + 1))
    jax.tree.map(np.testing.assert_array_equal, broken.experience, unbroken.experience)


def test_a_strategy_of_ones_own_must_be_given_again(tmp_path):
    cp.Coordinator(PRIOR, EPISODIC, strategy=Clock()).save(tmp_path / "team")
    with pytest.raises(ValueError, match="strategy 'clock'"):
        cp.Coordinator.load(tmp_path / "team", PRIOR)
    assert cp.Coordinator.load(tmp_path / "team", PRIOR, strategy=Clock()).strategy == Clock()


@pytest.mark.parametrize(
    ("other", "part"),
    [
        (cp.priors.dirichlet(S + 1, A), "number of states"),
        (cp.priors.dirichlet(S, A, 1.001), "transitions"),
        (cp.priors.dirichlet(S, A, noise=2.0), "rewards"),
        (cp.priors.dirichlet(S, A, rewards="normal-gamma"), "rewards"),
        (cp.priors.dirichlet(S, A, initial=np.eye(S)[0]), "start distribution"),
        (cp.priors.dirichlet(S, A, state_names="abcde"), "state names"),
    ],
)
def test_a_different_prior_is_refused(saved, other, part):
    with pytest.raises(ValueError, match=f"different prior: the two differ in their {part}"):
        cp.Coordinator.load(saved, other)


def test_priors_are_told_apart_by_their_numbers_and_not_by_their_text(tmp_path):
    def written_anew(spread=1.0, noise=1.0):
        level = numpyro.sample("height", dist.Normal(0.0, spread))
        rows = numpyro.sample("moves", dist.Dirichlet(jnp.ones(S)).expand([S, A]))
        return cp.MDP(rows, dist.Normal(PAY * 2 * level / 2, noise))

    cp.Coordinator(shared_mean, EPISODIC).save(tmp_path / "team")
    cp.Coordinator.load(tmp_path / "team", written_anew)
    for part, other in (("density", lambda: written_anew(spread=1.1)), ("rewards", lambda: written_anew(noise=1.1))):
        with pytest.raises(ValueError, match=f"differ in their {part}"):
            cp.Coordinator.load(tmp_path / "team", other)


@settings(max_examples=200)
@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 8))
def test_a_cut_or_a_flipped_bit_is_refused_or_harmless(saved, place, bit):
    data, path = bytearray(saved.read_bytes()), saved.with_name("damaged")
    at = int(place * len(data))
    data[at] ^= (1 << bit) % 256
    path.write_bytes(data[:at] if bit == 8 else data)
    try:
        found = Archive.read(path, "coordinator")
    except ValueError as error:
        assert "is damaged" in str(error)  # noqa: PT017
    else:
        whole = Archive.read(saved, "coordinator")
        np.testing.assert_equal((found.settings, found.arrays), (whole.settings, whole.arrays))


def test_a_newer_format_and_a_pickle_are_refused(tmp_path):
    for version, message in ((FORMAT_VERSION + 1, "upgrade cpsrl-ppl"), (FORMAT_VERSION, "allow_pickle")):
        np.savez(path := tmp_path / "team.npz", trap=np.array([{}], object))
        with zipfile.ZipFile(path, "a") as archive:
            header = {"format": "cpsrl coordinator", "format_version": version, "settings": {}, "arrays": ["trap"]}
            archive.writestr("header.json", json.dumps(header))
        with pytest.raises(ValueError, match=message):
            cp.Coordinator.load(path, PRIOR)


KILLER = """
import os, signal, sys, time
import numpy as np, cpsrl_ppl as cp

prior, path = cp.priors.dirichlet(5, 2), sys.argv[1]
team = cp.Coordinator(prior, cp.Episodic(4))
team.save(path)
started = time.monotonic()
team.save(path)
for delay in np.random.default_rng(0).uniform(0, 3 * (time.monotonic() - started), 50):
    reader, writer = os.pipe()
    if not (child := os.fork()):  # observing and saving are plain NumPy, so a fork is safe
        while True:
            team.observe(0, 0, 0.0, 1)
            team.save(path)
            os.write(writer, b".")
    os.close(writer)
    os.read(reader, 1)
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    os.waitpid(child, 0)
    print(1 + len(os.read(reader, 1000)), cp.Coordinator.load(path, prior).experience.visits.sum())
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_fifty_kills_during_saves_lose_no_saved_checkpoint(tmp_path):
    command = [sys.executable, "-W", "ignore", "-c", KILLER, tmp_path / "team"]
    lines = subprocess.run(command, capture_output=True, check=True, text=True, timeout=200).stdout.splitlines()
    confirmed, found = np.loadtxt(lines).T
    assert len(found) == 50
    assert np.isin(found - confirmed, (0, 1)).all()
    assert list(tmp_path.glob(".*.partial")), "no kill fell within a save"


@pytest.mark.parametrize(("prior", "changes"), [(PRIOR, {"env": None}), (shared_mean, {})])
def test_an_interrupted_study_carries_on_to_the_same_result(prior, changes, tmp_path, monkeypatch):
    whole = cp.simulate(prior, EPISODIC, **SWEEP | changes)
    for stretches in (6 * H + 7, 6 * H):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
            played = interrupt_after(patch, stretches)
            cp.simulate(prior, EPISODIC, **SWEEP | changes, resume=tmp_path)
    assert played[0] == 7
    resumed = cp.simulate(prior, EPISODIC, **SWEEP | changes, resume=tmp_path)
    played = interrupt_after(monkeypatch, 1)
    reread = cp.simulate(prior, EPISODIC, **SWEEP | changes, resume=tmp_path)
    assert not played
    for run in (resumed, reread):
        xr.testing.assert_identical(run.data, whole.data)
        jax.tree.map(np.testing.assert_array_equal, run.outcomes, whole.outcomes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"seed": 1}, "holds work with seed 0, not 1"),
        ({"strategy": "shared"}, "holds work with strategy"),
        ({"prior": cp.priors.dirichlet(S, A, 2.0)}, "different prior"),
        ({"env": cp.MDP(np.eye(S)[NEXT], PAY + 1, np.eye(S)[0])}, "different env"),
    ],
)
def test_the_work_of_another_study_is_refused(changes, message, tmp_path):
    folder = shutil.copytree(FIXTURES / "study-1", tmp_path / "study")
    with pytest.raises(ValueError, match=message):
        cp.simulate(**{"prior": PRIOR, "protocol": EPISODIC} | SWEEP | changes, resume=folder)


@pytest.mark.parametrize("version", VERSIONS)
def test_files_of_every_format_still_load(version, tmp_path):
    team = cp.Coordinator.load(FIXTURES / f"coordinator-{version}.npz", PRIOR)
    play(team, np.zeros(3, int), H)
    assert (team.experience.visits.sum(), team.epochs) == (3 * (3 * H + 1) + 1, 4)

    folder = shutil.copytree(FIXTURES / f"study-{version}", tmp_path / "study")
    assert (cp.simulate(PRIOR, EPISODIC, **SWEEP, resume=folder).epochs == 6).all()


def test_the_same_command_carries_on_after_ctrl_c(tmp_path, monkeypatch, capsys):
    command = f"run --states {S} --actions {A} --protocol episodic --horizon {H} --episodes 6 --agents 1 3"
    command = [*command.split(), "--replications", "2"]
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        interrupt_after(patch, 6 * H + 7)
        assert main(command) == 130
        assert "give the same command to carry on" in capsys.readouterr().err
    played = interrupt_after(monkeypatch, -1)
    assert main(command) == 0
    assert len(played) == 3 * 6 * H - 7
    assert [folder.name for folder in Path("results").iterdir()] == ["run-1"]
    assert not list(Path("results").glob("*/unfinished*"))
    whole = cp.simulate(PRIOR, EPISODIC, **SWEEP | {"env": None})
    np.testing.assert_array_equal(cp.load("results/run-1/episodic.nc").regret, whole.regret)
    assert main([*command, "--out", "results/run-1"]) == 1


if __name__ == "__main__":
    under_way()[0].save(FIXTURES / f"coordinator-{FORMAT_VERSION}.npz")
    shutil.rmtree(folder := FIXTURES / f"study-{FORMAT_VERSION}", ignore_errors=True)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        interrupt_after(patch, 6 * H + 7)
        cp.simulate(PRIOR, EPISODIC, **SWEEP, resume=folder)
