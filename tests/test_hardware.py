"""How work is laid out on cores, or in batches on a GPU, changes no draw."""

import functools
import re
from dataclasses import dataclass, replace
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import cpsrl_ppl as cp
from cpsrl_ppl.runners.compiled import batch, loop
from cpsrl_ppl.runners.sweep import batches
from cpsrl_ppl.runners.sweep.tasks import Task
from cpsrl_ppl.runtime.arrays import with_float64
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


def pretend_gpu(monkeypatch, memory):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "devices", lambda: [SimpleNamespace(memory_stats=lambda: {"bytes_limit": memory})])


def calls_of(monkeypatch, module, hook=lambda _: None):
    """The arguments of each call of its `advance`."""
    advance, calls = module.advance, []

    def noting(*arguments):
        calls.append(arguments)
        hook(len(calls))
        return advance(*arguments)

    monkeypatch.setattr(module, "advance", noting)
    return calls


def small_sweep(**options):
    settings = {"episodes": 30, "agents": [4, 64], "replications": 60} | options
    return cp.simulate(cp.priors.dirichlet(5, 5), cp.Episodic(10), **settings)


@pytest.mark.slow
def test_a_gpus_batches_use_full_precision_and_have_the_right_regret_on_a_cpu(monkeypatch):
    """Against the figures of `test_episodic_bayesian_regret`. This fails by chance once in 100,000."""
    pretend_gpu(monkeypatch, 2**25)
    advance, calls, singles = batch.advance, calls_of(monkeypatch, batch), calls_of(monkeypatch, loop)
    final = small_sweep().regret.isel(step=-1).values
    errors = np.hypot([0.3, 0.07], final.std(1) / np.sqrt(60))
    np.testing.assert_array_less(abs(final.mean(1) - [47.5, 13.98]), 4.6 * errors)

    config = calls[0][0]
    assert (len(config.agents), config.width, singles) == (60, 32, [])
    program = with_float64(lambda: advance.trace(*calls[0]).lower(lowering_platforms=("cuda",)).as_text())()
    products = re.findall("stablehlo.dot_general.*", program)
    assert products
    assert all("HIGHEST" in product for product in products)


def assert_same_runs(ours, theirs):
    xr.testing.assert_allclose(ours.data, theirs.data, rtol=1e-9, atol=1e-9)
    xr.testing.assert_allclose(ours.snapshots, theirs.snapshots, rtol=1e-9, atol=1e-9)


def test_batches_of_mixed_sizes_give_the_runs_played_alone_even_if_interrupted(monkeypatch, tmp_path):
    def interrupt(call):
        if call == 3:
            raise KeyboardInterrupt

    settings = {"agents": [1, 5, 64], "replications": 9, "checkpoints": [15, 100, 200]}
    pretend_gpu(monkeypatch, 2**25)
    with monkeypatch.context() as patch:
        patch.setattr(batches, "play_all", lambda *_: None)
        alone = small_sweep(**settings)
    calls, singles = calls_of(monkeypatch, batch, interrupt), calls_of(monkeypatch, loop)
    with pytest.raises(KeyboardInterrupt):
        small_sweep(**settings, resume=tmp_path)
    assert_same_runs(small_sweep(**settings, resume=tmp_path), alone)
    assert (set(calls[0][0].agents.tolist()), singles) == ({1, 5, 64}, [])
    assert set(calls[3][4].clock.time.tolist()) == {100}


@pytest.mark.slow
def test_batches_give_the_runs_of_a_cpu_and_leave_out_a_strategy_that_replans_within_episodes(monkeypatch):
    env, names = cp.envs.river_swim(), ["shared", "seed"]
    settings = {"episodes": 6, "agents": [3, 20], "env": env, "strategy": names, "replications": 2}
    play = functools.partial(cp.simulate, cp.priors.dirichlet(6, 2, 0.7), cp.Episodic(8), **settings)
    alone = play()
    pretend_gpu(monkeypatch, 2**25)
    calls = calls_of(monkeypatch, batch)
    assert_same_runs(play(), alone)
    assert {config.strategy.name for config, *_ in calls} == {"shared"}


@pytest.mark.slow
def test_a_run_that_fails_in_a_batch_is_named_and_the_others_finish(monkeypatch):
    @dataclass(frozen=True)
    class Fragile(cp.Strategy):
        name = "fragile"

        def world(self, view, key):
            world, is_first = view.sample(key), view.statistics.visits.sum() == 0
            return replace(world, rewards=world.rewards * jnp.where(is_first & (world.rewards[0, 0] > 1), jnp.nan, 1))

    def failure():
        with pytest.raises(cp.ConvergenceError, match="in epoch 1") as caught:
            small_sweep(strategy=Fragile(), agents=2, replications=12, episodes=3)
        return caught.value

    alone = failure()
    pretend_gpu(monkeypatch, 2**25)
    calls, together = calls_of(monkeypatch, batch), failure()
    assert calls
    assert together.failures == alone.failures
    xr.testing.assert_allclose(together.run.data, alone.run.data)
