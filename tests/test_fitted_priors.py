"""Priors that learn from tried pairs what untried ones do. Statistical checks fail by chance once in 10⁴ or less."""

import pickle
import subprocess
import sys
import warnings

import jax
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from test_strategies import view_of

import cpsrl_ppl as cp
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.team.strategies import Seed

S, TOTALS, PAYS = 60, np.array([1e-9, 0.5, 4.0]), np.array([-10.0, 0.0, 2.0])
SHAPE = cp.MDP(np.full((S, 3, S), 1 / S), np.tile(PAYS, (S, 1)))


def tried_all_but_the_last_state(visits, seed=0):
    """Each action's rows come from a Dirichlet with its own total concentration."""
    rng = np.random.default_rng(seed)
    states, actions = np.divmod(np.arange((S - 1) * 3), 3)
    after = [rng.choice(S, visits, p=rng.dirichlet(np.full(S, TOTALS[a] / S))) for a in actions]
    states, actions = states.repeat(visits), actions.repeat(visits)
    return states, actions, PAYS[actions], np.ravel(after)


STEPS = tried_all_but_the_last_state(30)
SEEN = cp.Experience.from_transitions(*STEPS, shape=(S, 3))


@pytest.mark.parametrize("prior", [cp.priors.like(SHAPE), cp.priors.scale_free(S, 3)], ids=["like", "scale_free"])
def test_an_untried_pair_is_expected_to_do_what_its_action_does_elsewhere(prior):
    draws = cp.fit(prior, SEEN).sample(400)
    same_twice = (draws.transitions[:, -1] ** 2).sum(-1).mean(0)
    np.testing.assert_allclose(same_twice, (1 + TOTALS / S) / (1 + TOTALS), atol=0.12)
    np.testing.assert_allclose(np.median(draws.mean_rewards[:, -1], 0), PAYS, atol=3)
    assert (stats.iqr(draws.mean_rewards[:, -1], 0) > 5).all(), "it may still hold a surprise"
    assert (stats.iqr(draws.mean_rewards[:, 0], 0) < 0.1).all()


def test_what_the_user_fixes_stays_fixed():
    fixed = cp.fit(cp.priors.like(SHAPE, fitted=False), SEEN)
    for posterior in (fixed, cp.fit(cp.priors.like(SHAPE, 1 / S), SEEN)):
        rows = posterior.sample(400).transitions[:, -1]
        np.testing.assert_allclose((rows**2).sum(-1).mean(0), (1 + 1 / S) / 2, atol=0.06)
    assert cp.fit(cp.priors.like(SHAPE), SEEN).log_evidence == fixed.log_evidence


def test_the_order_of_steps_and_pickling_change_nothing():
    shuffled = (column[np.random.default_rng(0).permutation(len(column))] for column in STEPS)
    other = cp.fit(
        pickle.loads(pickle.dumps(cp.priors.like(SHAPE))), cp.Experience.from_transitions(*shuffled, shape=(S, 3))
    )
    np.testing.assert_allclose(other.sample(2).mean_rewards, cp.fit(cp.priors.like(SHAPE), SEEN).sample(2).mean_rewards)


@pytest.mark.slow
@with_float64
def test_a_moved_seed_is_a_draw_from_the_refitted_posterior():
    river = cp.envs.river_swim(3)
    prior = compile_prior(cp.priors.like(river))
    before = cp.Experience.from_transitions([0], [0], [0.0], [0], shape=(3, 2))
    after = before.including([0, 0, 1, 1, 2], [0] * 5, [0.0] * 5, [0, 0, 0, 0, 1])
    old, new = view_of(prior, before), view_of(prior, after, earlier=prior.accept(before))

    def agent(key):
        first, second = jax.random.split(key)
        moved = Seed().remember(type(new)(**vars(new) | {"memory": Seed().remember(old, first)}), second)
        world = Seed().world(type(new)(**vars(new) | {"memory": moved}), key)
        return world.weights[2, 0, 0] * world.scale[2, 0]

    drawn = np.asarray(jax.jit(lambda keys: jax.lax.map(agent, keys))(jax.random.split(jax.random.key(0), 20_000)))
    total = 1 / (1 + 2 / 3 + 1 / 2)  # two pairs never differed, in three visits and in two
    assert stats.kstest(drawn, stats.beta(total / 3, 1 + 2 * total / 3).cdf).pvalue > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("strategy", ["thompson", "auto", "seed", "optimistic"])
def test_a_fitted_prior_over_many_states_learns(strategy):
    """Above 192 states, plans are made on lists or edges. Only two states are ever reached, and action 1 pays."""
    env = cp.MDP(np.eye(200)[np.tile([0, 1], (200, 1))], np.tile([0.0, 1.0], (200, 1)), np.eye(200)[0])
    run = cp.simulate(cp.priors.like(env), cp.Episodic(3), env=env, agents=4, episodes=30, strategy=strategy)
    assert run.regret.diff("step")[0, -5:].mean() < 0.3


