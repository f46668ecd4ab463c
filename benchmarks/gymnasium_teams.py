"""`cp.train` with its defaults, beside Q-learning. Policies are valued exactly, in the table that they never saw.

python benchmarks/gymnasium_teams.py [NAME ...] [--seeds 3] [--strategy auto] [--no-masks]

The name "ICU-Sepsis" needs the `sepsis` extra, and takes minutes.
"""

import argparse
import functools
import time

import gymnasium
import numpy as np
import sepsis
from timing import row, table

import cpsrl_ppl as cp

AGENTS, EPISODES = 8, 100
ENVS = {
    "Taxi": functools.partial(gymnasium.make, "Taxi-v4"),
    "rainy Taxi": functools.partial(gymnasium.make, "Taxi-v4", is_rainy=True),
    "CliffWalking": functools.partial(gymnasium.make, "CliffWalking-v1"),
    "FrozenLake": functools.partial(gymnasium.make, "FrozenLake-v1"),
    "FrozenLake 8x8": functools.partial(gymnasium.make, "FrozenLake8x8-v1"),
    "slippery CliffWalking": functools.partial(gymnasium.make, "CliffWalking-v1", is_slippery=True),
}


class Unmasked(gymnasium.Wrapper):
    """Gives no `info`, and so no mask."""

    def reset(self, **options):
        return self.env.reset(**options)[0], {}

    def step(self, action):
        return *self.env.step(action)[:4], {}


def value(env, horizon, policy=None):
    """By backward induction on Gymnasium's own table: of the policy, or else of the best one."""
    table = env.unwrapped.P
    entries = [(s, a, *outcome) for s in table for a in table[s] for outcome in table[s][a]]
    s, a, chance, after, reward, ends = (np.array(column) for column in zip(*entries, strict=True))
    states, values = np.arange(len(table)), np.zeros(len(table))
    for stage in reversed(range(horizon)):
        q = np.zeros((len(table), len(table[0])))
        np.add.at(q, (s, a), chance * (reward + ~ends * values[after]))
        values = q.max(-1) if policy is None else q[states, policy[stage, states]]
    return env.unwrapped.initial_state_distrib @ values


def q_learning(env, horizon, seed):
    """The mean reward of one agent, from zeros, with a step size of 0.5, ε = 0.05 and a discount of 0.99."""
    rng, q, total = np.random.default_rng(seed), np.zeros((env.observation_space.n, env.action_space.n)), 0
    for episode in range(AGENTS * EPISODES):
        state, _ = env.reset(seed=None if episode else seed)
        for _ in range(horizon):
            best = np.flatnonzero((q[state] == q[state].max()) | (rng.random() < 0.05))
            action = best[rng.integers(len(best))]
            after, reward, terminated, *_ = env.step(action)
            q[state, action] += 0.5 * (reward + 0.99 * (not terminated) * q[after].max() - q[state, action])
            state, total = after, total + reward
            if terminated:
                break
    return total / (AGENTS * EPISODES)


def in_intensive_care(options):
    """The worth of the policy after 70,000 episodes in all."""
    mdp, _ = sepsis.load()
    make, start = (
        functools.partial(gymnasium.make, "Sepsis/ICU-Sepsis-v2", disable_env_checker=True),
        time.process_time(),
    )
    source = (lambda: Unmasked(make())) if options.no_masks else make
    training = cp.train(source, agents=AGENTS, episodes=70_000 // AGENTS, strategy=options.strategy)
    policy, seconds = training.policy[:, :-1], time.process_time() - start
    best, final = (cp.plan(mdp, horizon=sepsis.HORIZON, policy=each).value for each in (None, policy))
    row("ICU-Sepsis", best, training.episodes["reward"].mean(), "", "", final, f"{seconds:.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=list(ENVS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--strategy", default="auto")
    parser.add_argument("--no-masks", action="store_true")
    options = parser.parse_args()
    table("environment", "best", "earned", "Q-learning", "ratio of regrets", "value of `policy`", "first call, CPU-s")
    for name in options.envs:
        if name == "ICU-Sepsis":
            in_intensive_care(options)
            continue
        make, results = ENVS[name], []
        source = (lambda make=make: Unmasked(make())) if options.no_masks else make
        for seed in range(options.seeds):
            start = time.process_time()
            training = cp.train(source, agents=AGENTS, episodes=EPISODES, strategy=options.strategy, seed=seed)
            policy, seconds = training.policy, time.process_time() - start
            rival, final = q_learning(make(), len(policy), seed), value(make(), len(policy), policy)
            results.append((training.episodes["reward"].mean(), rival, final, seconds))
        best, (earned, rival, final, _) = value(make(), len(policy)), np.mean(results, 0)
        ratio = (best - earned) / (best - rival)
        row(name, *(f"{x:.3g}" for x in (best, earned, rival)), f"{ratio:.2f}", f"{final:.3g}", f"{results[0][3]:.0f}")


if __name__ == "__main__":
    main()
