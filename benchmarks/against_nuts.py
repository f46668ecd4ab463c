"""`cp.fit` against NumPyro's MCMC, in effective samples a second: python benchmarks/against_nuts.py [PRIOR ...]

Each side makes 2,000 draws of the MDP in a fresh process with no compilation cache, and is timed after its imports.
The rival runs one chain on each of two cores, in float64, with 500 warm-up steps and the likelihood on counts.
The effective sample size is the least over the MDP's entries and the scalar sites, for location and for spread.
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import scipy.stats
from hard_priors import HARD
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from timing import gallery, row, table

import cpsrl_ppl as cp
from cpsrl_ppl.inference.draws import site_values

GALLERY = ("promotions", "queue", "hierarchical", "terrain", "heavy_tails", "products")
DRAWS, WARM_UP, GALLERY_STEPS = 2000, 500, 2000
MOST_ERRORS = 5.5  # between the two sides' means, of any quantity


def problem(name):
    return HARD.get(name) or (gallery(name)["prior"], GALLERY_STEPS)


def simulated(name):
    """Steps from random pairs of an MDP that is drawn from the prior, after the shape of its rows."""
    (prior, steps), rng = problem(name), np.random.default_rng(0)
    truth = numpyro.handlers.seed(prior, 0)()
    rows, shape = np.asarray(truth.rows), truth.rows.shape[:-1]
    pairs = np.unravel_index(rng.integers(np.prod(shape), size=steps), shape)
    slots = (np.log(rows[pairs].clip(1e-300)) + rng.gumbel(size=(steps, rows.shape[-1]))).argmax(-1)
    rewards = np.zeros(steps)
    if isinstance(truth.rewards, dist.Distribution):
        rewards = np.asarray(truth.rewards.sample(jax.random.key(0), (steps,)), float)[np.arange(steps), *pairs]
    return rows.shape, pairs, slots, rewards, truth.support.successors[*pairs[-2:], slots]


def ours(name, shape, pairs, slots, rewards, successors):
    prior, groups = problem(name)[0], pairs[0] if len(pairs) == 3 else None
    seen = cp.Experience.from_transitions(*pairs[-2:], rewards, successors, shape=shape[:-1], groups=groups)
    fit = cp.fit  # which imports its modules
    start = time.perf_counter(), time.process_time()
    posterior = fit(prior, seen)
    draws = posterior.draw(DRAWS, 0)  # what `sample` does, with the sites behind the MDPs
    times = time.perf_counter() - start[0], time.process_time() - start[1]
    rows = posterior.prior.traced.spec.support.adopt(draws.mdps.support, draws.mdps.rows)
    columns = quantities(rows, draws.mdps.mean_rewards, site_values(posterior.prior, draws))
    # Many short chains: the spread of their means gives the effective sample size.
    chains = len(posterior.particles.positions)
    ranks = scores(columns)[: DRAWS // chains * chains].reshape(DRAWS // chains, chains, -1)
    with np.errstate(all="ignore"):
        sizes = DRAWS / len(ranks) * ranks.var((0, 1)) / ranks.mean(0).var(0, ddof=1)
    return times, columns, sizes, posterior.prior.model.dimension


def plain(name, shape, pairs, slots, rewards, successors):
    numpyro.set_host_device_count(2)
    numpyro.enable_x64()
    prior, counts, totals = problem(name)[0], np.zeros(shape), np.zeros((2, *shape[:-1]))
    np.add.at(counts, (*pairs, slots), 1)
    for power, total in enumerate(totals, 1):
        np.add.at(total, pairs, rewards**power)

    def model():
        mdp = prior()
        numpyro.deterministic("mdp", (mdp.rows, mdp.mean_rewards))
        numpyro.factor("moves", (counts * jnp.log(jnp.where(counts > 0, mdp.rows, 1))).sum())
        if isinstance(paid := mdp.reward_model, dist.Normal):
            squares = totals[1] - 2 * paid.loc * totals[0] + counts.sum(-1) * paid.loc**2
            numpyro.factor("rewards", -(squares / paid.scale**2 / 2 + counts.sum(-1) * jnp.log(paid.scale)).sum())
        elif isinstance(paid, dist.StudentT):
            numpyro.sample("rewards", dist.StudentT(2.5, paid.loc[pairs], paid.scale.ravel()[0]), obs=rewards)

    start = time.perf_counter(), time.process_time()
    mcmc = MCMC(NUTS(model), num_warmup=WARM_UP, num_samples=DRAWS // 2, num_chains=2, progress_bar=False)
    mcmc.run(jax.random.key(0))
    sites = jax.tree.map(np.asarray, mcmc.get_samples())
    times = time.perf_counter() - start[0], time.process_time() - start[1]
    columns = quantities(*sites.pop("mdp"), sites)
    with np.errstate(all="ignore"):
        sizes = effective_sample_size(scores(columns).reshape(2, DRAWS // 2, -1))
    return times, columns, sizes, int(mcmc.get_extra_fields()["diverging"].sum())


def quantities(rows, means, sites):
    scalars = [sites[name] for name in sorted(sites) if sites[name].ndim == 1]
    return np.column_stack([np.reshape(each, (DRAWS, -1)) for each in (rows, means, *scalars)])


def scores(columns):
    """Each column's ranks, for its location, and then their distances from the middle, for its spread."""
    ranks = scipy.stats.rankdata(columns, axis=0)
    return np.hstack([ranks, abs(ranks - len(ranks) / 2)])


