"""Promotions with a logistic price response.

Each agent serves one customer, whose loyalty rises with a purchase and falls without one. A discount costs margin
now and buys loyalty for later. Four numbers set all 40 purchase probabilities, so every sale informs them all.

    cpsrl run models/promotions.py
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

LEVELS = 8
DISCOUNTS = np.array([0.0, 0.1, 0.2, 0.3, 0.4])
MARGINS = 1 - DISCOUNTS / 0.6

LOYALTY = np.arange(LEVELS)
UP = np.eye(LEVELS)[np.minimum(LOYALTY + 1, LEVELS - 1), None]  # [S, 1, S]
DOWN = np.eye(LEVELS)[np.maximum(LOYALTY - 1, 0), None]
SUPPORT = cp.Support.from_mask(np.repeat(UP + DOWN > 0, len(DISCOUNTS), axis=1))
BOUGHT = SUPPORT.compress(np.repeat(UP, len(DISCOUNTS), axis=1))  # [S, A, 2]: which successor is the sale


def prior():
    base = numpyro.sample("base", dist.Normal(-1.5, 1.0))
    sensitivity = numpyro.sample("sensitivity", dist.LogNormal(1.7, 0.5))
    habit = numpyro.sample("habit", dist.Normal(2.0, 1.0))
    saturation = numpyro.sample("saturation", dist.Beta(2.0, 2.0))  # the loyal care less about price

    loyalty = LOYALTY[:, None] / (LEVELS - 1)
    logit = base + habit * loyalty + sensitivity * DISCOUNTS * (1 - saturation * loyalty)
    buy = numpyro.deterministic("buy", jax.nn.sigmoid(logit))[..., None]
    return cp.MDP(
        transitions=jnp.where(BOUGHT, buy, 1 - buy),
        rewards=BOUGHT * MARGINS[:, None],
        support=SUPPORT,
        state_names=[f"loyalty {level}" for level in LOYALTY],
        action_names=[f"{discount:.0%} off" for discount in DISCOUNTS],
    )
