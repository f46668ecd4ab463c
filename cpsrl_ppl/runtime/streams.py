"""Named streams of random numbers. Simulations, teams and fits draw from them for their `seed`.

A stream's number leads its NumPy spawn key, so two streams never overlap. Each stream takes a fixed number of
indices, of which at most one may exceed 32 bits, so different indices do not overlap either.
"""

import enum

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .arrays import Array


@enum.unique
class Stream(enum.IntEnum):
    """The comments name each stream's indices. Resuming saved work relies on these numbers, so they never change."""

    TRUE_MDP = 0  # replication
    PLANS = 1  # replication
    ENVIRONMENT = 2  # replication
    REFIT = 3  # replication, refit
    FIT = 4
    POSTERIOR_SITES = 5  # the seed given to `sample`
    POSTERIOR_MDPS = 6  # the same
    PRIOR_SITES = 7  # the seed given to `to_datatree`
    PRIOR_MDPS = 8  # the same
    REPLAYS = 9  # the same
    OBSERVED_SUBSET = 10
    POSTERIOR_SUMMARIES = 11
    RUN_SUMMARIES = 12
    CONTRACTION = 13  # team size, replication
    CALIBRATION = 14  # replication
    HOLDOUT = 15
    GYMNASIUM = 16
    PRIOR_PROBES = 17  # always with seed 0, like the next: draws that only show what a model can do
    REWARD_PROBES = 18
    TRACE = 19  # the seed given to `to_datatree`, or a run's replication
    EVIDENCE = 20
    WARM_START = 31
    GROUP_SUMMARIES = 32
    VERSIONS = 40  # version
    VERSION_PLANS = 41
    DECISIONS = 42  # the first version since the record was opened
    FORGETTING = 43  # a checksum of the data
    FLOOR = 44  # call of `act`
    MASKS = 45  # the steps reported so far, agent

    def key(self, seed: int, *indices: int) -> Array:
        """A JAX key."""
        return key_from(self.words(seed, *indices))

    def words(self, seed: int, *indices: int) -> np.ndarray:
        """That key's raw data, which is cheaper to make, and to pass into compiled code."""
        return self._sequence(seed, indices).generate_state(2)

    def generator(self, seed: int, *indices: int) -> np.random.Generator:
        if self is Stream.TRUE_MDP:
            # Saved runs redraw their true MDPs from exactly this seed. Having no spawn key, it overlaps no stream.
            return np.random.default_rng([seed, 0, *indices])
        return np.random.default_rng(self._sequence(seed, indices))

    def _sequence(self, seed: int, indices: tuple[int, ...]) -> np.random.SeedSequence:
        return np.random.SeedSequence(seed, spawn_key=(self.value, *indices))


def key_words(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """The raw data of keys of this shape, which is cheaper than keys to pass into compiled code."""
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def key_from(words: Array) -> Array:
    """The keys with this raw data, whatever kind of key the user has made JAX's default."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def keys_at(key: Array, block: int, indices: Array) -> Array:
    """A new key for each index. It stands in for `fold_in`, whose loop a CPU takes far longer to compile."""
    words = _splitmix(key, block, indices)[..., None] >> np.uint64([0, 32])
    return key_from(lax.optimization_barrier(words.astype(jnp.uint32)))


def uniforms_at(key: Array, block: int, indices: Array) -> Array:
    """A float64 from [0, 1) for each index."""
    return (_splitmix(key, block, indices) >> np.uint64(11)).astype(jnp.int64) * 2.0**-53


@jax.jit
def _splitmix(key: Array, block: Array, indices: Array) -> Array:
    """Outputs of SplitMix64 (Steele, Lea and Flood 2014), seeded by the key. Each block has 2³² of them."""
    low, high = jax.random.key_data(key).astype(jnp.uint64)
    place = (block.astype(jnp.uint64) << 32) + indices.astype(jnp.uint64) + 1
    mixed = (low | high << 32) + place * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> 30) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> 27) * np.uint64(0x94D049BB133111EB)
    return mixed ^ mixed >> 31


def systematic_sample(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Ascending indices in proportion to the weights, from evenly spaced points with one random offset."""
    ends = np.cumsum(weights)
    return np.searchsorted(ends, (1 - rng.random() + np.arange(count)) / count * ends[-1]).clip(max=len(ends) - 1)
