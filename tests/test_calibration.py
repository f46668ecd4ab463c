"""Simulation-based calibration. A correct sampler's p-value is under 0.001 at most once in 1,000 seeds."""

import runpy
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import cpsrl_ppl as cp
from cpsrl_ppl.diagnostics.calibration import received_worlds
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.sampling.smc import SMC
from cpsrl_ppl.team.strategies import Thompson

GALLERY = {path.stem: path for path in sorted((Path(__file__).parents[1] / "models").glob("*.py"))}
PROTOCOL = cp.Episodic(2)


def gallery(name):
    return runpy.run_path(str(GALLERY[name]))["prior"]


@pytest.mark.slow
@pytest.mark.parametrize("name", GALLERY)
def test_the_gallery_is_calibrated(name):
    """Few replications catch only gross faults. benchmarks/calibration.py runs many."""
    prior = gallery(name)
    for agents in (1, 64):
        result = cp.calibrate(prior, PROTOCOL, agents=agents, episodes=3, replications=10)
        assert result.ranks["step"].values.tolist() == [0, 2, 4]
        assert result.p_value > 0.001, result


@pytest.mark.parametrize("fault", ["huddled", "deaf"])
@pytest.mark.slow
def test_a_broken_nuts_sampler_fails(monkeypatch, fault):
    update = SMC.update

    def broken(self, model, state, statistics, *arguments):
        if fault == "deaf":
            return update(self, model, state, state.statistics, *arguments)
        refit = update(self, model, state, statistics, *arguments)
        return refit._replace(draws=(refit.draws + refit.draws.mean((0, 1))) / 2)

    monkeypatch.setattr(SMC, "update", broken)
    result = cp.calibrate(gallery("queue"), PROTOCOL, agents=64, episodes=3, replications=30)
    assert not result.passed
    assert "FAILED" in repr(result)
    assert fault == "huddled" or not result.summary().loc[0, "flagged"].any()


@dataclass(frozen=True)
class Overconfident(Thompson):
    """Counts every transition four times."""

    def world(self, view, key):
        thrice = replace(view.statistics, transition_counts=3 * view.statistics.transition_counts)
        return replace(view, transitions=view.transitions.update(thrice)).sample(key)


def test_exact_draws_pass_and_overconfident_ones_fail():
    prior, options = cp.priors.dirichlet(3, 2, 2.0), {"steps": 40, "replications": 100}
    assert cp.calibrate(prior, cp.Continuing(), **options).p_value > 0.001
    result = cp.calibrate(prior, cp.Continuing(), strategy=Overconfident(), **options)
    assert result.summary().loc[(39, "busiest row"), "spread"] > 1.3
    assert result.summary().loc[(39, "busiest row"), "flagged"]
    assert len(cp.figures.calibration(result).axes[0].lines) == len(result.summary())


@with_float64
def test_the_ranked_worlds_are_those_that_the_agents_planned_in():
    study = cp.simulate(cp.priors.dirichlet(3, 2, 2.0), cp.Continuing(), agents=59, steps=1).study
    simulation, _ = study.begin(study.tasks[0])
    before = simulation.state
    rows, rewards = received_worlds(simulation.config, before.statistics, 1, np.zeros((59, 0)))
    simulation.advance(1)
    np.testing.assert_array_equal(cp.plan(cp.MDP(rows, rewards)).policy, simulation.state.plans.policies[:59, 0])


def test_bad_arguments_are_refused():
    prior = cp.priors.dirichlet(3, 2)
    with pytest.raises(ValueError, match="replications must be at least 10"):
        cp.calibrate(prior, replications=2)
    with pytest.raises(ValueError, match="fresh posterior draw"):
        cp.calibrate(prior, strategy="ucrl")
