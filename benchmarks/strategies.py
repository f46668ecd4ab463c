"""The regret of each strategy, and of `"auto"` on problems that played no part in choosing its settings.

python benchmarks/strategies.py [table] [fresh] [ideas] [cost] [promises]
"""

import sys
from typing import NamedTuple

import numpy as np
import numpyro.distributions as dist
from timing import gallery, row, seconds, table

import cpsrl_ppl as cp
from cpsrl_ppl.envs import bipolar_chain, chain, deep_sea, double_loop, parallel_chains, river_swim, wet_chicken
from cpsrl_ppl.priors import dirichlet, final_rewards, like

SIZES = [1, 8, 64]
OTHERS = ["seed", "optimistic", "shared", "ucrl"]


class Problem(NamedTuple):
    prior: object
    protocol: object
    steps: int
    envs: tuple = (None,)
    replications: int = 100
    sizes: list = SIZES

    def runs(self, strategies):
        settings = {"agents": self.sizes, "steps": self.steps, "replications": self.replications // len(self.envs)}
        return [
            cp.simulate(self.prior, self.protocol, env=env, seed=i, strategy=strategies, checkpoints=[], **settings)
            for i, env in enumerate(self.envs)
        ]

    def regrets(self, strategies):
        """By strategy, team size and replication."""
        return np.concatenate([run.data["regret"].values[..., -1] for run in self.runs(strategies)], -1)


def learning(env, protocol, steps, **settings):
    return Problem(like(env), protocol, steps, (env,), **settings)


def chain_prior():
    return dirichlet(5, 2, 1 / 5, chain().reward_model, initial=chain().initial)


def tabled():
    poles, chains = (bipolar_chain(seed=0), bipolar_chain(seed=1)), parallel_chains()
    assert poles[0].rewards[1, 0] == -poles[1].rewards[1, 0]  # both sides of the coin
    return {
        "random, S = A = 5, H = 10, 30 episodes": Problem(dirichlet(5, 5), cp.Episodic(10), 300),
        "RiverSwim 6, H = 20, 100 episodes": learning(river_swim(6), cp.Episodic(20), 2000),
        "DeepSea 6, 100 episodes": learning(deep_sea(6), cp.Episodic(6), 600),
        "bipolar chain, 1 episode": Problem(final_rewards(poles[0], 100), cp.Episodic(150), 150, poles),
        "parallel chains, 5 episodes": Problem(final_rewards(chains, 10), cp.Episodic(5), 25),
        "RiverSwim 6, continuing, T = 5,000": learning(river_swim(6), cp.Continuing(), 5000),
        "Chain, continuing, T = 1,000": Problem(chain_prior(), cp.Continuing(), 1000, (chain(),)),
        "promotions (NUTS), H = 20, 30 episodes": Problem(sampled("promotions"), cp.Episodic(20), 600, replications=24),
        "queue (NUTS), H = 20, 30 episodes": Problem(sampled("queue"), cp.Episodic(20), 600, replications=24),
    }


def fresh():
    clicks = cp.MDP(np.ones((1, 6, 1)), dist.Bernoulli(np.array([[0.02, 0.03, 0.05, 0.01, 0.04, 0.02]])))
    sparse, few = cp.envs.random_mdp(30, 4, 0.05, seed=7), {"replications": 16, "sizes": [2, 24]}
    some = {"replications": 48, "sizes": [1, 24]}
    return {
        "Double-loop, continuing, T = 1,000": learning(double_loop(), cp.Continuing(), 1000, **some),
        "wet chicken, continuing, T = 3,000": learning(wet_chicken(), cp.Continuing(), 3000, **few),
        "RiverSwim 12, H = 50, 100 episodes": learning(river_swim(12), cp.Episodic(50), 5000, **some),
        "sparse random, S = 30, A = 4, H = 15, 100 episodes": learning(sparse, cp.Episodic(15), 1500, **few),
        "six click rates, T = 5,000": Problem(dirichlet(1, 6, 1, "bernoulli"), cp.Episodic(1), 5000, (clicks,), **some),
        "Bernoulli rewards, S = 8, A = 3, continuing, T = 2,000": Problem(
            dirichlet(8, 3, 0.3, "bernoulli"), cp.Continuing(), 2000, **some
        ),
        "regimes, H = 20, 10 episodes": Problem(sampled("regimes"), cp.Episodic(20), 200, **some),
        "hierarchical (NUTS), H = 10, 30 episodes": Problem(sampled("hierarchical"), cp.Episodic(10), 300, **few),
        "terrain (NUTS), H = 20, 20 episodes": Problem(sampled("terrain"), cp.Episodic(20), 400, **few),
        "24 products (groups), H = 5, 30 episodes": Problem(sampled("products"), cp.Episodic(5), 150, (None,), 6, [48]),
    }


def sampled(name):
    return gallery(name)["prior"]


def cell(values):
    return f"{values.mean():.3g} ± {values.std() / np.sqrt(len(values) - 1):.2g}".replace("e+0", "e")


def against_thompson(problems, others=()):
    table("problem", "n", "thompson", "auto", "ratio", *others)
    ratios = []
    for name, problem in problems.items():
        applies = others if cp.routes(problem.prior)["route"].eq("conjugate").all() else ()
        regrets = problem.regrets(["thompson", "auto"])
        rest = problem._replace(replications=24).regrets(applies).mean(-1) if applies else ()
        for i, n in enumerate(problem.sizes):
            thompson, auto = regrets[:, i]
            ratios.append(auto.mean() / thompson.mean())
            means = [f"{each[i]:,.1f}" for each in rest] or [""] * len(others)
            row("" if i else name, n, cell(thompson), cell(auto), f"{ratios[-1]:.2f}", *means)
    print(f"\ngeometric mean of the ratios: {np.exp(np.log(ratios).mean()):.3f}; the highest: {max(ratios):.2f}")


def ideas():
    strategies = ["thompson", "greedy", "bonus", "scouts"]
    table("problem", "n", *strategies)
    for name, problem in list(tabled().items())[:3]:
        for n, line in zip(SIZES, problem.regrets(strategies).mean(-1).T, strict=True):
            row(name if n == 1 else "", n, *line)


def cost():
    table("S, A, H", "agents", "steps", "thompson, ms a run", "auto", "ratio")
    for S, A, H, n, steps, concentration in [
        (5, 5, 10, 1, 300, 1),
        (20, 5, 20, 1, 600, 1),
        (20, 5, 20, 64, 600, 1),
        (20, 5, 20, 64, 20_000, 1),
        (100, 10, 20, 32, 600, 1),
        (500, 5, 20, 16, 200, 1 / 500),
        (10, 5, None, 1, 20_000, 1),
        (10, 5, None, 16, 2000, 1),
        (61, 3, None, 5, 3000, 1),
    ]:
        protocol = cp.Episodic(H) if H else cp.Continuing()
        problem = Problem(dirichlet(S, A, concentration), protocol, steps, (None,), 4 if S > 50 else 32, [n])
        problem.runs(["thompson", "auto"])
        times = [seconds(lambda p=problem, s=s: p.runs([s]), 2) / problem.replications for s in ("thompson", "auto")]
        row(f"{S}, {A}, {H or 'continuing'}", n, f"{steps:,}", *(1000 * t for t in times), times[1] / times[0])


def promises():
    table("measurement", "thompson", "auto")
    best = 1000 * cp.plan(chain()).value
    for label, prior in [("rewards known", chain_prior()), ("`like`", like(chain()))]:
        (run,) = Problem(prior, cp.Continuing(), 1000, (chain(),), 2000, [1]).runs(["thompson", "auto"])
        earned = best - run.realised_regret.values[:, 0, :, -1]
        cells = [f"{each.mean():,.0f} ± {each.std() / np.sqrt(len(each)):.0f}" for each in earned]
        row(f"one agent's reward in 1,000 steps of Chain, {label}", *cells)
    for n, episodes in [(1, 1000), (8, 150)]:
        (run,) = learning(deep_sea(20), cp.Episodic(20), 20 * episodes, replications=6, sizes=[n]).runs(
            ["thompson", "auto"]
        )
        found = np.diff(run.realised_regret.values[:, 0], prepend=0) < 0.5
        first = np.where(found.any(-1), found.argmax(-1) + 1, np.inf)
        row(f"episodes until most of {n} find DeepSea 20's treasure", *(f"{x:.0f}" for x in np.median(first, -1)))


PARTS = {
    "table": lambda: against_thompson(tabled(), OTHERS),
    "fresh": lambda: against_thompson(fresh()),
    "ideas": ideas,
    "cost": cost,
    "promises": promises,
}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
