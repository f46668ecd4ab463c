"""What pooling gains and loses: 24 groups of one agent, with the same rows and mean rewards that differ by a spread.

python benchmarks/pooling.py [TRUE_MDPS]
"""

import functools
import sys

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy
from timing import row, table

import cpsrl_ppl as cp

G, S, A = 24, 4, 3


def with_shared_rows(mean):
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    return cp.MDP(jnp.broadcast_to(rows, (G, S, A, S)), dist.Normal(mean, 1.0).expand([G, S, A]))


def told(spread):
    centre = numpyro.sample("centre", dist.Normal(0.0, 1.0).expand([S, A]))
    return with_shared_rows(numpyro.sample("mean", dist.Normal(centre, spread).expand([G, S, A])))


def unaware(spread, shape):
    """Each mean has the same prior as under `told`, but they are all equal, or else independent."""
    return with_shared_rows(numpyro.sample("mean", dist.Normal(0.0, np.hypot(1, spread)).expand(shape)))


def main(count):
    table("spread", "told the spread", "`pooled`", "equal means", "independent means", "`pooled` ÷ told")
    for spread in (0.1, 0.5, 2.0):
        priors = [functools.partial(told, spread), cp.priors.pooled(S, A, G)]
        priors += [functools.partial(unaware, spread, shape) for shape in ([S, A], [G, S, A])]
        truths = cp.fit(priors[0], cp.Experience.from_counts(np.zeros((G, S, A, S)))).sample(count)
        play = functools.partial(cp.simulate, protocol=cp.Episodic(5), agents=G, episodes=30, checkpoints=[])
        by_group = np.array([[play(p, env=truths[i], seed=i).group_regret[0] for i in range(count)] for p in priors])
        regrets, worst = by_group.mean(-1), np.sort(by_group)[..., -G // 4 :].mean((1, 2))
        ratio = regrets[1].mean() / regrets[0].mean()
        error = scipy.stats.sem(regrets[1] - ratio * regrets[0]) / regrets[0].mean()
        cells = [f"{x.mean():.1f} ± {scipy.stats.sem(x):.1f} ({w:.0f})" for x, w in zip(regrets, worst, strict=True)]
        row(spread, *cells, f"{ratio:.2f} ± {error:.2f}")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
