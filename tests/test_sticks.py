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
from cpsrl_ppl.beliefs.dirichlet import sticks
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.planning import finite
from cpsrl_ppl.runners.compiled.environment import SimulatedEnv
from cpsrl_ppl.runtime.arrays import to_host, with_float64
from cpsrl_ppl.team.config import TeamConfig
from cpsrl_ppl.team.planning import Requests, plan_agents
from cpsrl_ppl.team.strategies import View

LEVEL = 1e-6
S, MASSES = 201, np.array([1, 0.3, 1e-3])
PAY = np.random.default_rng(0).normal(size=(S, len(MASSES), S))
MODEL = compile_prior(cp.priors.dirichlet(S, len(MASSES), MASSES[:, None] / S, PAY)).model
gather = with_float64(jax.jit(sticks.gather, static_argnums=2))


def view_of(model, counts):
    seen = replace(model.no_statistics(), transition_counts=counts)
    return View.of(model.given(seen), jnp.zeros(0), False)


@with_float64
@jax.jit
def rows_of(model, counts):
    view = view_of(model, counts)
    worlds = jax.lax.map(lambda key: view.sample(key).as_float64(), jax.random.split(jax.random.key(0), 50))
    return worlds.weights * worlds.scale[..., None], view.transitions.lists.fits_in_slots


@pytest.mark.parametrize(
    ("seen", "fits_in_slots"),
    [([], True), ([1], True), ([1, 2, 5], True), ([10**6, *[1] * 30], True), ([1] * 30, False)],
)
def test_sets_of_successors_have_their_beta_marginals(seen, fits_in_slots):
    counts = np.zeros((S, len(MASSES), S), np.int64)
    counts[..., S - len(seen) :] = seen
    rows, listed = to_host(rows_of(MODEL, counts))
    assert listed == fits_in_slots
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
    transition_counts = (np.random.default_rng(seed).random((70, 2, 70)) < density) * np.int64(10**9)
    lists = to_host(gather(np.full(transition_counts.shape, 1 / 70), transition_counts, 24))
    widths = (transition_counts > 0).sum(-1)
    for pair in zip(*np.nonzero(widths <= 24), strict=True):
        assert sorted(lists.observed[pair]) == [*np.flatnonzero(transition_counts[pair]), *[70] * (24 - widths[pair])]
    assert lists.fits_in_slots == ((widths > 0) & (widths < 24)).all()


@with_float64
def test_a_world_is_the_same_as_lists_and_as_rows():
    counts = np.random.default_rng(1).poisson(0.02, PAY.shape)

    @jax.jit
    def backups(model, counts):
        view = view_of(model, counts)
        values, policy, widths = jnp.sin(jnp.arange(S)), jnp.arange(S) % len(MASSES), []

        def backup(transitions):
            world = replace(view, transitions=transitions).sample(jax.random.key(0))
            widths.append(world.weights.shape[-1])
            return jnp.hstack([world.action_values(values), world.under_policy(policy).matrix()]), widths[-1]

        return backup(view.transitions), view.transitions.with_short_rows(backup)

    (dense, full), (listed, short) = backups(MODEL, counts)
    assert (full, short) == (S, 48)
    np.testing.assert_allclose(dense, listed, atol=1e-5)


@pytest.mark.parametrize(
    ("concentration", "slots"),
    [(1 / S, 48), (np.float32(1 / S), 48), (2 / S, 96), (1, None), (np.arange(S) / 1e5, None)],
)
def test_only_a_small_and_even_concentration_is_drawn_as_lists(concentration, slots):
    assert compile_prior(cp.priors.dirichlet(S, 2, concentration)).model.transitions.slots == slots


@with_float64
def test_regret_is_valued_on_lists_to_float64_rounding():
    rng = np.random.default_rng(0)
    mdp = cp.MDP(rng.dirichlet(np.full(300, 1 / 300), (300, 2)), rng.normal(size=(300, 2)))
    truth, policy = SimulatedEnv.of(mdp, cp.Episodic(5), 5, mdp.terminal), rng.integers(2, size=(5, 300))
    assert truth.world.weights.shape[-1] < 100
    values = np.zeros(300)
    for rule in policy[::-1]:
        values = (mdp.rewards + mdp.transitions @ values)[np.arange(300), rule]
    np.testing.assert_allclose(finite.evaluate(truth.world, policy), values, atol=1e-13)


@with_float64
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
        widths, config = set(), TeamConfig.of(MODEL, 1, np.zeros(2, np.uint32), cp.Episodic(2), strategy, 1)
        requests = Requests(np.zeros(1, int), np.zeros((1, 0)), None, np.ones(1, bool), None)
        jax.eval_shape(plan_agents, config, MODEL.no_statistics(), 1, requests, 1, config.no_policies(1))
        assert widths == expected
    assert cp.strategies.Shared().supports_sparse_rows
