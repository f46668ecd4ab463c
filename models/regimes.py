"""A machine that wears out in one of three ways.

Each agent runs one machine of a new fleet, and may run it gently, run it hard or overhaul it. The maker's tests
leave three candidates for how wear builds up. The prior says only "it is one of these", so inference is exact.

    cpsrl run models/regimes.py
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

LEVELS = 6
WEIGHTS = np.array([0.6, 0.3, 0.1])  # sturdy, hurt by hard running, frail
WEAR = np.array([[0.05, 0.15], [0.05, 0.7], [0.4, 0.5]])  # [regime, gentle or hard]: the chance of a level more
OUTPUT = np.outer(np.linspace(1, 0, LEVELS), [1.0, 1.5, 0.0]) - [0, 0, 1.0]  # an overhaul costs 1

SAME = np.eye(LEVELS)
WORSE = SAME[np.minimum(np.arange(LEVELS) + 1, LEVELS - 1)]
NEW = SAME[[0] * LEVELS]


def prior():
    regime = numpyro.sample("regime", dist.Categorical(WEIGHTS))
    gentle, hard = jnp.asarray(WEAR)[regime]
    return cp.MDP(
        transitions=jnp.stack([SAME + gentle * (WORSE - SAME), SAME + hard * (WORSE - SAME), NEW], axis=1),
        rewards=OUTPUT,
        state_names=[f"wear {level}" for level in range(LEVELS)],
        action_names=["gentle", "hard", "overhaul"],
    )
