"""A hierarchical Dirichlet: all rows scatter around one popularity of the next states.

What is seen in one row then informs the rest. The rows are integrated out, NUTS samples only `popularity` and
`agreement`, and each agent's rows are drawn exactly given those.

    cpsrl run models/hierarchical.py
"""

import jax
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

S, A = 6, 3


def prior():
    popularity = numpyro.sample("popularity", dist.Normal(0.0, 1.0).expand([S]))
    agreement = numpyro.sample("agreement", dist.LogNormal(1.5, 0.75))

    with numpyro.plate("states", S, dim=-2), numpyro.plate("actions", A, dim=-1):
        rows = numpyro.sample("rows", dist.Dirichlet(agreement * jax.nn.softmax(popularity)))
        mean = numpyro.sample("mean_reward", dist.Normal(0.0, 1.0))
    return cp.MDP(transitions=rows, rewards=dist.Normal(mean, 1.0))