def afresh(side, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(side, *arguments).result()


def compare(name):
    """Print a row. Gives the ratio of the speeds, and whether the posteriors agree."""
    data = simulated(name)
    times, columns, sizes, (dimension, divergences) = zip(*(afresh(s, name, *data) for s in (ours, plain)), strict=True)
    varying = np.tile(np.ptp(columns[1], axis=0) > 1e-9, 2)
    sizes, pooled = np.array(sizes)[:, varying], scores(np.vstack(columns))[:, varying]
    errors = pooled.std(0) * np.sqrt((1 / np.minimum(sizes, DRAWS)).sum(0))
    gap = (abs(pooled[:DRAWS].mean(0) - pooled[DRAWS:].mean(0)) / errors).max()
    (seconds, cpu), least = np.transpose(times), sizes.min(1)
    ratio, cpu_ratio = (least[0] / least[1] * each[1] / each[0] for each in (seconds, cpu))
    row(name, dimension, seconds[0], least[0], seconds[1], least[1], divergences, ratio, cpu_ratio, gap)
    return ratio, gap < MOST_ERRORS or divergences > 0  # a rival that diverges is itself biased


def live_refits():
    """CPU seconds of the refit that takes the kept rewards from 2,000 to 20,000, and of one for ten more."""
    team, rng, times = cp.Coordinator(problem("heavy_tails")[0], cp.Episodic(10), 4), np.random.default_rng(0), []
    for count in (2000, 18_000, 10):
        (states, after), actions = rng.integers(4, size=(2, count)), rng.integers(2, size=count)
        team.observe(states, actions, actions + rng.standard_t(2.5, count), after)
        team.reset([0])
        start = time.process_time()
        team.act(0, agents=0)
        times.append(time.process_time() - start)
    return times[1:]


def main(names):
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    rival = "plain NUTS, s", "ESS", "divergences"
    table("prior", "parameters", "cp.fit, s", "ESS", *rival, "ratio", "in CPU time", "largest gap, standard errors")
    ratios, agreed = zip(*map(compare, names), strict=True)
    print(f"\ngeometric mean of the ratios: {scipy.stats.gmean(ratios):.2f}")
    if "heavy_tails" in names:
        print("live refit to 20,000 Student-t rewards: {:.2f} s, and for ten more: {:.2f} s".format(*live_refits()))
    sys.exit(0 if all(agreed) else "the posteriors differ")


if __name__ == "__main__":
    main(sys.argv[1:] or [*GALLERY, *HARD])
