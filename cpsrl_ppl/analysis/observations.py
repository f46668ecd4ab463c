"""Single steps of an experience, and how likely each one is under drawn MDPs."""

import functools
import math
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import Distribution

from ..beliefs.bernoulli import Bernoulli
from ..runtime.arrays import Array, to_host, wide_jit
from ..runtime.streams import Stream, key_from, key_words
from ..spec.experience import Experience
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.rewards import log_prob_at, sample_at
from ..spec.statistics import RawRewards
from ..spec.steps import Steps


class Observed(NamedTuple):
    """Transitions and rewards: all of them, or a random subset that depends on the experience alone."""

    moves: Steps
    paid: Steps  # its next states and slots mean nothing if the experience did not keep them
    numbers: np.ndarray  # of the moves and then the rewards. Each has the same under every prior

    @classmethod
    def of(cls, given: Experience, space: MDPSpec, most: int, with_rewards: bool) -> Self:
        """From an experience with its own labels, to the indices of a prior's space."""

        def subset(size: int) -> np.ndarray:
            return np.sort(Stream.OBSERVED_SUBSET.generator(0).choice(size, min(size, most), replace=False))

        relabel, successors = given.relabelling(space), np.asarray(given.space.support.successors)
        s, a, k = np.nonzero(counts := np.asarray(given.transition_counts))
        ends = np.cumsum(counts[s, a, k])
        cells = np.searchsorted(ends, subset(int(ends[-1]) if len(ends) else 0), side="right")
        moves, kept_moves = relabel(Steps(s[cells], a[cells], np.zeros(len(cells)), successors[s, a, k][cells]))

        pairs, values, after = (given.raw_rewards if with_rewards and given.raw_rewards else RawRewards.empty()).used
        chosen = np.sort(np.lexsort([values, pairs] if after is None else [after, values, pairs])[subset(len(pairs))])
        s, a = np.divmod(pairs[chosen], given.space.shape[1])
        after = successors[s, a, counts[s, a].argmax(-1)] if after is None else after[chosen]
        paid, kept_paid = relabel(Steps(s, a, values[chosen], after))
        numbers = np.arange(len(cells))[kept_moves], len(cells) + np.arange(len(chosen))[kept_paid]
        return cls(moves, paid, np.concatenate(numbers))


def replay(mdps: MDP, observed: Observed, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The log likelihood of each observation under each MDP, and a fresh observation in its place."""
    (moves, paid, _), space = observed, mdps.space
    where, count = (moves.states, moves.actions), len(moves.states)
    slots = np.empty((len(mdps), count), int)
    for chosen, rows in zip(slots, mdps.rows, strict=True):
        cumulative = rows[where].cumsum(-1)
        chosen[:] = (cumulative < rng.random((count, 1)) * cumulative[:, -1:]).sum(-1)
    parts = [(np.log(mdps.rows[:, *where, moves.slots].clip(1e-300)), space.support.successors[*where, slots])]
    if len(paid.states):
        shape, keys = mdps.reward_shape[1:], key_from(key_words(rng, len(mdps)))
        entries = paid.pairs(shape[1]) if len(shape) == 2 else paid.pairs(shape[1]) * shape[2] + paid.slots
        if isinstance(rewards := mdps.reward_model, Distribution):
            parts.append(to_host(_replay_rewards(rewards, shape, keys, entries, paid.rewards)))
        else:  # known rewards are certain, up to the rounding of a file
            known = np.reshape(rewards, (len(mdps), -1))[:, entries]
            parts.append((np.where(np.isclose(known, paid.rewards, 1e-6, 0), 0, -np.inf), known))
    log_likelihood, replayed = (np.concatenate(part, 1) for part in zip(*parts, strict=True))
    return log_likelihood, replayed.astype(float)


@functools.partial(wide_jit, static_argnums=1)
def _replay_rewards(batch: Distribution, shape: tuple[int, ...], keys: Array, entries: Array, rewards: Array) -> Any:
    def replay_one(inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        key, index = inputs[0], inputs[1] * math.prod(shape) + entries
        log_prob = functools.partial(log_prob_at, batch, (len(keys), *shape), index)
        if isinstance(batch, Bernoulli.distributions):  # a fraction is that share of a success
            shares = enumerate((1 - rewards, rewards))
            density = sum(jnp.where(share == 0, 0, share * log_prob(0 * rewards + value)) for value, share in shares)
        else:
            density = log_prob(rewards)
        return density, sample_at(batch, (len(keys), *shape), key, index)

    return lax.map(replay_one, (keys, jnp.arange(len(keys))))
