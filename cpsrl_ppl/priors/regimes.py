"""A prior that says "it is one of these worlds"."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpy.typing import ArrayLike

from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.support import Support


def one_of(mdps: Sequence[MDP], weights: ArrayLike | None = None, noise: float = 1.0) -> Callable[[], MDP]:
    """The true MDP is one of these, and the site `regime` says which. Inference is exact.

    Args:
        mdps: with the same states, actions, start and terminal states.
        weights: their prior probabilities, up to a factor. By default they are equal.
        noise: the standard deviation of a reward around its pair's mean.
    """
    if not len(mdps) or not all(isinstance(mdp, MDP) and not mdp.batch_shape for mdp in mdps):
        raise TypeError("one_of takes a list of single cp.MDPs")
    space = mdps[0].space
    for name in ("shape", "states", "actions", "initial", "allowed", "terminal"):
        ours, theirs = getattr(space, name), [getattr(mdp.space, name) for mdp in mdps]
        if not all(ours == each if isinstance(ours, list | tuple) else np.array_equal(ours, each) for each in theirs):
            raise ValueError(f"these MDPs differ in their `{name}`, which the agents must know")
    chances = np.ones(len(mdps)) if weights is None else np.asarray(weights, float)
    if chances.shape != (len(mdps),) or not (np.all(chances >= 0) and 0 < chances.sum() < np.inf):
        raise ValueError(f"weights must be {len(mdps)} numbers that are not negative, and not all zero")
    if not 0 < noise < np.inf:
        raise ValueError(f"noise must be positive, not {noise}")

    edges = []
    for mdp in mdps:
        s, a, k = np.nonzero(mdp.rows)
        edges.append((s, a, mdp.support.successors[s, a, k]))
    support = Support.from_edges(*space.shape, tuple(np.unique(np.hstack(edges), axis=1)))
    rows = np.stack([support.adopt(mdp.support, mdp.rows) for mdp in mdps])
    means = np.stack([mdp.mean_rewards for mdp in mdps])
    return functools.partial(one_of_prior, replace(space, support=support), rows, means, chances / chances.sum(), noise)


def one_of_prior(space: MDPSpec, rows: np.ndarray, means: np.ndarray, weights: np.ndarray, noise: float) -> MDP:
    regime = numpyro.sample("regime", dist.Categorical(weights))
    return MDP.assemble(space, jnp.asarray(rows)[regime], dist.Normal(jnp.asarray(means)[regime], noise))
