"""From the same outcomes, the live runner and the compiled one take the same actions and replan at the same times."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from released import Restless
from test_coordinator import PAY, A, H, S

import cpsrl_ppl as cp
from cpsrl_ppl.team.schedules import SCHEDULES
from cpsrl_ppl.team.strategies import Auto, Scouts

AGENTS, STEPS = 11, 6 * H
NEXT = np.array([[1, 2], [4, 3], [3, 4], [4, 4], [4, 4]])  # every path ends, after two steps or three
KNOWN = {"terminal": np.arange(S) == S - 1, "initial": np.eye(S)[0]}
ENV, PRIOR = cp.MDP(np.eye(S)[NEXT], PAY, **KNOWN), cp.priors.dirichlet(S, A, **KNOWN)
PROTOCOLS = [cp.Episodic(H), *map(cp.Continuing, SCHEDULES)]


def shared_level():
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    return cp.MDP(rows, dist.Normal(numpyro.sample("level", dist.Normal(0.0, 1.0)) * PAY, 1.0), **KNOWN)


def own_means():
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    mean = numpyro.sample("mean", dist.Normal(0.0, 1.0).expand([3, S, A]))
    return cp.MDP(jnp.broadcast_to(rows, (3, S, A, S)), dist.Normal(mean, 1.0), **KNOWN)


STRATEGIES = ["thompson", "shared", "seed", "optimistic", "ucrl"]
CASES = [(PRIOR, protocol, strategy) for protocol in PROTOCOLS for strategy in STRATEGIES]
CASES += [(PRIOR, cp.Continuing(), Restless()), (shared_level, PROTOCOLS[0], "thompson")]
CASES += [(cp.priors.pooled(S, A, 3, **KNOWN), PROTOCOLS[0], "thompson"), (own_means, PROTOCOLS[2], "thompson")]
# A live team must be told the length of the run, which a simulated one knows.
CASES += [(PRIOR, PROTOCOLS[0], Scouts(steps=STEPS)), (PRIOR, PROTOCOLS[1], Auto(1, STEPS))]
CASES += [(own_means, PROTOCOLS[0], Auto(1, STEPS)), (own_means, PROTOCOLS[2], Auto(1, STEPS))]
CASES += [(shared_level, PROTOCOLS[0], Auto(1, STEPS))]
# Each case compiles both runners. The quick ones cover every protocol and strategy once.
QUICK = {0, 2, 4, 6, 8, 12, 16, 19}


@pytest.mark.parametrize(
    ("prior", "protocol", "strategy"),
    [pytest.param(*case, marks=() if i in QUICK else pytest.mark.slow) for i, case in enumerate(CASES)],
)
def test_both_runners_have_the_same_experience_after_every_step(prior, protocol, strategy):
    """In a deterministic world, that needs the same draws, plans and schedule."""
    options, stops = {"agents": AGENTS, "seed": 3, "strategy": strategy}, range(1, STEPS + 1)
    team, states, rested = cp.Coordinator(prior, protocol, **options), np.zeros(AGENTS, int), 0
    env = cp.MDP([ENV.transitions] * 3, PAY, **KNOWN) if team.groups else ENV
    run = cp.simulate(prior, protocol, steps=STEPS, env=env, checkpoints=stops, **options)
    for step in stops:
        actions, resting = team.act(states), ENV.terminal[states]
        after = np.where(resting, 0 if protocol.is_continuing else states, NEXT[states, actions])
        team.observe(states, actions, PAY[states, actions] * ~resting, after)
        states, rested = after * (protocol.is_continuing or step % H != 0), rested + resting.sum()
        np.testing.assert_array_equal(team.experience.counts, run.experience(step=step).counts)
    np.testing.assert_allclose(team.experience.rewards.mean, run.experience().rewards.mean, atol=1e-12)
    assert team.epochs == run.epochs.item()
    assert rested, "no agent met the terminal state"
