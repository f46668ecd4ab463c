"""The tuned inner loops give what their plain forms give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from cpsrl_ppl.beliefs import variates
from cpsrl_ppl.planning import finite
from cpsrl_ppl.planning.world import World
from cpsrl_ppl.runtime import philox, streams
from cpsrl_ppl.runtime.arrays import with_float64


@with_float64
def test_our_philox_gives_the_words_of_jaxs():
    for word in np.uint32([0, 1, 0x9E3779B9, 2**32 - 1]):
        key = jax.random.wrap_key_data(word[None], impl="philox2x32")
        both = np.asarray(philox._philox(word, np.uint32(0), 1000))
        np.testing.assert_array_equal((both ^ both >> 32).astype(np.uint32), jax.random.bits(key, (1000,), jnp.uint32))


@with_float64
def test_both_words_of_philox_are_the_published_ones():
    """Random123's known answer for a key and a counter of zeros; and a plain recursion for any others."""
    assert philox._philox(np.uint32(0), np.uint32(0), 1)[0] == 0x6CD10DF2_FF1DAE59
    word, left, right = 0x13198A2E, 0x243F6A88, 499
    ours = int(philox._philox(np.uint32(word), np.uint32(left), 500)[right])
    for i in range(10):
        high, low = divmod(left * 0xD256D193, 2**32)
        left, right = high ^ right ^ (word + i * 0x9E3779B9) % 2**32, low
    assert ours == right << 32 | left


@with_float64
def test_keys_and_uniforms_are_splitmixs_published_outputs():
    outputs = np.uint64([6457827717110365317, 3203168211198807973, 9817491932198370423])  # for the seed 1234567
    key = streams.key_from(np.uint32([1234567, 0]))
    words = np.uint64(jax.random.key_data(streams.keys_at(key, 0, np.arange(3))))
    np.testing.assert_array_equal(words[:, 0] | words[:, 1] << 32, outputs)
    np.testing.assert_array_equal(streams.uniforms_at(key, 0, np.arange(3)), (outputs >> 11) / 2**53)
    assert streams.uniforms_at(key, 1, 0) != streams.uniforms_at(key, 0, 0)


@with_float64
def test_box_muller_gives_independent_normals():
    """Each of the three statistical checks fails by chance once in 10⁴."""
    radius, angle = np.random.default_rng(0).integers(2**32, size=(2, 2**19), dtype=np.uint32)
    x, y = np.float64(jax.jit(philox._box_muller)(radius, angle)).reshape(2, -1)
    np.testing.assert_allclose(x**2 + y**2, -2 * np.log(np.float64(philox._uniform(radius))), rtol=2e-6)
    assert stats.kstest(np.arctan2(x, y), stats.uniform(-np.pi, 2 * np.pi).cdf).pvalue > 1e-4
    score, chance = jax.jit(lambda key: philox.normal_and_uniform(key, 0, 2**20, jnp.float32))(jax.random.key(0))
    assert stats.kstest(np.float64(score), "norm").pvalue > 1e-4
    assert stats.chisquare(np.histogram2d(stats.norm.cdf(score), chance, 30, [[0, 1]] * 2)[0].ravel()).pvalue > 1e-4


@pytest.mark.parametrize(("size", "share"), [(31, 0.5), (1024, 0.0), (1024, 0.3), (1024, 1.0)])
@with_float64
def test_a_partition_lists_each_informed_shape_once(size, share):
    rng = np.random.default_rng(0)
    shapes = np.where(rng.random(size) < share, 1.5 + np.arange(size), rng.integers(2, size=size))
    parts, informed = jax.jit(variates.partition)(shapes), np.flatnonzero(shapes > 1)
    places, listed = (np.asarray(each)[: parts.chunks].ravel() for each in (parts.places, parts.shapes))
    np.testing.assert_array_equal(places[places < size], informed)
    np.testing.assert_array_equal(listed[places < size], shapes[informed])


@pytest.mark.parametrize("dtype", [jnp.float32, jnp.float64])
@with_float64
def test_partitioned_gammas_have_their_distributions(dtype):
    """Fails by chance 5 times in 10⁴."""
    shapes = np.random.default_rng(0).choice([0, 1, 1.01, 2, 7, 1000], 600_000)
    drawn = jax.jit(lambda key, a: variates.partitioned_gamma(key, variates.partition(a), dtype))(
        jax.random.key(0), shapes
    )
    assert not drawn[shapes == 0].any()
    for shape in np.unique(shapes)[1:]:
        assert stats.kstest(np.float64(drawn)[shapes == shape], stats.gamma(shape).cdf).pvalue > 1e-4


@with_float64
def test_exponentials_are_accurate_even_near_zero():
    def both(key):
        return philox.exponential(key, 0, 2**20, jnp.float32), philox._uniform(
            philox._words(key, 0, 2**20, jnp.float32)
        )

    drawn, uniforms = jax.jit(both)(jax.random.key(0))
    assert uniforms.min() < 1e-5
    np.testing.assert_allclose(drawn, -np.log1p(-np.float64(uniforms)), rtol=4e-7)


@pytest.mark.parametrize("stages", [[0], [0, 0, 0, 1, 2, 2, 0, 1, 1]])
@with_float64
def test_a_policy_that_repeats_its_rules_is_valued_as_by_a_plain_recursion(stages):
    rng, S = np.random.default_rng(0), 24
    rows, rewards, terminal = rng.dirichlet(np.ones(S), (S, 3)), rng.random((S, 3)), np.arange(S) == 5
    policy, values, rewards[terminal] = rng.integers(3, size=(3, S))[stages], np.zeros(S), 0
    for rule in policy[::-1]:
        values = (rewards + rows @ values)[np.arange(S), rule] * ~terminal
    world = World(rows, np.ones((S, 3)), None, rewards, terminal, None)
    np.testing.assert_allclose(jax.jit(finite.evaluate)(world, policy), values, rtol=1e-13)
