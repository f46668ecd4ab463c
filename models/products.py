"""Promotions on many similar products, with an MDP for each.

A customer moves between three levels of loyalty in the same way whatever the product, so those rows are pooled
exactly. What a discount earns differs: it follows the product's price, and then strays by an amount that is learnt.
Each product's own means are integrated out, and NUTS samples only the 13 numbers that all products share.

    cpsrl run models/products.py --agents 24 96 --protocol episodic --horizon 5
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

PRICES = np.geomspace(2, 50, 24)
LEVELS = ["new", "returning", "loyal"]
OFFERS = ["none", "10% off", "25% off"]
DEARNESS = (np.log(PRICES) - np.log(PRICES).mean()) / np.log(PRICES).std()


def prior():
    G, S, A = len(PRICES), len(LEVELS), len(OFFERS)
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    typical = numpyro.sample("typical", dist.Normal(0.0, 1.0).expand([S, A]))
    price_effect = numpyro.sample("price_effect", dist.Normal(0.0, 0.5).expand([A]))
    spread = numpyro.sample("spread", dist.LogNormal(-1.2, 0.6))
    expected = typical + DEARNESS[:, None, None] * price_effect
    profit = numpyro.sample("profit", dist.Normal(expected, spread))
    return cp.MDP(
        transitions=jnp.broadcast_to(rows, (G, S, A, S)),
        rewards=dist.Normal(profit, 1.0),
        state_names=LEVELS,
        action_names=OFFERS,
        group_names=[f"product {g + 1}" for g in range(G)],
    )
