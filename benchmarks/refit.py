"""The cost of a refit inside the loop, beside NumPyro's MCMC started afresh on the same experience."""

import functools

import jax
import numpy as np
import numpyro
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from timing import cold_and_warm, gallery, row, seconds, table

import cpsrl_ppl as cp
from cpsrl_ppl.beliefs.fixed import FixedTransitions
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.sampling import sampler_for

AGENTS, EPISODES, HORIZON = 32, 100, 20


def sampler(prior, draws, **options):
    def model(experience):
        numpyro.factor("data", FixedTransitions(prior().rows).log_evidence(experience))

    return MCMC(NUTS(model), num_warmup=500, num_samples=draws, progress_bar=False, **options)


@with_float64
def compare(name):
    prior, stops = gallery(name)["prior"], range(HORIZON, EPISODES * HORIZON + 1, HORIZON)
    run = cp.simulate(prior, cp.Episodic(HORIZON), agents=AGENTS, episodes=EPISODES, checkpoints=stops)
    model, history = run.study.prior.model, [each.statistics for each in next(iter(run.outcomes.values())).snapshots]
    history, sizes = jax.tree.map(np.asarray, history), []

    def follow():
        rng = np.random.default_rng(0)
        state, sizes[:] = sampler_for(model).init(model, history[0], rng), []
        for experience in history:
            state, _, health = sampler_for(model).update(model, state, experience, AGENTS, rng)
            sizes.append(health.ess)

    ours, sites = cold_and_warm(follow, 1)[1] / EPISODES, set(model.latents.layout.labels)

    @functools.partial(jax.jit, static_argnums=1)
    def afresh(experience, draws):
        mcmc = sampler(prior, draws)
        mcmc.run(jax.random.key(0), experience)
        return {site: value for site, value in mcmc.get_samples().items() if site in sites}

    # The rival takes only as many draws as its worst coordinate needs to reach our effective sample size.
    some, pilot = history[EPISODES // 10 :: EPISODES // 5], afresh(history[EPISODES // 2], 2000)
    draws = int(np.mean(sizes) * 2000 / min(effective_sample_size(np.array(x)[None]).min() for x in pilot.values()))
    compiled = cold_and_warm(lambda: jax.block_until_ready([afresh(each, draws) for each in some]))[1] / len(some)
    mcmc = sampler(prior, draws, jit_model_args=True)
    mcmc.run(jax.random.key(0), some[0])
    again = seconds(lambda: (mcmc.run(jax.random.key(1), some[2]), jax.block_until_ready(mcmc.get_samples())))
    row(name, model.dimension, np.mean(sizes), 1e3 * ours, 1e3 * compiled, compiled / ours, 1e3 * again, again / ours)


def main():
    settings = {"agents": 64, "episodes": 100}
    table("prior, 64 agents, 100 episodes, H = 20", "first call, s", "again, s", "cp.fit and 2,000 draws, s")
    for name in ("promotions", "queue", "hierarchical", "terrain"):
        prior = gallery(name)["prior"]
        simulate = functools.partial(cp.simulate, prior, cp.Episodic(HORIZON), **settings)
        times = cold_and_warm(simulate, 1)
        experience = simulate().experience()
        row(name, *times, cold_and_warm(lambda p=prior, e=experience: cp.fit(p, e).sample(2000), 1)[1])

    table("prior", "parameters", "ESS", "ms per refit", "MCMC in one jit", "ratio", "MCMC.run", "ratio")
    for name in ("promotions", "terrain"):
        compare(name)


if __name__ == "__main__":
    main()
