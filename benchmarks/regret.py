"""The regret figures of the docs: by strategy, against published results, and with a structured prior."""

import numpy as np
from timing import gallery, row, table

import cpsrl_ppl as cp
from cpsrl_ppl.team.strategies import UCRL, Seed

SIZES = [1, 8, 64]


def cells(*runs):
    """Mean final regret and its standard error, for each strategy and team size."""
    finals = np.concatenate([run.data["regret"].values[..., -1] for run in runs], -1)
    finals = finals.reshape(-1, finals.shape[-1])
    return [f"{each.mean():.1f} ± {each.std() / np.sqrt(len(each) - 1):.1f}" for each in finals]


def by_strategy():
    river, sea = cp.envs.river_swim(6), cp.envs.deep_sea(6)
    poles, chains = [cp.envs.bipolar_chain(seed=seed) for seed in (0, 1)], cp.envs.parallel_chains()
    assert poles[0].rewards[1, 0] == -poles[1].rewards[1, 0]  # both sides of the coin
    problems = {
        "random, S = A = 5, H = 10, 30 episodes": (cp.priors.dirichlet(5, 5), cp.Episodic(10), 300, [None]),
        "RiverSwim 6, H = 20, 100 episodes": (cp.priors.like(river), cp.Episodic(20), 2000, [river]),
        "DeepSea 6, 100 episodes": (cp.priors.like(sea), cp.Episodic(6), 600, [sea]),
        "bipolar chain, 1 episode": (cp.priors.final_rewards(poles[0], 100), cp.Episodic(150), 150, poles),
        "parallel chains, 5 episodes": (cp.priors.final_rewards(chains, 10), cp.Episodic(5), 25, [None]),
        "RiverSwim 6, continuing, T = 5,000": (cp.priors.like(river), cp.Continuing(), 5000, [river]),
    }
    strategies = ["thompson", "seed", "optimistic", "shared", "ucrl", UCRL(scale=0.1)]
    table("problem", "n", *(getattr(each, "label", each) for each in strategies))
    for name, (prior, protocol, steps, envs) in problems.items():
        settings = {"agents": SIZES, "steps": steps, "strategy": strategies, "replications": 50 // len(envs)}
        runs = [cp.simulate(prior, protocol, env=env, seed=i, **settings) for i, env in enumerate(envs)]
        for n, line in zip(SIZES, np.reshape(cells(*runs), (len(strategies), -1)).T, strict=True):
            row(name if n == SIZES[0] else "", n, *line)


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
    by_strategy()
    seed_growth()
    one_agent()
    structure()
