"""`cp.simulate` beside vectorised NumPy and statisticalRL, on MDPs from the prior."""

import contextlib
import functools
import importlib.util
import io

import baseline
import numpy as np
from timing import cold_and_warm, row, seconds, table

import cpsrl_ppl as cp

rng = np.random.default_rng(0)

# states, actions, horizon, agents, episodes, concentration
EPISODIC = [
    (5, 5, 10, 128, 30, 1.0),
    (20, 5, 20, 128, 30, 1.0),
    (20, 5, 20, 1, 200, 1.0),
    (100, 10, 20, 32, 10, 1.0),
    (20, 5, 20, 128, 30, 1 / 20),
    (100, 10, 20, 32, 10, 1 / 100),
    (3, 2, 7, 10_000, 5, 1.0),
    (37, 3, 51, 13, 20, 0.7),
    (257, 2, 5, 3, 10, 1.0),
]


def episodic(replications=8):
    table("S, A, H", "agents", "concentration", "first call, s", "µs per agent-episode", "NumPy", "ratio")
    for S, A, H, n, episodes, alpha in EPISODIC:
        prior, settings = cp.priors.dirichlet(S, A, alpha), {"agents": n, "replications": replications}
        cold, warm = cold_and_warm(functools.partial(cp.simulate, prior, cp.Episodic(H), episodes=episodes, **settings))
        rival = functools.partial(baseline.episodic, rng, baseline.random_mdp(rng, S, A, alpha), n, H, episodes, alpha)
        ours, theirs = 1e6 * warm / (n * episodes * replications), 1e6 * seconds(rival, 3) / (n * episodes)
        row(f"{S}, {A}, {H}", n, alpha, cold, ours, theirs, theirs / ours)


def statistical_rl(mdp, steps):
    """Its PSRL for one agent. Only the learner's calls count, so the transitions are drawn beforehand."""
    from statisticalrl_learners.MDPs_discrete.PSRL import PSRL

    rows, rewards = mdp.transitions, mdp.rewards.tolist()
    outcomes = [[rng.choice(len(p), steps, p=p).tolist() for p in by_action] for by_action in rows]

    def play():
        learner, state = PSRL(*rows.shape[:2], 0.05), 0
        learner.reset(state)
        for t in range(steps):
            action = learner.play(state)
            learner.update(state, action, rewards[state][action], state := outcomes[state][action][t])

    with contextlib.redirect_stdout(io.StringIO()):
        return seconds(play, 2) / steps


def continuing(replications=32):
    table("S, A", "agents", "steps", "first call, s", "µs per agent-step", "NumPy", "ratio", "statisticalRL", "ratio")
    for S, A, n, steps in [(10, 5, 16, 2000), (10, 5, 1, 20_000), (10, 5, 64, 20_000), (61, 3, 5, 3000)]:
        env = cp.envs.random_mdp(S, A)
        prior = cp.priors.dirichlet(S, A, rewards=env.rewards)
        settings = {"agents": n, "steps": steps, "env": env, "replications": replications}
        cold, warm = cold_and_warm(functools.partial(cp.simulate, prior, cp.Continuing(), **settings))
        rival = functools.partial(baseline.continuing, rng, (env.transitions, env.rewards, env.initial), n, steps)
        ours, theirs = 1e6 * warm / (n * steps * replications), 1e6 * seconds(rival, 3) / (n * steps)
        peer = 1e6 * statistical_rl(env, steps) if importlib.util.find_spec("statisticalrl_learners") else np.nan
        row(f"{S}, {A}", n, steps, cold, ours, theirs, theirs / ours, peer, peer / ours)


def strategies(replications=8, agents=64, episodes=30):
    table("strategy at S, A, H = 20, 5, 20", "first call, s", "µs per agent-episode")
    for name in ("thompson", "shared", "seed", "optimistic", "ucrl"):
        settings = {"agents": agents, "episodes": episodes, "replications": replications, "strategy": name}
        cold, warm = cold_and_warm(
            functools.partial(cp.simulate, cp.priors.dirichlet(20, 5), cp.Episodic(20), **settings), 1
        )
        row(name, cold, 1e6 * warm / (agents * episodes * replications))


if __name__ == "__main__":
    episodic()
    continuing()
    strategies()
