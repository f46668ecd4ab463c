"""Regret against figures from an independent NumPy implementation, given as (mean, standard error).

Each comparison allows 4.5 combined standard errors, so the file fails by chance under once in 3,000.
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import cpsrl_ppl as cp

SIZES = [1, 4, 16, 64]
RIVER = cp.envs.river_swim(6)
RIVER_PRIOR = cp.priors.dirichlet(6, 2, rewards=RIVER.rewards)
SMALL = cp.priors.dirichlet(5, 5)


def agrees(values, expected):
    means, errors = np.transpose(expected)
    own = values.std("replication", ddof=1).values / np.sqrt(values.sizes["replication"])
    np.testing.assert_array_less(abs(values.mean("replication").values - means), 4.5 * np.hypot(errors, own))


def final(run):
    return run.regret.isel(step=-1)


def on_river(protocol, **settings):
    return cp.simulate(RIVER_PRIOR, protocol, **{"steps": 2000, "env": RIVER, "agents": 4} | settings)


def test_episodic_bayesian_regret():
    run = cp.simulate(SMALL, cp.Episodic(10), episodes=30, agents=SIZES, replications=300)
    expected = [(118.1, 0.8), (47.5, 0.3), (21.39, 0.12), (13.98, 0.07)]
    agrees(final(run), expected)
    agrees(run.realised_regret.isel(step=-1), expected)
    assert run.regret.dims == ("agents", "replication", "step")
    np.testing.assert_array_equal(run.regret.step, np.arange(10, 301, 10))
    assert (run.regret.diff("step") >= 0).all()
    slopes = run.slopes()["slope"]["thompson"]
    assert slopes["whole run"] == pytest.approx(np.polyfit(np.log(SIZES), np.log(run.summary()["regret"]), 1)[0])
    assert slopes["after the first episode"] < slopes["whole run"]


def test_one_shared_draw_gains_little_from_more_agents():
    run = cp.simulate(SMALL, cp.Episodic(10), episodes=30, agents=[16, 64], replications=200, strategy="shared")
    agrees(final(run), [(61.3, 0.7), (57.8, 0.9)])
    assert not run.data["diversity"].any()


def test_seed_sampling_escapes_the_first_episode():
    run = cp.simulate(SMALL, cp.Episodic(10), episodes=30, agents=[1, 16, 64], replications=60, strategy="seed")
    agrees(final(run), [(97.8, 2.2), (13.8, 0.4), (4.96, 0.12)])
    assert final(run).sel(agents=64).mean() < 13.98 / 2


def test_episodic_river_swim():
    run = on_river(cp.Episodic(20), agents=SIZES, replications=100)
    agrees(final(run), [(70.1, 0.7), (19.67, 0.19), (6.96, 0.07), (4.19, 0.06)])


def test_continuing_river_swim():
    run = on_river(cp.Continuing(), agents=SIZES, replications=150)
    expected = [(164, 4), (40.1, 0.5), (15.22, 0.10), (8.59, 0.03)]
    agrees(final(run), expected)
    agrees(run.realised_regret.isel(step=-1), expected)
    agrees(run.epochs, [(52.0, 0.2), (36.5, 0.1), (29.7, 0.1), (25.2, 0.1)])
    assert (run.regret.step[0], run.regret.step[-1]) == (1, 2000)


@pytest.mark.slow
def test_continuing_bayesian_regret_with_known_random_rewards():
    def prior():
        rows = numpyro.sample("P", dist.Dirichlet(jnp.ones((10, 5, 10))))
        return cp.MDP(rows, numpyro.sample("r", dist.Uniform().expand([10, 5])))

    run = cp.simulate(prior, cp.Continuing(), steps=2000, agents=SIZES, replications=100)
    agrees(final(run), [(4.98, 0.39), (2.16, 0.17), (0.99, 0.06), (0.31, 0.02)])
    with pytest.raises(ValueError, match="site 'r', which nothing would teach"):
        cp.simulate(prior, cp.Continuing(), steps=10, agents=1, env=cp.envs.random_mdp(10, 5))


@pytest.mark.slow
def test_forced_nuts_has_the_exact_routes_regret():
    prior, settings = cp.priors.dirichlet(2, 2), {"episodes": 6, "agents": 4}
    exact = final(cp.simulate(prior, cp.Episodic(5), replications=1000, seed=1, **settings))
    forced = cp.simulate(prior, cp.Episodic(5), replications=100, inference="nuts", **settings)
    assert (forced.route, forced.health.sizes["refit"]) == ("nuts", 6)
    agrees(final(forced), (exact.mean(), exact.std() / np.sqrt(1000)))


def test_tsde_epochs_grow_by_at_most_a_step():
    run = on_river(cp.Continuing("tsde"), steps=1000)
    lengths = np.bincount(run.data["epochs"].values.astype(int).ravel())[1:]
    assert np.diff(lengths).max() == 1
    assert lengths[0] == 1


@pytest.mark.parametrize("protocol", [cp.Episodic(20), cp.Continuing()])
def test_a_run_depends_only_on_its_seed(protocol):
    alone = on_river(protocol, replications=2, seed=2**32 + 1)
    swept = on_river(protocol, agents=[1, 4], replications=3, seed=2**32 + 1, checkpoints=[7, 333])
    assert alone.regret.dims == ("replication", "step")
    np.testing.assert_array_equal(alone.regret, swept.regret.sel(agents=4, replication=[0, 1]))
    assert not np.array_equal(alone.regret, on_river(protocol, replications=2, seed=1).regret)
    assert not np.array_equal(*alone.regret)


@pytest.mark.parametrize(("scale", "shift"), [(1e-40, 0), (1e40, 0), (1, -1e9)])
def test_regret_follows_any_scale_and_shift_of_the_rewards(scale, shift):
    env = cp.MDP(RIVER.transitions, scale * RIVER.rewards + shift, RIVER.initial)
    prior = cp.priors.dirichlet(6, 2, rewards=env.rewards)
    run = cp.simulate(prior, cp.Episodic(20), episodes=100, agents=4, env=env, replications=30)
    agrees(final(run) / scale, (19.67, 0.19))


def test_every_step_is_counted_once():
    run = on_river(cp.Continuing(), agents=19)
    experience = next(iter(run.outcomes.values())).snapshots[-1].statistics
    assert experience.transition_counts.sum() == 19 * 2000
    assert not experience.transition_counts[RIVER.transitions == 0].any()


@pytest.mark.slow
def test_a_terminal_state_restarts_a_continuing_run_whether_or_not_the_prior_knows_it():
    env = cp.MDP(np.eye(2)[[[1], [1]]], [[1.0], [5.0]], [1, 0], terminal=[False, True])
    for prior in (cp.priors.like(env, rewards="known"), cp.priors.dirichlet(2, 1, rewards=np.zeros((2, 1)))):
        run = cp.simulate(prior, cp.Continuing(), steps=4, agents=1, env=env)
        np.testing.assert_allclose(run.realised_regret[0], [-0.5, 0, -0.5, 0], atol=1e-12)
        np.testing.assert_allclose(run.regret[0], [-0.5, 0, -0.5, 0], atol=1e-12)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"agents": 0}, "agents must be at least 1"),
        ({"agents": []}, "must not be empty"),
        ({"agents": [2, 2]}, "twice"),
        ({"agents": 1.5}, "whole number"),
        ({"agents": 10**12}, "GB of memory"),
        ({"replications": 10**12}, "GB of memory"),
        ({"steps": 30}, "multiple of the horizon"),
        ({"episodes": 3}, "either episodes= or steps="),
        ({"seed": -1}, "seed must be at least 0"),
        ({"strategy": "best"}, "one of 'thompson', 'auto'"),
        ({"protocol": cp.Episodic}, r"cp.Episodic\(horizon=H\)"),
        ({"env": cp.envs.river_swim(5)}, "env has 5 states"),
        ({"env": "river"}, "must be a single cp.MDP"),
        (
            {"prior": cp.priors.dirichlet(6, 2, [1, 1, 1, 1, 1, 0])},
            "state 4, action .*next state 5, which the prior forbids",
        ),
        (
            {"prior": cp.priors.dirichlet(6, 2, rewards="bernoulli"), "env": cp.MDP(RIVER.transitions, -RIVER.rewards)},
            "env can pay a reward of -0.005",
        ),
    ],
)
def test_bad_arguments_name_their_cause(changes, message):
    arguments = {"prior": RIVER_PRIOR, "protocol": cp.Episodic(20), "agents": 2, "steps": 40, "env": RIVER}
    with pytest.raises((ValueError, TypeError), match=message):
        cp.simulate(**arguments | changes)
