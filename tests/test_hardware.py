"""How work is laid out on cores, or in blocks on a GPU, changes no draw."""

import re
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import cpsrl_ppl as cp
from cpsrl_ppl.runners.compiled import loop
from cpsrl_ppl.runners.sweep.study import Task
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.runtime.limits import cores
from cpsrl_ppl.team.batches import plan_in_batches

S, AGENTS = 201, 23
LARGE = cp.priors.dirichlet(S, 3, 1 / S)


@pytest.fixture(scope="module")
def run():
    return cp.simulate(LARGE, cp.Episodic(6), episodes=8, agents=AGENTS, replications=24)


@with_float64
def played(study, cores):
    one = study.begin(Task("thompson", AGENTS, 0))[0]
    while one.time < study.steps:
        one.advance(min(one.time + 4, study.steps), cores)
    return one


def test_cores_that_share_a_team_give_the_result_of_the_team_loop(run):
    lone = replace(run.study, replications=1)
    looped, single, shared = played(run.study, 1), played(lone, 1), played(lone, 3)
    assert shared.plan_on_threads
    assert not looped.plan_on_threads
    assert plan_in_batches(shared.config, lambda agents, _: agents[:1], AGENTS, 128, 3).tolist() == [0, 8, 16]
    np.testing.assert_array_equal(shared.records.regret, single.records.regret)
    np.testing.assert_allclose(shared.records.regret, run.regret[0], rtol=1e-14)
    np.testing.assert_array_equal(shared.state.plans.policies, looped.state.plans.policies)


def test_regret_on_lists_is_that_of_an_independent_implementation(run):
    """NumPy with dense rows gives 33.83 ± 0.11 over 200 MDPs. This fails by chance once in 100,000."""
    final = run.regret.isel(step=-1)
    assert abs(final.mean() - 33.83) < 5.5 * np.hypot(0.11, final.std() / np.sqrt(len(final)))


def test_live_agents_get_the_same_plans_in_any_batches_on_any_cores(monkeypatch):
    def actions(cores, groups):
        monkeypatch.setattr("cpsrl_ppl.runners.live.team.cores", lambda: cores)
        team, everyone = cp.Coordinator(cp.priors.dirichlet(20, 5), cp.Episodic(20), 500), np.arange(500)
        return np.concatenate([team.act(group % 20, agents=group) for group in np.array_split(everyone, groups)])

    np.testing.assert_array_equal(actions(3, 1), actions(1, 100))


def test_a_gpus_program_uses_full_precision_and_has_the_right_regret_on_a_cpu(monkeypatch):
    """Against the figures of `test_episodic_bayesian_regret`. This fails by chance once in 100,000."""
    memory = 128 * cores() * 32 * 125  # room for 32 agents' rows in each run
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(memory_stats=lambda: {"bytes_limit": memory})])
    advance, programs = loop.advance, []

    def noting_the_program(config, *others):
        if not programs:
            programs.append(
                (config.width, advance.trace(config, *others).lower(lowering_platforms=("cuda",)).as_text())
            )
        return advance(config, *others)

    monkeypatch.setattr(loop, "advance", noting_the_program)
    run = cp.simulate(cp.priors.dirichlet(5, 5), cp.Episodic(10), episodes=30, agents=[4, 64], replications=60)
    final = run.regret.isel(step=-1).values
    errors = np.hypot([0.3, 0.07], final.std(1) / np.sqrt(60))
    np.testing.assert_array_less(abs(final.mean(1) - [47.5, 13.98]), 4.6 * errors)

    (width, program), *_ = programs
    products = re.findall("stablehlo.dot_general.*", program)
    assert width == 32
    assert products
    assert all("HIGHEST" in product for product in products)

    memory *= 2
    wider = cp.simulate(cp.priors.dirichlet(5, 5), cp.Episodic(10), episodes=30, agents=64)
    np.testing.assert_allclose(wider.regret[0], run.regret.sel(agents=64, replication=0), rtol=1e-12)
