"""Rows drawn by stick-breaking. The comparisons with a distribution together fail by chance under once in 5,000."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import cpsrl_ppl as cp
from cpsrl_ppl.core.runtime import root_key, to_host, x64
from cpsrl_ppl.drivers.truth import Truth
from cpsrl_ppl.inference import sticks
from cpsrl_ppl.inference.prior import analyse
from cpsrl_ppl.planning import finite
from cpsrl_ppl.team.rules import Rules
from cpsrl_ppl.team.strategies import View

LEVEL = 1e-6
S, MASSES = 201, np.array([1, 0.3, 1e-3])
PAY = np.random.default_rng(0).normal(size=(S, len(MASSES), S))
MODEL = analyse(cp.priors.dirichlet(S, len(MASSES), MASSES[:, None] / S, PAY)).model
gather = x64(jax.jit(sticks.gather, static_argnums=2))


def view_of(model, counts):
    seen = replace(model.trimmed(cp.Experience.empty(model.space)), tallies=counts)
    return View(model.given(seen), jnp.zeros(0), False)


@x64
@jax.jit
def rows_of(model, counts):
    view = view_of(model, counts)
    worlds = jax.lax.map(lambda key: view.sample(key).double(), jax.random.split(jax.random.key(0), 50))
    return worlds.weights * worlds.scale[..., None], view.posterior.lists.suffice


@pytest.mark.parametrize(
    ("seen", "suffice"), [([], True), ([1], True), ([1, 2, 5], True), ([10**6, *[1] * 30], True), ([1] * 30, False)]
)
def test_sets_of_successors_have_their_beta_marginals(seen, suffice):
    counts = np.zeros((S, len(MASSES), S), np.int64)
    counts[..., S - len(seen) :] = seen
    rows, listed = to_host(rows_of(MODEL, counts))
    assert listed == suffice
    shapes = counts[0] + MASSES[:, None] / S
    for action, row in enumerate(shapes):
        for chosen in (slice(0, 1), slice(0, S // 2), slice(1, None, 2), slice(-1, None)):
            draws = rows[:, :, action, chosen].sum(-1).ravel()
            marginal = stats.beta(row[chosen].sum(), row.sum() - row[chosen].sum())
            # Below float32's rounding of a row, lists hold nothing.
            for cut in np.unique(np.clip(marginal.ppf([0.05, 0.5, 0.9, 0.999]), 2.0**-24, 1 - 2.0**-16)):
                assert stats.binomtest(int((draws < cut).sum()), len(draws), marginal.cdf(cut)).pvalue > LEVEL / 2


@given(st.integers(0, 2**32), st.floats(0, 0.3))
def test_lists_hold_exactly_the_observed_successors_or_say_that_they_do_not(seed, density):
    tallies = (np.random.default_rng(seed).random((70, 2, 70)) < density) * np.int64(10**9)
    lists = to_host(gather(np.full(tallies.shape, 1 / 70), tallies, 24))
    widths = (tallies > 0).sum(-1)
    for pair in zip(*np.nonzero(widths <= 24), strict=True):
        assert sorted(lists.observed[pair]) == [*np.flatnonzero(tallies[pair]), *[70] * (24 - widths[pair])]
    assert lists.suffice == ((widths > 0) & (widths < 24)).all()


@x64
def test_a_world_is_the_same_as_lists_and_as_rows():
    counts = np.random.default_rng(1).poisson(0.02, PAY.shape)

    @jax.jit
    def backups(model, counts):
        view = view_of(model, counts)
        worlds = [replace(view, listed=listed).sample(root_key(0)) for listed in (False, True)]
        assert [world.weights.shape[-1] for world in worlds] == [S, 48]
        values, policy = jnp.sin(jnp.arange(S)), jnp.arange(S) % len(MASSES)
        return [jnp.hstack([world.action_values(values), world.following(policy).matrix()]) for world in worlds]

    np.testing.assert_allclose(*backups(MODEL, counts), atol=1e-5)


@pytest.mark.parametrize(
    ("concentration", "slots"),
    [(1 / S, 48), (np.float32(1 / S), 48), (2 / S, 96), (1, None), (np.arange(S) / 1e5, None)],
)
def test_only_a_small_and_even_concentration_is_drawn_as_lists(concentration, slots):
    assert analyse(cp.priors.dirichlet(S, 2, concentration)).model.slots == slots


@x64
def test_regret_is_valued_on_lists_to_float64_rounding():
    rng = np.random.default_rng(0)
    mdp = cp.MDP(rng.dirichlet(np.full(300, 1 / 300), (300, 2)), rng.normal(size=(300, 2)))
    truth, policy = Truth.of(mdp, cp.Episodic(5), 5, mdp.terminal), rng.integers(2, size=(5, 300))
    assert truth.world.weights.shape[-1] < 100
    values = np.zeros(300)
    for rule in policy[::-1]:
        values = (mdp.rewards + mdp.transitions @ values)[np.arange(300), rule]
    np.testing.assert_allclose(finite.evaluate(truth.world, policy), values, atol=1e-13)


@x64
def test_a_strategy_gets_lists_only_if_it_says_that_its_own_world_takes_them():
    class Watching:
        def world(self, view, key):
            widths.add((world := view.sample(key)).weights.shape[-1])
            return world

    class Unaware(Watching, cp.strategies.Thompson):
        pass

    class Aware(Unaware):
        any_layout = True

    class Mixed(cp.strategies.Shared, Unaware):
        pass

    for strategy, expected in ((Unaware(), {S}), (Mixed(), {S}), (Aware(), {48, S})):
        widths, rules = set(), Rules.of(MODEL, 1, root_key(0), cp.Episodic(2), strategy, 1)
        jax.eval_shape(lambda rules: rules.plan_one(view_of(rules.model, np.zeros(PAY.shape, int)), 0, 0, True), rules)
        assert widths == expected
    assert cp.strategies.Shared().takes_lists
