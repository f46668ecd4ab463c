"""The tuned inner loops give what their plain forms give."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from cpsrl_ppl.beliefs import variates
from cpsrl_ppl.planning import finite
from cpsrl_ppl.planning.world import World
from cpsrl_ppl.runtime.arrays import with_float64


@with_float64
def test_our_philox_gives_the_words_of_jaxs():
    ours = jax.jit(lambda word: variates._philox(word, 1000))
    for word in np.uint32([0, 1, 0x9E3779B9, 2**32 - 1]):
        key = jax.random.wrap_key_data(word[None], impl="philox2x32")
        np.testing.assert_array_equal(ours(word), jax.random.bits(key, (1000,), jnp.uint32))


@with_float64
def test_exponentials_are_accurate_even_near_zero():
    def both(key):
        return variates._exponential(key, 0, 2**20), variates._uniform(variates._bits(key, 0, 2**20))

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
