"""The planner's values on ICU-Sepsis, and how often `cp.recommend`'s 90% interval covers the truth.

    python benchmarks/sepsis.py [--logs 20] [--episodes 10000] [--min-visits 1]

ICU-Sepsis is by Kartik Choudhary, Dhawal Gupta and Philip S. Thomas (MIT licence), who built it from MIMIC-III
patient records. Each log is simulated from it under the clinicians' policy.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import pandas as pd

import cpsrl_ppl as cp
from cpsrl_ppl.runtime.extras import require

HORIZON = 500
DEATH, SURVIVAL, AFTER = 713, 714, 715


def load() -> tuple[cp.MDP, np.ndarray]:
    """The MDP, and the clinicians' probability of each action."""
    data = np.load(Path(require("icu_sepsis", extra="sepsis").__file__).parent / "envs/assets/dynamics.npz")
    rows, terminal = data["tx_mat"], np.isin(np.arange(716), (DEATH, SURVIVAL, AFTER))
    mdp = cp.MDP(rows, (rows * data["r_mat"]).sum(-1), data["d_0"], terminal=terminal)
    return mdp, data["expert_policy"]


def simulate_log(mdp: cp.MDP, policy: np.ndarray, episodes: int, seed: int) -> pd.DataFrame:
    rng, steps = np.random.default_rng(seed), []

    def draw(chances: np.ndarray) -> np.ndarray:
        total = chances.cumsum(-1)
        return (total < rng.random((len(total), 1)) * total[:, -1:]).sum(-1)

    episode, state = np.arange(episodes), rng.choice(len(policy), episodes, p=mdp.initial)
    while len(state):
        action = draw(policy[state])
        after = draw(mdp.rows[state, action])
        ended = mdp.terminal[after]
        columns = {"state": state, "action": action, "reward": (after == SURVIVAL) * 1.0, "next_state": after}
        steps.append(pd.DataFrame({"episode": episode, **columns, "terminated": ended}))
        episode, state = episode[~ended], after[~ended]
    return pd.concat(steps).sort_values("episode", kind="stable", ignore_index=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--logs", type=int, default=20)
    parser.add_argument("--episodes", type=int, default=10_000)
    parser.add_argument("--min-visits", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    mdp, clinicians = load()
    print(f"optimal: {cp.plan(mdp, horizon=HORIZON).value:.8f}")
    print(f"clinicians: {cp.plan(mdp, horizon=HORIZON, policy=clinicians).value:.8f}")
    results = []
    for seed in range(options.first_seed, options.first_seed + options.logs):
        log, start = simulate_log(mdp, clinicians, options.episodes, seed), time.process_time()
        advice = cp.recommend(log, horizon=HORIZON, min_visits=options.min_visits)
        seconds, (low, high) = time.process_time() - start, advice.interval
        policy = np.tile(clinicians, (HORIZON, 1, 1))
        for state, step, action in (
            advice.schedule.join(advice.table["advice"]).query("advice == 'change'").iloc[:, :2].itertuples()
        ):
            policy[step - 1 :, state] = np.arange(clinicians.shape[1]) == action
        truth = cp.plan(mdp, horizon=HORIZON, policy=policy).value
        results.append((advice.value, high - low, truth, seconds, low <= truth <= high))
        print(f"log {seed}: stated {advice.value:.4f} ({low:.4f} to {high:.4f}), true {truth:.4f}", flush=True)
    table = pd.DataFrame(results, columns=["stated", "width", "true", "CPU seconds", "covered"])
    print(table.mean().to_string(float_format="{:.4f}".format))
    print(f"covered {table['covered'].sum()} of {len(table)}")


if __name__ == "__main__":
    main()
