"""A replication that fails costs only itself."""

import pytest

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main
from cpsrl_ppl.runners.compiled.simulation import Simulation

STUDY = {"prior": cp.priors.dirichlet(3, 2), "protocol": cp.Episodic(4), "agents": [1, 2], "episodes": 4}


def break_where(monkeypatch, condition):
    advance = Simulation.advance

    def broken(self, *arguments):
        if condition(self):
            raise cp.ConvergenceError("it broke")
        advance(self, *arguments)

    monkeypatch.setattr(Simulation, "advance", broken)


def test_the_error_names_it_and_hands_over_the_rest(monkeypatch, tmp_path):
    whole = cp.simulate(**STUDY, replications=4)
    break_where(monkeypatch, lambda each: each.replication == 0 and each.config.agents == 2)
    with pytest.raises(cp.ConvergenceError, match="replication 0 of thompson with n = 2 failed: it broke") as caught:
        cp.simulate(**STUDY, replications=4, resume=tmp_path / "work")
    caught.value.run.save(tmp_path / "run.nc")
    run = cp.load(tmp_path / "run.nc")
    assert run.regret.equals(whole.regret.sel(replication=[1, 2, 3]))
    assert run.experience(replication=2).counts.tolist() == whole.experience(replication=2).counts.tolist()
    with pytest.warns(UserWarning, match="leaves out 1 failed"):
        assert (run.summary()["left_out"] == 1).all()
    with pytest.warns(UserWarning, match="leaves out 1 failed"):
        assert "leaves out 1 replication of 4" in cp.diagnostics.verdict(run)[0].answer

    monkeypatch.undo()
    assert cp.simulate(**STUDY, replications=4, resume=tmp_path / "work").regret.equals(whole.regret)


def test_a_sweep_in_which_nothing_works_stops_early(monkeypatch):
    break_where(monkeypatch, lambda _: True)
    with pytest.raises(cp.ConvergenceError) as caught:
        cp.simulate(**STUDY, replications=100)
    assert caught.value.run is None
    assert len(caught.value.failures) < 50


@pytest.mark.slow
def test_the_command_saves_what_finished_and_then_fails(monkeypatch, tmp_path, capsys):
    break_where(monkeypatch, lambda each: each.replication == 1)
    options = ["run", "--protocol", "episodic", "--agents", "1", "2", "--episodes", "4", "--replications", "3", "--out"]
    assert main([*options, str(tmp_path)]) == 1
    assert "replication 1 of thompson" in capsys.readouterr().err
    assert cp.load(tmp_path / "episodic.nc").left_out == 1
    assert "Did every replication finish?" in (tmp_path / "report.html").read_text()
