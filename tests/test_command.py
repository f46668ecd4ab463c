import numpy as np
import pytest

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main

PRIOR = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
import cpsrl_ppl as cp

def flat():
    P = numpyro.sample("P", dist.Dirichlet(jnp.ones((5, 5, 5))))
    return cp.MDP(P, dist.Normal(numpyro.sample("mean", dist.Normal(0, 1).expand([5, 5])), 1.0))

def broken():
    return cp.MDP(undefined, 0)
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(PRIOR)
    return tmp_path


@pytest.mark.slow
def test_both_protocols_regret_falls_with_team_size_on_frozen_lake(folder, capsys):
    assert (
        main(["run", "--env", "FrozenLake-v1", "--agents", "1", "8", "32", "--replications", "4", "--episodes", "20"])
        == 0
    )
    printed = capsys.readouterr()
    assert "slope" in printed.out
    assert "left" in printed.err
    results = folder / "results" / "run-1"
    assert {path.name for path in results.iterdir()} == {"episodic.nc", "continuing.nc", "regret.png", "report.html"}
    for name in ("episodic", "continuing"):
        run = cp.load(results / f"{name}.nc")
        assert (np.diff(run.summary()["regret"]) < 0).all()
        assert (run.settings["env"], run.settings["seed"]) == ("FrozenLake-v1", 0)


@pytest.mark.slow
def test_a_prior_from_a_file_gives_the_librarys_run_and_is_not_overwritten(folder, capsys):
    words = "run mine.py:flat --protocol episodic --horizon 10 --episodes 3 --agents 2 --replications 2 --seed 5"
    command = [*words.split(), "--out", "out"]
    assert main(command) == 0
    expected = cp.simulate(cp.priors.dirichlet(5, 5), cp.Episodic(10), episodes=3, agents=[2], replications=2, seed=5)
    np.testing.assert_array_equal(cp.load("out/episodic.nc").regret, expected.regret)

    (folder / "out" / "episodic.nc").write_text("precious")
    assert main(command) == 1
    assert "--overwrite" in capsys.readouterr().err
    assert (folder / "out" / "episodic.nc").read_text() == "precious"
    assert main([*command, "--overwrite"]) == 0
    assert cp.load("out/episodic.nc").settings["seed"] == 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--agents 0", "agents must be at least 1"),
        ("--steps 0", "steps must be at least 1"),
        ("--agents 1000000000000", "GB of memory"),
        ("--env Nowhere-v0", "not one of bipolar_chain"),
        ("--env CartPole-v1", "does not publish its model"),
        ("--env river_swim:x", "whole number"),
        ("--concentration -1", "negative"),
        ("gaussian", "dirichlet or FILE.py"),
        ("absent.py", "absent.py does not exist"),
        ("mine.py", "defines no 'prior'"),
        ("mine.py:broken", "mine.py, line 10: NameError"),
        ("mine.py:flat --env river_swim", "env has 6 states"),
        ("--out mine.py", "must be a folder"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(folder, capsys, words, message):
    assert main(["run", *words.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert [path.name for path in folder.iterdir()] == ["mine.py"]