def test_a_checkpoint_from_before_scales_were_fitted_opens_as_it_was(tmp_path):
    river = cp.envs.river_swim()
    team = cp.Coordinator(cp.priors.like(river, fitted=False), cp.Episodic(3), 4)
    team.observe([0] * 8, [0] * 8, [0.0] * 8, [0] * 8)
    team.save(tmp_path / "team.npz")
    loaded = cp.Coordinator.load(tmp_path / "team.npz", cp.priors.like(river))
    for state in range(6):
        np.testing.assert_array_equal(loaded.act([state] * 4), team.act([state] * 4))
    with pytest.raises(ValueError, match="different prior"):
        cp.Coordinator.load(tmp_path / "team.npz", cp.priors.like(river, rewards="normal"))


def test_a_checkpoint_of_an_earlier_training_opens_under_the_prior_of_a_new_one(tmp_path):
    known = {"initial": [0.5, 0.5, 0], "terminal": [False, False, True]}
    then = cp.priors.dirichlet(3, 2, 0.07, "normal-gamma", reward_scale=30.0, noise=0.6, **known)
    team = cp.Coordinator(then, cp.Episodic(3), 2)
    team.observe([0, 1], team.act([0, 1]), [1.0, 30.0], [1, 2])
    team.save(tmp_path / "team.npz")
    loaded = cp.Coordinator.load(tmp_path / "team.npz", prior := cp.priors.scale_free(3, 2, **known))
    np.testing.assert_array_equal(loaded.experience.counts, team.experience.counts)
    assert loaded.prior.traced.function is prior


ONE_STATE = np.ones((1, 3, 1))
COINS = cp.MDP(ONE_STATE, dist.Bernoulli(np.array([[0.5, 0.6, 0.4]])))
PRIZES = dist.transforms.AffineTransform(0.0, np.array([[1.0, 30, 0.5]]))
TICKETS = dist.TransformedDistribution(dist.Bernoulli(np.array([[1.0, 0.1, 1.0]])), [PRIZES])
LOTTERY = cp.MDP(ONE_STATE, cp.WithMean(TICKETS, np.array([[1, 3, 0.5]])))


@pytest.mark.slow
@pytest.mark.parametrize(("env", "gap"), [(COINS, 0.1), (LOTTERY, 2)], ids=["coins", "lottery"])
@pytest.mark.parametrize("make", [cp.priors.like, lambda _: cp.priors.scale_free(1, 3)], ids=["like", "scale_free"])
def test_bad_luck_at_first_seldom_condemns_the_best_action(env, gap, make):
    settings = {"agents": 4, "episodes": 2000, "replications": 60, "strategy": ["thompson", "auto"]}
    regret = cp.simulate(make(env), cp.Episodic(1), env=env, **settings).regret
    late = (regret.isel(step=-1) - regret.sel(step=1600, method="nearest")) / 400
    assert ((late > 0.9 * gap).sum("replication") <= 4).all()


@pytest.mark.slow
def test_a_small_reward_nearby_does_not_hide_a_large_one_far_away():
    """With no known range. Going back pays 0.1, and the end of the corridor 10."""
    rows, pay = np.eye(8)[np.column_stack([np.zeros(8, int), np.arange(1, 9).clip(max=7)])], np.tile([0.1, 0], (8, 1))
    pay[-1, 1] = 10
    prior, env = cp.priors.scale_free(8, 2, initial=np.eye(8)[0]), cp.MDP(rows, pay, np.eye(8)[0])
    run = cp.simulate(prior, cp.Episodic(8), env=env, agents=8, episodes=200, strategy="auto", replications=20)
    assert (run.regret.diff("step")[:, -50:].mean("step") < 2).all()


@pytest.mark.slow
def test_the_readmes_command_finds_no_fault_with_the_default_prior(tmp_path):
    command = [sys.executable, "-m", "cpsrl_ppl", "run", "--env", "river_swim", "--out", tmp_path / "out"]
    subprocess.run(command, check=True, capture_output=True)
    for protocol in ("episodic", "continuing"):
        checks = cp.diagnostics.predictive_checks(cp.load(tmp_path / "out" / f"{protocol}.nc"))
        assert len(checks) == 6
        assert not checks["flagged"].any()


@pytest.mark.parametrize("ready", [cp.priors.like(cp.envs.river_swim()), cp.priors.scale_free(6, 2)])
def test_a_fitted_prior_says_so_when_a_wrapper_hides_its_fit(ready):
    seen = cp.Experience.from_transitions([0], [0], [0.0], [0], shape=(6, 2))
    with pytest.warns(UserWarning, match="inside another prior.*keeps its starting scales"):
        cp.fit(lambda: ready(), seen)
    with warnings.catch_warnings(action="error"):
        cp.fit(ready, seen)
