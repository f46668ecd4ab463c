"""The priors and strategies behind the files in `fixtures/`. They use only names from the manual of format 1."""

from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

S, A, H = 5, 2, 4
NEXT = np.array([[1, 2], [0, 3], [2, 4], [0, 1], [3, 4]])
PAY = np.random.default_rng(0).integers(-8, 8, (S, A)) / 8
MASK = (np.eye(S)[NEXT] + np.eye(S)[0]) > 0
WINS = 1.0 * (PAY > 0)


def counted():
    """Format 1 had no exact form for these rewards, nor for dense rows beside a support, and gave both to NUTS."""
    rows = numpyro.sample("rows", dist.Dirichlet(1.0 * MASK))
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0).expand([S, A]))
    return cp.MDP(rows, dist.Poisson(rate), support=MASK)


def truncated():
    level = numpyro.sample("level", dist.Normal(0.0, 1.0))
    return cp.MDP(np.eye(S)[NEXT], dist.TruncatedNormal(level * PAY, 1.0, low=-1.0))


def mixed():
    """Format 1 gave a mixture to NUTS whole, with no site for its component."""
    parts = dist.MixtureSameFamily(dist.Categorical(np.array([0.5, 0.5])), dist.Normal(np.array([-1.0, 1.0]), 0.3))
    return cp.MDP(np.eye(S)[NEXT], dist.Normal(numpyro.sample("level", parts) * PAY, 1.0))


def told():
    """The rewards are random, and the agents are told them."""
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    return cp.MDP(rows, numpyro.sample("pay", dist.Normal(0.0, 1.0).expand([S, A])))


@dataclass(frozen=True)
class Restless(cp.Strategy):
    """Counts its plans, and favours the actions in turn."""

    name = "restless"

    def remember(self, view, key):
        return {"plans": jnp.zeros((), int) if view.memory is None else view.memory["plans"] + 1}

    def world(self, view, key):
        world = view.sample(key)
        return replace(world, rewards=world.rewards + 9.0 * (jnp.arange(A) == view.memory["plans"] % A))


CELLS = [tuple(cell) for cell in np.argwhere(np.ones((1, S)))]
TEAMS = {
    "seed": (cp.priors.dirichlet(S, A, rewards="normal-gamma", state_names=CELLS), cp.Continuing("tsde"), "seed"),
    "bernoulli": (cp.priors.dirichlet(S, A, rewards="bernoulli"), cp.Episodic(H), "seed"),
    "shared": (cp.priors.dirichlet(S, A), cp.Episodic(H), "shared"),
    "counted": (counted, cp.Episodic(H), "thompson"),
    "truncated": (truncated, cp.Episodic(H), "thompson"),
    "mixed": (mixed, cp.Episodic(H), "thompson"),
    "restless": (cp.priors.dirichlet(S, A), cp.Continuing(), Restless()),
}
STUDIES = {"counted": counted, "mixed": mixed, "told": told}
SWEEP = {"protocol": cp.Episodic(H), "agents": 2, "episodes": 2, "replications": 2}


def play(team, steps):
    """Lockstep from state 0 in the deterministic world. Gives the actions."""
    states, taken = np.zeros(team.agents, int), []
    for _ in range(steps):
        taken.append(actions := team.act(states))
        team.observe(states, actions, WINS[states, actions], NEXT[states, actions])
        states = NEXT[states, actions]
    return np.array(taken)


def write(folder):
    """Each file, and in `expected.npz` what the release that wrote it went on to do."""
    expected = {}
    for name, (prior, protocol, strategy) in TEAMS.items():
        team = cp.Coordinator(prior, protocol, agents=3, strategy=strategy)
        play(team, 2 * H + 1)
        team.save(folder / f"team-{name}.npz")
        expected[f"{name} counts"], expected[f"{name} actions"] = team.experience.counts, play(team, 3 * H)
    for name, prior in STUDIES.items():
        run = cp.simulate(prior, **SWEEP, resume=folder / f"study-{name}")
        expected[f"{name} regret"] = run.regret.values
        expected[f"{name} error"] = cp.diagnostics.contraction(run)["error"].values
    run.save(folder / "run-told.nc")
    expected["told rewards"] = run.posterior(replication=1).sample(1).mean_rewards[0]
    np.savez(folder / "expected.npz", **expected)
