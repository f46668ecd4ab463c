"""The solver for large MDPs, against enumeration, exact rationals, a linear programme and closed forms."""

from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import linprog
from test_planner import every_policy, limit_of, tangled

import cpsrl_ppl as cp
from cpsrl_ppl.planning import large, linear, reduction
from cpsrl_ppl.planning.valuation import Valuation

SEEDS = st.integers(0, 2**32)
# Settings under which a tiny chain takes each way of removing states.
SPARSE = {"_SMALL": 0, "_DENSE_SHARE": 2, "_LARGEST_DENSE": 0}
ROUTES = {"dense": {"_SMALL": 99}, "apart": SPARSE | {"_WORTHWHILE": 0.01}, "bulk": SPARSE | {"_WORTHWHILE": 2}}


def from_lists(targets, chances, rewards, **others):
    S, A, _ = targets.shape
    s, a, _ = np.indices(targets.shape).reshape(3, -1)
    support = cp.Support.from_edges(S, A, (s, a, targets.ravel()))
    rows = np.zeros(support.shape)
    np.add.at(rows, (s, a, support.slots(s, a, targets.ravel())), np.broadcast_to(chances, targets.shape).ravel())
    return cp.MDP(rows, rewards, support=support, **others)


def exact_values(rows, rewards, discount):
    """By Gauss-Jordan elimination in rationals, with each row scaled to sum to exactly 1."""
    S, rows = len(rows), np.array([[Fraction(p) for p in row] for row in rows])
    table = np.column_stack([np.eye(S, dtype=int) - discount * rows / rows.sum(1)[:, None], [*map(Fraction, rewards)]])
    for k in range(S):
        table[k] /= table[k, k]
        table -= np.outer(table[:, k] * (np.arange(S) != k), table[k])
    return table[:, -1]


@pytest.mark.parametrize("route", [*ROUTES, "krylov"])
@settings(max_examples=12)
@given(seed=SEEDS, rare=st.sampled_from([1, 1e-4, 1e-20]))
def test_each_route_gives_a_chain_its_exact_gain_bias_and_values(route, seed, rare):
    rng = np.random.default_rng(seed)
    first, second = np.eye(7)[rng.integers(7, size=(2, 7))]
    rows = first + second * rng.choice([0, 1, rare], (7, 1)) * rng.uniform(0.5, 1, (7, 1))
    rows, rewards = rows / rows.sum(1, keepdims=True), rng.normal(size=7)
    with (
        mock.patch.multiple(reduction, **ROUTES.get(route, ROUTES["bulk"])),
        mock.patch.object(linear, "_fills_little", return_value=route != "krylov"),
    ):
        average, discounted = (Valuation.of(sparse.csr_array(rows), rewards, each) for each in (None, 1 - 2**-40))
    # With a leak of e, the values are gain / e + gain + bias, up to terms in e.
    e = Fraction(1, 2**600)
    once, twice = (exact_values(rows, rewards, 1 / (1 + each)) / (1 + each) for each in (e, 2 * e))
    np.testing.assert_allclose(average.gain, (e * once).astype(float), atol=1e-13)
    bias = (2 * twice - once).astype(float)
    assert (abs(average.values + average.level - bias) <= 1e-13 + average.errors + average.level_error).all()
    values = exact_values(rows, rewards, Fraction(1 - 2**-40)).astype(float)
    np.testing.assert_allclose(discounted.values + discounted.level, values, rtol=0, atol=1e-13 * 2**40)


@settings(max_examples=30)
@given(SEEDS, st.sampled_from([0, 1, 1e-4]), st.sampled_from([None, 0.9, 0.99999]), st.sampled_from([1e-30, 1, 1e30]))
def test_the_search_finds_the_best_of_all_policies_at_any_scale(seed, leak, discount, scale):
    mdp = tangled(seed, leak)
    world = large.SparseWorld.of(mdp.rows, None, scale * mdp.mean_rewards, mdp.terminal)
    _, found = large.solve(world, discount, np.zeros(5, int))
    if discount is None:
        best = np.max([limit_of(P) @ r for P, r in every_policy(mdp)], axis=0)
        np.testing.assert_allclose(found.gain / scale, best, atol=1e-11)
    else:
        best = np.max([np.linalg.solve(np.eye(5) - discount * P, r) for P, r in every_policy(mdp)], axis=0)
        np.testing.assert_allclose((found.values + found.level) / scale, best, atol=1e-9 / (1 - discount))


def test_a_small_advantage_is_seen_in_each_class_at_a_discount_near_1():
    """Two states that are never left. Values near 10¹³ would round the difference between their actions away."""
    world = large.SparseWorld.of(
        np.eye(2)[[[0, 0], [1, 1]]], None, np.array([[1, 1.001], [9, 9.001]]), np.zeros(2, bool)
    )
    assert large.solve(world, 1 - 1e-12, np.zeros(2, int))[0].all()


def test_a_leak_that_no_backup_can_see_is_avoided():
    """State 0 may stay and earn 1, or earn 3 and visit state 1, which now and then falls into state 2 for good."""
    rows = np.array([[[1, 0, 0], [0, 1, 0]], [[1, 0, 1e-30]] * 2, [[0, 0, 1]] * 2])
    world = large.SparseWorld.of(rows, None, np.array([[1.0, 3], [3, 3], [0, 0]]), np.zeros(3, bool))
    np.testing.assert_allclose(large.solve(world, None, np.ones(3, int))[1].gain, [1, 1, 0])


