"""The cost of many groups: a live team under the ready prior, and 400 people who each have an effect of their own."""

import functools
import sys
import time

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from timing import peak_megabytes, row, seconds, table

import cpsrl_ppl as cp

S, A, HORIZON, EPISODES = 10, 3, 10, 6


def live(groups):
    """The time of each episode's first action, which is a refit and a plan for each group."""
    rng, everyone = np.random.default_rng(0), np.arange(groups)
    rows = rng.standard_gamma(30 * rng.dirichlet(np.ones(S), (S, A)), (groups, S, A, S)).cumsum(-1)
    means = rng.normal(rng.normal(size=(S, A)), 0.3, (groups, S, A))
    team, times = cp.Coordinator(cp.priors.pooled(S, A, groups), cp.Episodic(HORIZON), groups), []
    for _ in range(EPISODES):
        states = rng.integers(S, size=groups)
        for stage in range(HORIZON):
            start, actions = time.perf_counter(), team.act(states)
            times += [time.perf_counter() - start] * (stage == 0)
            own = everyone, states, actions
            after = (rows[own] < rng.random((groups, 1)) * rows[own][:, -1:]).sum(-1)
            team.observe(states, actions, rng.normal(means[own]), after)
            states = after
    return times


def people(covariates):
    """Each person stays engaged with probability Φ(their own effect + covariates · β[state, action])."""
    own = numpyro.sample("own", dist.Normal(0.0, 0.5).expand([len(covariates), 1, 1]))
    beta = numpyro.sample("beta", dist.Normal(0.0, 0.3).expand([covariates.shape[1], 2, 2]))
    engaged = ndtr(own + jnp.tensordot(covariates, beta, 1))
    return cp.MDP(jnp.stack([1 - engaged, engaged], -1), np.array([[0.0, -0.1], [1.0, 0.9]]))


def main(parts):
    if "people" in parts:
        prior = functools.partial(people, np.random.default_rng(0).normal(size=(400, 8)))
        table("400 people, 50 steps", "refits", "first call, s")
        runs = []
        spent = seconds(lambda: runs.append(cp.simulate(prior, cp.Continuing(), agents=400, steps=50)))
        row("", runs[0].health.sizes["refit"], spent)
    if "live" in parts:
        table("groups", *(f"episode {k + 1}, s" for k in range(EPISODES)), "peak MB")
        for groups in (1000, 10_000):
            row(groups, *live(groups), peak_megabytes())


if __name__ == "__main__":
    main(sys.argv[1:] or ["people", "live"])
