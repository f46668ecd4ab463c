"""How good `cp.recommend`'s advice is in known MDPs, how often its intervals hold, and how long a large log takes.

python benchmarks/advice.py [--logs 200] [scenarios] [chicken] [large]
"""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import row, seconds, table

import cpsrl_ppl as cp

S, A, H = 6, 3, 10
EPISODES = {"normal": 50, "tied to next state": 200, "purchases": 300, "zero-inflated": 200, "heavy tails": 200}
EPISODES |= {"rare actions": 100, "rare loss": 200, "unlike customers": 200, "no action matters": 200}


def draw(rng, chances):
    return (rng.random((len(chances), 1)) > chances.cumsum(-1)[:, :-1]).sum(-1)


def panel(rng, rows, pay, today, units, steps):
    """Every unit starts in state 0. `pay(units, states, actions, next states)` draws the rewards."""
    who, states, days = np.arange(units), np.zeros(units, int), []
    for time in range(steps):
        actions = draw(rng, today[states])
        after = draw(rng, rows[states, actions])
        columns = {"state": states, "action": actions, "reward": pay(who, states, actions, after), "next_state": after}
        days.append(pd.DataFrame({"unit": who, "time": time, **columns}))
        states = after
    return pd.concat(days, ignore_index=True)


def scenario(name, rng):
    """A random MDP of this kind, today's policy, and a log of it."""
    rows, today, units = np.zeros((S, A, S)), np.full((S, A), 1 / A), EPISODES[name]
    rows[..., 1:], means = rng.dirichlet(np.ones(S - 1), (S, A)), 0.3 * rng.normal(size=(S, A))
    worth, tastes = 2 * rng.normal(size=S), rng.normal(0, 1.5, (units, 1)) + rng.normal(0, 0.5, (units, A))
    if name == "tied to next state":
        means = rows @ worth
    elif name == "purchases":  # one leads to state 1, and each step without one to the next state
        buys = rng.uniform(0.05, 0.2, (S, A)) + 0.35 * (np.arange(S) == 1)[:, None]
        lapses = np.eye(S)[np.arange(1, S + 1).clip(2, S - 1), None]
        rows, means = buys[..., None] * np.eye(S)[1] + (1 - buys[..., None]) * lapses, 50 * buys
    elif name in ("zero-inflated", "heavy tails"):
        means = np.exp(means) * (1.5 if name == "zero-inflated" else 1)
    elif name == "rare actions":
        today = 0.03 + 0.91 * np.eye(A)[cp.plan(cp.MDP(rows, means), horizon=H).policy[0]]
    elif name == "rare loss":
        today, means = np.tile([0.96, 0.02, 0.02], (S, 1)), np.tile([1, -0.8, -0.8], (S, 1))
    elif name == "no action matters":
        rows, means = rows[:, [0] * A], means[:, [0] * A]

    def pay(who, s, a, after):
        noise, chance = rng.normal(size=units), rng.random(units)
        return {
            "tied to next state": worth[after] + 0.2 * noise,
            "purchases": (after == 1) * rng.gamma(10, 5, units),
            "zero-inflated": (chance < means[s, a] / 50) * 50 * np.exp(1.2 * noise - 0.72),
            "heavy tails": means[s, a] * np.exp(2 * noise - 2),
            "rare loss": np.where(a == 0, 1, 1.2 - 100 * (chance < 0.02)) + 0.1 * noise,
            "unlike customers": means[s, a] + tastes[who, a] + noise,
        }.get(name, means[s, a] + noise)

    return cp.MDP(rows, means, np.eye(S)[0]), today, panel(rng, rows, pay, today, units, H)


def played(advice, today):
    """The advice as probabilities over all states and actions, with the true policy of today where it keeps to that."""
    policy = np.tile(today, (*advice.probabilities.shape[:-2], 1, 1))
    changed = np.array(advice.space.states)[advice.changes]
    policy[..., changed, :] = (
        advice.probabilities[..., advice.changes, :] @ np.eye(today.shape[1])[advice.space.actions]
    )
    return policy


def lower_bound(log):
    """The rival: the best policy of the plain estimates, with each mean reward lowered by its standard error."""
    counts, totals = np.zeros((S, A, S)), np.zeros((S, A))
    np.add.at(counts, (log["state"], log["action"], log["next_state"]), 1)
    np.add.at(totals, (log["state"], log["action"]), log["reward"])
    visits = counts.sum(-1).clip(1)
    rewards = np.where(counts.any(-1), totals / visits - log["reward"].std() / np.sqrt(visits), -1e6)
    return cp.plan(cp.MDP(np.where(counts.any(-1)[..., None], counts / visits[..., None], 1 / S), rewards), horizon=H)


def holds(interval, truth):
    return interval[0] - 1e-9 <= truth <= interval[1] + 1e-9