def test_gains_equal_those_of_the_multichain_linear_programme():
    rng, S = np.random.default_rng(0), 600
    targets = (np.arange(S)[:, None, None] + rng.integers(-2, 3, (S, 2, 2))).clip(0, S - 1)
    allowed = np.column_stack([np.ones(S, bool), rng.random(S) < 0.8])
    mdp = from_lists(targets, [0.7, 0.3], rng.random((S, 2)), allowed=allowed, terminal=rng.random(S) < 0.02)
    own = np.eye(S).repeat(2, 0)[allowed.ravel()]
    drift = mdp.transitions[allowed] - own
    bounds = sparse.csr_array(np.block([[drift, 0 * own], [-own, drift]]))
    limits = np.append(np.zeros(len(own)), -mdp.mean_rewards[allowed])
    best = linprog(np.repeat([1, 0], S), bounds, limits, bounds=(None, None)).x[:S]
    found = cp.plan(mdp)
    assert len(np.unique(best.round(4))) > 20
    np.testing.assert_allclose(found.values, best, atol=1e-6)
    np.testing.assert_allclose(cp.plan(mdp, policy=np.eye(2)[found.policy]).values, found.values, atol=1e-13)


def test_a_long_corridor_is_walked_to_its_better_end():
    S = 20_000
    targets, rewards = np.arange(S)[:, None, None] + np.array([[-1], [1]]), np.zeros((S, 2))
    targets[0], targets[-1], rewards[0], rewards[-1] = 0, S - 1, 0.5, 1
    mdp, s = from_lists(targets, 1.0, rewards), np.arange(1, S)
    found = cp.plan(mdp)
    np.testing.assert_array_equal(found.values, np.append(0.5, np.ones(S - 1)))
    np.testing.assert_allclose(found.bias[1:], s - (S - 1), rtol=1e-13)
    best = np.maximum(0.5 * 0.99999**s * (s < S - 1), 0.99999 ** (S - 1 - s)) / (1 - 0.99999)
    np.testing.assert_allclose(cp.plan(mdp, discount=0.99999).values[1:], best, rtol=1e-10)


def test_a_walk_on_a_grid_ends_on_each_side_as_a_gamblers_ruin_does():
    side = 60
    row, column = np.divmod(np.arange(side**2), side)
    targets = ((row[:, None] + [1, -1, 0, 0]) % side * side + column[:, None] + [0, 0, 1, -1])[:, None]
    targets = np.where((column % (side - 1) == 0)[:, None, None], np.arange(side**2)[:, None, None], targets)
    found = cp.plan(from_lists(targets, 0.25, (column == side - 1)[:, None]))
    np.testing.assert_allclose(found.values, column / (side - 1), rtol=1e-13)


def test_random_graphs_joined_by_rare_escapes_are_weighted_by_them():
    """Moves are permutations, so each graph is visited evenly. The first is left three times as often."""
    rng, n = np.random.default_rng(0), 3000
    part = np.repeat([0, 1], n)[:, None, None]
    moves = np.concatenate([np.stack([rng.permutation(n) for _ in range(4)], -1) for _ in range(2)])[:, None]
    chances = np.where(part, [1 / 3, 1 / 3, 1 / 3, 1e-40], [1 / 3, 1 / 3, 1 / 3, 3e-40])
    rewards = rng.random((2 * n, 1)) + part[..., 0]
    found = cp.plan(from_lists(moves + n * (part ^ [0, 0, 0, 1]), chances, rewards))
    np.testing.assert_allclose(found.values, (rewards[:n].mean() + 3 * rewards[n:].mean()) / 4, rtol=1e-12)


def test_each_of_a_dense_batch_is_solved_whether_or_not_it_mixes():
    rng, S = np.random.default_rng(0), 200
    rows = rng.random((2, S, 1, S))
    rows[1] *= (np.arange(S)[:, None] % 2 == np.arange(S) % 2)[:, None] | (np.arange(S) < 1)[:, None, None]
    batch = cp.MDP(rows / rows.sum(-1, keepdims=True), rng.random((2, S, 1)) + np.arange(S)[:, None] % 2)
    expected = [limit_of(mdp.transitions[:, 0]) @ mdp.rewards[:, 0] for mdp in (batch[0], batch[1])]
    np.testing.assert_allclose(cp.plan(batch).values, expected, rtol=1e-12)


def test_a_chain_that_no_route_can_solve_is_an_error(monkeypatch):
    monkeypatch.setattr(reduction, "_MOST_MOVES", 1000)
    monkeypatch.setattr(linear, "_LONGEST", 1)
    targets = np.random.default_rng(0).integers(3000, size=(3000, 4))
    moves = sparse.csr_array((np.full(12000, 0.25), (np.arange(3000).repeat(4), targets.ravel())))
    with pytest.raises(cp.ConvergenceError, match="too tangled"):
        Valuation.of(moves, np.ones(3000), None)


@pytest.mark.parametrize("rare", [1e-6, 1e-12])
def test_plan_sees_the_rare_moves_that_lead_a_small_mdp_to_a_better_class(rare):
    """One action waits for two rare moves in a row, the first of which is mostly undone. The other settles for less."""
    rows = np.zeros((4, 2, 4))
    rows[0] = [1 - rare, rare, 0, 0], [0, 0, 0, 1]
    rows[1], rows[2, :, 2], rows[3, :, 3] = [1 - rare, 0, rare, 0], 1, 1
    found = cp.plan(cp.MDP(rows, np.repeat([[0.0], [0], [1], [0.5]], 2, 1)))
    np.testing.assert_allclose(found.values, [1, 1, 1, 0.5], atol=1e-12)
