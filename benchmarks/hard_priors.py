"""Priors that are hard for a sampler in different ways."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import sample

import cpsrl_ppl as cp


def network():
    """Mean rewards from a tanh network of 2 x 8 x 1, whose 32 weights have many equivalent modes."""
    features = np.stack(np.meshgrid(np.linspace(-1, 1, 10), np.linspace(-1, 1, 4), indexing="ij"), -1)
    inner, bias = sample("inner", dist.Normal().expand([2, 8])), sample("bias", dist.Normal().expand([8]))
    means = jnp.tanh(features @ inner + bias) @ sample("outer", dist.Normal().expand([8]))
    return cp.MDP(np.full((10, 4, 10), 0.1), dist.Normal(means, 1.0))


def low_rank():
    """Softmax rows of rank 2, whose factors can rotate."""
    left, right = sample("left", dist.Normal().expand([12, 3, 2])), sample("right", dist.Normal().expand([2, 12]))
    return cp.MDP(jax.nn.softmax(left @ right), np.zeros((12, 3)))


def gaussian_process():
    """Mean rewards that are smooth over 20 states, with an unknown length scale and amplitude."""
    length, amplitude = sample("length", dist.LogNormal(1.0, 0.5)), sample("amplitude", dist.LogNormal(0.0, 0.5))
    kernel = jnp.exp(-((np.subtract.outer(np.arange(20), np.arange(20)) / length) ** 2) / 2) + 1e-6 * np.eye(20)
    means = amplitude * jnp.linalg.cholesky(kernel) @ sample("scores", dist.Normal().expand([20, 2]))
    return cp.MDP(np.full((20, 2, 20), 0.05), dist.Normal(means, 1.0))


def machines():
    """A ring of five machines. Each works next with a chance set by its own state and its neighbour's, or if mended."""
    working = np.arange(32)[:, None] >> np.arange(5) & 1
    chances = sample("chances", dist.Beta(2.0, 2.0).expand([5, 2, 2]))[np.arange(5), working, np.roll(working, 1, 1)]
    works = jnp.where(np.eye(6, 5, dtype=bool), 0.95, chances[:, None])[:, :, None]
    return cp.MDP(jnp.where(working, works, 1 - works).prod(-1), np.outer(working.sum(1), np.ones(6)))


def ladder(log_odds):
    """Each step climbs with these log odds `[S, A]`, and else falls to the bottom."""
    states, actions = log_odds.shape
    reached = np.eye(states, k=1, dtype=bool) | (np.arange(states) == 0)
    reached[-1, -1] = True
    support = cp.Support.from_mask(np.repeat(reached[:, None], actions, 1))
    rows = jax.nn.sigmoid(log_odds[..., None] * np.array([-1, 1]))
    return cp.MDP(rows, np.zeros((states, actions)), support=support)


def funnel():
    """Centred effects, with too few data to keep their spread away from zero."""
    spread = sample("spread", dist.LogNormal(-1.0, 1.0))
    return ladder(sample("effects", dist.Normal(0.0, spread).expand([5, 2])))


def multilevel(size):
    centre, spread = sample("centre", dist.Normal()), sample("spread", dist.LogNormal(-0.5, 0.5))
    return ladder(centre + spread * sample("scores", dist.Normal().expand([size // 4, 4])))


# Each prior, and the number of steps to which it is fitted.
HARD = {
    "network": (network, 2000),
    "low_rank": (low_rank, 2000),
    "gaussian_process": (gaussian_process, 2000),
    "machines": (machines, 2000),
    "funnel": (funnel, 100),
    "multilevel_500": (functools.partial(multilevel, 500), 10_000),
    "multilevel_2000": (functools.partial(multilevel, 2000), 40_000),
}