def scenarios(logs):
    table(
        "scenario", "units", "regret", "lower bound's", "today's", "value covered", "uplift covered", "sure of a gain"
    )
    for name, units in EPISODES.items():
        results = []
        for seed in range(logs):
            mdp, today, log = scenario(name, np.random.default_rng(seed))
            advice = cp.recommend(log, horizon=H)
            policies = played(advice, today), lower_bound(log).policy, today, None
            ours, rival, logged, best = (cp.plan(mdp, horizon=H, policy=policy).value for policy in policies)
            covered = holds(advice.interval, ours), holds(advice.uplift_interval, ours - logged)
            results.append([best - ours, best - rival, best - logged, *covered, advice.probability_better > 0.95])
        means = np.mean(results, 0)
        row(name, units, *(f"{regret:z.2f}" for regret in means[:3]), *(f"{share:.0%}" for share in means[3:]))


def wet_chicken():
    """A canoe at (x, y) earns x, and starts again if the current takes it over the waterfall at x = 5."""
    rows, today = np.zeros((25, 5, 25)), np.full((25, 5), 0.02)
    for state, (x, y) in enumerate(np.ndindex(5, 5)):
        for action, (dx, dy) in enumerate([(0, 0), (-1, 0), (-2, 0), (0, -1), (0, 1)]):
            centre, reach = x + dx + 0.6 * y, 3.5 - 0.6 * y
            below = ((np.arange(5) + 0.5 - centre + reach) / (2 * reach)).clip(0, 1)
            rows[state, action, np.clip(y + dy, 0, 4) :: 5] = np.diff(below, prepend=0)
            rows[state, action, 0] += 1 - below[-1]
        today[state, 2 if x > 2 else 4 if y < 2 else 3 if y > 2 else x] += 0.9
    return cp.MDP(rows, rows @ (np.arange(25) // 5), np.eye(25)[0]), today


def chicken(logs):
    mdp, today = wet_chicken()
    logged = cp.plan(mdp, discount=0.95, policy=today).value
    print(f"\nwet chicken: best {cp.plan(mdp, discount=0.95).value:.4f}, logged {logged:.4f}")
    table("steps", "mean value", "worst tenth", "worse than today", "value covered", "uplift covered")
    for steps in (500, 2000, 10_000):
        paths, results = (
            panel(np.random.default_rng(0), mdp.transitions, lambda *step: step[3] // 5, today, logs, steps),
            [],
        )
        for _, log in paths.groupby("unit"):
            advice = cp.recommend(log.drop(columns="unit"), discount=0.95)
            value = cp.plan(mdp, discount=0.95, policy=played(advice, today)).value
            results.append([value, holds(advice.interval, value), holds(advice.uplift_interval, value - logged)])
        values, *covered = np.transpose(results)
        worst, worse = np.sort(values)[: logs // 10].mean(), np.mean(values < logged - 1e-9)
        row(steps, f"{values.mean():.2f}", f"{worst:.1f}", *(f"{np.mean(each):.0%}" for each in (worse, *covered)))


def large(_):
    """A shuffled panel of a million rows with dates, through the command. The memory is the largest so far."""
    table("states, actions", "criterion", "seconds", "peak GB", "files, MB")
    for states, actions, criterion in [(20, 3, "--horizon=24"), (1000, 10, "--horizon=100"), (1000, 10, "--seed=0")]:
        rng = np.random.default_rng(0)
        rows, means = rng.dirichlet(np.full(states, 20 / states), (states, actions)), rng.normal(size=(states, actions))
        today = rng.dirichlet(np.ones(actions), states)
        log = panel(
            rng, rows, lambda _, s, a, __, means=means, rng=rng: rng.normal(means[s, a], 3).round(2), today, 20_000, 50
        )
        log = log.drop(columns="next_state").assign(time=pd.to_datetime(log["time"], unit="D", origin="2024-01-01"))
        with tempfile.TemporaryDirectory() as folder:
            log.sample(frac=1, random_state=0).to_csv(path := Path(folder, "log.csv"), index=False)
            command = [sys.executable, "-m", "cpsrl_ppl", "fit", path, criterion, "--out", out := Path(folder, "out")]
            took = seconds(lambda command=command: subprocess.run(command, check=True, stdout=subprocess.DEVNULL))
            size = sum(file.stat().st_size for file in out.iterdir()) / 1e6
        peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 2**20
        row(f"{states}, {actions}", criterion.replace("--seed=0", "average reward"), took, peak, size)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["scenarios", "chicken", "large"])
    parser.add_argument("--logs", type=int, default=200)
    options = parser.parse_args()
    for part in options.parts:
        {"scenarios": scenarios, "chicken": chicken, "large": large}[part](options.logs)
