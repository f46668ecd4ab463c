"""A result depends on its own prior alone, and not on what the process ran before."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import cpsrl_ppl as cp


def test_a_prior_runs_with_the_array_as_it_is_now():
    logits = np.zeros((7, 3, 7))

    def prior():
        sharpness = numpyro.sample("sharpness", dist.LogNormal(0.0, 0.01))
        return cp.MDP(jax.nn.softmax(sharpness * logits), np.zeros((7, 3)))

    for target in (0, 1):
        logits[:] = 4 * np.eye(7)[target]
        rows = cp.fit(prior, cp.Experience.from_counts(np.zeros((7, 3, 7)))).sample(8).transitions
        assert rows[..., target].mean() == pytest.approx(np.exp(4) / (np.exp(4) + 6), abs=0.01)
