"""Simulations that start from a log. Statistical checks allow 4.5 standard errors: under 1 false failure in 10,000."""

import pickle

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import scipy

import cpsrl_ppl as cp

PRIOR = cp.priors.dirichlet(5, 5)


def logged(count, seed=0):
    rng = np.random.default_rng(seed)
    state, action, next_state = rng.integers(5, size=(3, count))
    reward = rng.normal(0.3 * action - 0.2 * state)
    return pd.DataFrame({"state": state, "action": action, "reward": reward, "next_state": next_state})


def updated_by_hand(log):
    counts, paid = np.zeros((5, 5, 5)), np.zeros((5, 5))
    np.add.at(counts, (log.state, log.action, log.next_state), 1)
    np.add.at(paid, (log.state, log.action), log.reward)
    precision = 1 + counts.sum(-1)
    return cp.priors.dirichlet(5, 5, 1 + counts, reward_mean=paid / precision, reward_scale=precision**-0.5)


@pytest.mark.parametrize(
    ("protocol", "strategy"),
    [
        (cp.Continuing(), "thompson"),
        pytest.param(cp.Episodic(10), "thompson", marks=pytest.mark.slow),
        pytest.param(cp.Episodic(10), "seed", marks=pytest.mark.slow),
    ],
)
def test_a_log_is_worth_exactly_the_prior_that_it_updates(protocol, strategy):
    log, settings = logged(500), {"agents": 4, "steps": 200, "replications": 150, "strategy": strategy}
    warm = cp.simulate(PRIOR, protocol, experience=log, **settings)
    by_hand = cp.simulate(updated_by_hand(log), protocol, seed=1, **settings)
    for name in ("regret", "epochs"):
        ours, theirs = (run.data[name].isel(step=-1).values.ravel() for run in (warm, by_hand))
        assert abs(ours.mean() - theirs.mean()) <= 4.5 * np.sqrt((ours.var() + theirs.var()) / len(ours))
    assert warm.experience().visits.sum() == 500 + 4 * 200
    assert warm.settings["env"] == "drawn from the posterior"


def test_the_log_is_part_of_what_a_folder_and_a_file_hold(tmp_path):
    def play(log):
        settings = {"agents": 4, "steps": 200, "replications": 2, "resume": tmp_path / "work"}
        return cp.simulate(PRIOR, cp.Continuing(), experience=log, **settings)

    logged(50).to_csv(tmp_path / "log.csv", index=False)
    run = play(tmp_path / "log.csv")
    assert play(cp.read_log(logged(50)[::-1])).data.equals(run.data)
    for other in (logged(50, seed=1), None):
        with pytest.raises(ValueError, match="different experience"):
            play(other)
    assert pickle.loads(pickle.dumps(run.study)).start.steps == 50
    with pytest.raises(TypeError, match="a log is a path"):
        play([1, 2])


@pytest.mark.slow
def test_true_mdps_follow_the_posterior_of_a_sampled_site(tmp_path):
    def prior():
        return cp.MDP(np.ones((1, 1, 1)), dist.StudentT(4, numpyro.sample("mean", dist.Normal(0, 2))).expand([1, 1]))

    paid, grid = np.array([2.0, 3.5, 2.5, -4]), np.linspace(-8, 8, 4001)
    weights = scipy.stats.norm.pdf(grid, 0, 2) * scipy.stats.t.pdf(paid[:, None] - grid, 4).prod(0)
    log = pd.DataFrame({"state": 0, "action": 0, "reward": paid, "next_state": 0})
    run = cp.simulate(prior, cp.Episodic(1), agents=2, episodes=3, experience=log, replications=4)
    with jax.enable_x64(True):
        truths = [run.study.drawn(r).mdp.mean_rewards.item() for r in range(200)]
    assert scipy.stats.kstest(np.interp(truths, grid, weights.cumsum() / weights.sum()), "uniform").pvalue > 1e-4
    run.save(tmp_path / "run.nc")
    np.testing.assert_array_equal(cp.load(tmp_path / "run.nc").experience().raw_rewards.used[1][:4], paid)
    cp.report(run, tmp_path / "report.html")
    assert "starts from a log of 4 steps" in (tmp_path / "report.html").read_text()


@pytest.mark.slow
def test_with_an_env_the_log_only_informs_the_team():
    env, rng = cp.envs.random_mdp(5, 5), np.random.default_rng(0)
    log = logged(20_000)
    log["reward"] = rng.normal(env.mean_rewards[log.state, log.action])
    log["next_state"] = (env.transitions[log.state, log.action].cumsum(-1) < rng.random((len(log), 1))).sum(-1)
    settings = {"agents": 4, "steps": 200, "env": env, "replications": 8, "strategy": list(cp.strategies.NAMED)[:4]}
    warm, cold = (cp.simulate(PRIOR, cp.Continuing("tsde"), experience=each, **settings) for each in (log, None))
    assert (warm.summary()["regret"] < cold.summary()["regret"] / 5).all()
    assert (warm.epochs > 10).all()
