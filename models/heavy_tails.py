"""Heavy-tailed rewards: Student-t noise, so that one freak payment does not decide the policy.

The rows stay exact. The rewards have no sufficient statistics, so they are kept, and a refit reads them all.

    cpsrl run models/heavy_tails.py --agents 1 4 16 --episodes 20 --steps 400
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

S, A = 4, 2


def prior():
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    mean = numpyro.sample("mean_reward", dist.Normal(0.0, 1.0).expand([S, A]))
    noise = numpyro.sample("noise", dist.LogNormal(0.0, 0.4))
    return cp.MDP(transitions=rows, rewards=dist.StudentT(2.5, mean, noise))
