"""`cp.train` with its defaults, judged by the exact value of its policy in the table that it never saw."""

import argparse
import time

import gymnasium
import numpy as np

import cpsrl_ppl as cp


def value(name, horizon, policy=None):
    """By backward induction on Gymnasium's own table: of the policy, or else of the best one."""
    env = gymnasium.make(name).unwrapped
    states, values = np.arange(len(env.P)), np.zeros(len(env.P))
    for stage in reversed(range(horizon)):
        q = np.array(
            [
                [sum(p * (r + (not end) * values[t]) for p, t, r, end in outcomes) for outcomes in env.P[s].values()]
                for s in states
            ]
        )
        values = q.max(-1) if policy is None else q[states, policy[stage, states]]
    return env.initial_state_distrib @ values


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("envs", nargs="*", default=["FrozenLake-v1", "FrozenLake8x8-v1", "Taxi-v4"])
    parser.add_argument("--episodes", type=int, default=100)
    parser.add_argument("--seeds", type=int, default=1)
    options = parser.parse_args()
    for name in options.envs:
        for seed in range(options.seeds):
            wall, cpu = time.perf_counter(), time.process_time()
            training = cp.train(name, episodes=options.episodes, seed=seed)
            policy, rewards = training.policy, training.episodes["reward"]
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(
                f"{name}, seed {seed}: {training.experience.visits.sum():,} steps, {wall:.0f} s ({cpu:.0f} s of CPU); "
                f"policy {value(name, len(policy), policy):.4f}, optimal {value(name, len(policy)):.4f}; "
                f"last tenth of training {rewards[len(rewards) * 9 // 10 :].mean():.3f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
