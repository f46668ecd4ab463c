"""A controlled queue: pay for faster service, or let jobs wait.

Each step is the next event of a queue in continuous time: an arrival or a departure. Only the ratio of the service
rate to the arrival rate shows in those events, so the transitions are learnt while the two rates themselves are not.

    cpsrl run models/queue.py --protocol continuing
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

ROOM = 9
SERVERS = np.array([1, 2, 3])
JOBS = np.arange(ROOM + 1)
LONGER = np.eye(ROOM + 1)[np.minimum(JOBS + 1, ROOM), None]  # [S, 1, S]; a full queue turns the job away
SHORTER = np.eye(ROOM + 1)[np.maximum(JOBS - 1, 0), None]
COST = 0.1 * JOBS[:, None] + 0.15 * SERVERS


def prior():
    arrival = numpyro.sample("arrival", dist.LogNormal(0.0, 0.5))
    service = numpyro.sample("service", dist.LogNormal(-0.3, 0.5))
    teamwork = numpyro.sample("teamwork", dist.Beta(3.0, 2.0))  # 1 if servers never get in each other's way

    arrives = numpyro.deterministic("arrives", arrival / (arrival + service * SERVERS**teamwork))[:, None]
    return cp.MDP(
        transitions=arrives * LONGER + (1 - arrives) * SHORTER,
        rewards=-COST,
        initial=jnp.eye(ROOM + 1)[0],
        state_names=[f"{jobs} waiting" for jobs in JOBS],
        action_names=[f"{servers} serving" for servers in SERVERS],
    )
