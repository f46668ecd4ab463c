"""Like last year, or anything.

Last year's records give good estimates of how customers move between four tiers, and of what each offer earns.
Either may no longer hold. So each has a mixture prior: a narrow part around the estimate, and a vague part that takes
over when the data disagree. Both parts are conjugate, so inference is exact.

    cpsrl run models/robust.py
"""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

TIERS, OFFERS = 4, 3

LAST_YEAR = np.random.default_rng(0)
ROWS = LAST_YEAR.dirichlet(np.full(TIERS, 2.0), (TIERS, OFFERS))
EARNINGS = np.arange(TIERS)[:, None] / TIERS + LAST_YEAR.normal(0, 0.3, (TIERS, OFFERS))


def prior():
    # Each indicator covers a whole table. With `.expand([TIERS, OFFERS])`, each pair would choose for itself.
    rows_hold = numpyro.sample("rows_hold", dist.Bernoulli(0.8))
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.where(rows_hold, 200 * ROWS, 1.0)))

    earnings_hold = numpyro.sample("earnings_hold", dist.Bernoulli(0.8))
    earnings = numpyro.sample("earnings", dist.Normal(EARNINGS, jnp.where(earnings_hold, 0.05, 1.0)))
    return cp.MDP(rows, dist.Normal(earnings, 1.0))
