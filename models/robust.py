"""Like last year, or anything.

Last year's records give good estimates of how customers move between four tiers, and of what each offer earns.
Either may no longer hold. So each has a mixture prior: a narrow part around the estimate, and a vague part that takes
over when the data disagree. Both parts are conjugate, so inference is exact.

    cpsrl run models/robust.py
"""

import numpy as np
import numpyro
import numpyro.distributions as dist

import cpsrl_ppl as cp

TIERS, OFFERS = 4, 3
STILL_HOLDS = np.array([0.8, 0.2])

LAST_YEAR = np.random.default_rng(0)
ROWS = LAST_YEAR.dirichlet(np.full(TIERS, 2.0), (TIERS, OFFERS))
EARNINGS = np.arange(TIERS)[:, None] / TIERS + LAST_YEAR.normal(0, 0.3, (TIERS, OFFERS))


def prior():
    # `to_event` makes one choice of part cover the whole table. Without it, each pair would choose for itself.
    parts = dist.Dirichlet(np.stack([200 * ROWS, np.ones_like(ROWS)])).to_event(2)
    rows = numpyro.sample("rows", dist.MixtureSameFamily(dist.Categorical(STILL_HOLDS), parts))

    parts = dist.Normal(EARNINGS, np.array([0.05, 1.0])[:, None, None]).to_event(2)
    earnings = numpyro.sample("earnings", dist.MixtureSameFamily(dist.Categorical(STILL_HOLDS), parts))
    return cp.MDP(rows, dist.Normal(earnings, 1.0))
