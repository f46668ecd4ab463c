"""Regret: by how often seed replans, against published results, and with a structured prior."""

import numpy as np
from timing import gallery, row, table

import cpsrl_ppl as cp
from cpsrl_ppl.team.strategies import Seed

SIZES = [1, 8, 64]


def cells(*runs):
    """Mean final regret and its standard error, for each strategy and team size."""
    finals = np.concatenate([run.data["regret"].values[..., -1] for run in runs], -1)
    finals = finals.reshape(-1, finals.shape[-1])
    return [f"{each.mean():.1f} ± {each.std() / np.sqrt(len(each) - 1):.1f}" for each in finals]


def seed_growth():
    """The paper's episodic experiment: true rewards are |N(0, 1)| without noise."""
    strategies, prior, finals = ["thompson", Seed(4), Seed(2), Seed(1.25)], cp.priors.dirichlet(20, 10), []
    for seed in range(10):
        rng = np.random.default_rng(seed)
        env = cp.MDP(rng.dirichlet(np.ones(20), (20, 10)), abs(rng.normal(size=(20, 10))))
        run = cp.simulate(prior, cp.Episodic(75), agents=50, episodes=30, env=env, strategy=strategies, seed=seed)
        finals.append(run.summary()["regret"] / (75 * 30))
    table("paper's episodic experiment, n = 50", "regret per agent and step")
    for strategy, values in zip(strategies, np.transpose(finals), strict=True):
        row(getattr(strategy, "label", strategy), f"{values.mean():.4f} ± {values.std() / 3:.4f}")


def one_agent():
    table("one agent, learnt rewards", "thompson", "ucrl")
    for states, protocol, steps in [
        (6, cp.Episodic(20), 10_000),
        (6, cp.Continuing(), 10_000),
        (6, cp.Continuing("tsde"), 10_000),
        (6, cp.Continuing(), 100_000),
        (12, cp.Continuing(), 100_000),
    ]:
        env = cp.envs.river_swim(states)
        settings = {"agents": 1, "steps": steps, "env": env, "strategy": ["thompson", "ucrl"], "replications": 200}
        row(
            f"RiverSwim {states}, {protocol}, T = {steps:,}",
            *cells(cp.simulate(cp.priors.like(env), protocol, **settings)),
        )


def structure():
    """True MDPs come from the promotions prior. The flat priors know the rewards, and one the support too."""
    promotions = gallery("promotions")
    prior, support = promotions["prior"], promotions["SUPPORT"]
    truths = cp.fit(prior, cp.Experience.from_counts(np.zeros((8, 5, 8)))).sample(32)
    rewards = truths[0].rewards
    priors = {
        "logistic": prior,
        "flat, known support": cp.priors.dirichlet(8, 5, rewards=rewards, support=support),
        "flat": cp.priors.dirichlet(8, 5, rewards=rewards),
    }
    table("prior, 100 episodes, H = 20", *(f"n = {n}" for n in SIZES))
    for name, belief in priors.items():
        runs = [
            cp.simulate(belief, cp.Episodic(20), agents=SIZES, episodes=100, env=truths[i], seed=i) for i in range(32)
        ]
        finals = np.array([run.summary()["regret"] for run in runs])
        row(name, *(f"{column.mean():.3g} ± {column.std() / np.sqrt(31):.2g}" for column in finals.T))


if __name__ == "__main__":
    seed_growth()
    one_agent()
    structure()
