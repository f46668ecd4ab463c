import itertools
from fractions import Fraction
from pathlib import Path

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpsrl_ppl as cp

FOREST = np.array([[[0.1, 0.9, 0], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]], [[0.1, 0, 0.9], [1, 0, 0]]])


def deterministic(targets, rewards):
    return cp.MDP(np.eye(len(targets))[np.array(targets)], rewards)


def limit_of(matrix):
    """The Cesàro limit, from the lazy chain, which has the same one and is aperiodic."""
    limit = (matrix + np.eye(len(matrix))) / 2
    for _ in range(120):
        limit = limit @ limit
        limit /= limit.sum(-1, keepdims=True)
    return limit


def every_policy(mdp):
    S, A = mdp.allowed.shape
    for policy in itertools.product(range(A), repeat=S):
        yield mdp.transitions[range(S), policy], mdp.mean_rewards[range(S), policy]


def tangled(seed, leak=1.0):
    """Few successors, so that periodic and multichain policies are common; the second may be a faint leak."""
    rng = np.random.default_rng(seed)
    first, second = np.eye(5)[rng.integers(5, size=(2, 5, 2))]
    rows = first + second * leak * rng.random((5, 2, 1)) * rng.integers(2, size=(5, 2, 1))
    return cp.MDP(rows / rows.sum(-1, keepdims=True), rng.normal(size=(5, 2)))


def test_discounted_textbook_values():
    found = cp.plan(cp.MDP(FOREST, [[0, 0], [0, 1], [4, 2]]), discount=0.9)
    np.testing.assert_allclose(found.values, [26.244, 29.484, 33.484], rtol=1e-13)
    np.testing.assert_allclose(cp.plan(cp.MDP(FOREST, np.ones((3, 2))), discount=0.9).values, 10, rtol=1e-13)


def test_a_periodic_chain_has_its_mean_gain():
    np.testing.assert_allclose(cp.plan(deterministic([[1], [0]], [[1], [0]])).values, 0.5)


def test_each_state_has_its_own_gain():
    found = cp.plan(deterministic([[1, 2], [1, 1], [2, 2]], [[0, 10], [1, 1], [0.3, 0.3]]))
    np.testing.assert_allclose(found.values, [1, 1, 0.3])


@pytest.mark.parametrize(("discount", "action"), [(0.900001, 1), (0.899999, 0)])
def test_a_close_call_is_decided_in_float64_without_a_global_flag(discount, action):
    assert cp.plan(deterministic([[0, 1], [1, 1]], [[1, -8], [2, 2]]), discount=discount).policy[0] == action
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize(("leak", "tolerance"), [(0, 1e-12), (1, 1e-12), (1e-9, 1e-6)])
def test_gains_equal_the_best_of_all_policies(leak, tolerance):
    for seed in range(100):
        mdp = tangled(seed, leak)
        best = np.max([limit_of(matrix) @ rewards for matrix, rewards in every_policy(mdp)], axis=0)
        found = cp.plan(mdp)
        np.testing.assert_allclose(found.values, best, atol=tolerance)
        own = limit_of(mdp.transitions[range(5), found.policy]) @ mdp.mean_rewards[range(5), found.policy]
        np.testing.assert_allclose(own, best, atol=tolerance)


@given(st.integers(0, 2**32), st.sampled_from([0, 0.5, 0.99, 0.99999]), st.sampled_from([1e-30, 1, 1e30]))
def test_discounted_values_equal_the_best_of_all_policies_at_any_scale(seed, discount, scale):
    mdp = tangled(seed)
    best = np.max([np.linalg.solve(np.eye(5) - discount * P, r) for P, r in every_policy(mdp)], axis=0)
    found = cp.plan(cp.MDP(mdp.transitions, scale * mdp.rewards), discount=discount)
    np.testing.assert_allclose(found.values / scale, best, atol=1e-9 / (1 - discount))


@pytest.mark.parametrize("concentration", [0.01, 1])
def test_shortcuts_on_larger_mdps_agree_with_plain_iteration(concentration):
    mdp = cp.envs.random_mdp(60, 4, concentration)
    found, values, discounted = cp.plan(mdp, horizon=300), np.zeros(60), np.zeros(60)
    for stage in reversed(range(300)):
        q = mdp.rewards + mdp.transitions @ values
        values, discounted = q.max(-1), (mdp.rewards + 0.8 * mdp.transitions @ discounted).max(-1)
        np.testing.assert_array_equal(found.policy[stage], q.argmax(-1))
    np.testing.assert_allclose(found.values, values, rtol=1e-13)
    np.testing.assert_allclose(cp.plan(mdp, discount=0.8).values, discounted, rtol=1e-13)
    average = cp.plan(mdp)
    backup = (mdp.rewards + mdp.transitions @ average.bias).max(-1)
    np.testing.assert_allclose(backup - average.bias, average.values, atol=1e-12)


def test_river_swim():
    river = cp.envs.river_swim(6)
    assert cp.plan(river, horizon=20).value == pytest.approx(3.39726396, abs=1e-8)
    assert cp.plan(river).value == pytest.approx(0.42862243, abs=1e-8)
    assert cp.diameter(river) == pytest.approx(14.722338, abs=1e-6)
    assert cp.bias_span(river) == pytest.approx(6.310324, abs=1e-6)
    assert cp.diameter(cp.envs.river_swim(50)) == pytest.approx(161.38889, abs=1e-5)


@pytest.mark.parametrize("states", [50, 200, 3000])
def test_long_rivers_are_swum(states):
    found = cp.plan(cp.envs.river_swim(states))
    np.testing.assert_allclose(found.values, 3 / 7, atol=1e-10)
    assert found.policy.all()


def test_a_dense_river_escapes_traps_that_last_7_to_the_200_steps():
    river = cp.envs.river_swim(200)
    np.testing.assert_allclose(cp.plan(cp.MDP(river.transitions, river.rewards)).values, 3 / 7, atol=1e-13)


def test_a_chain_that_barely_mixes_has_its_exact_gain():
    out, back = 1e-30, 3e-30
    mdp = cp.MDP([[[1 - out, out]], [[back, 1 - back]]], [[1], [0]])
    np.testing.assert_allclose(cp.plan(mdp).values, float(Fraction(back) / (Fraction(out) + Fraction(back))))


@pytest.mark.parametrize("concentration", [0.1, 0.01, 0.001])
def test_rows_from_sparse_dirichlets_between_closed_classes_never_make_the_search_cycle(concentration):
    rng = np.random.default_rng(0)
    mask = np.eye(8, dtype=bool)[rng.integers(8, size=(3, 2000, 8, 2))].any(0)
    mask[:, 6:] = np.eye(8, dtype=bool)[6:, None]
    logs = np.where(mask, -rng.exponential(size=mask.shape) / concentration, -np.inf)
    rows = np.maximum(np.exp(logs - logs.max(-1, keepdims=True)), 1e-30) * mask
    batch = cp.MDP(rows / rows.sum(-1, keepdims=True), rng.normal(size=(2000, 8, 2)))
    gains = cp.plan(batch).values
    np.testing.assert_allclose(np.einsum("bsat,bt->bsa", batch.transitions, gains).max(-1), gains, atol=1e-10)


def test_a_bias_that_is_mostly_rounding_does_not_make_the_search_cycle():
    """A posterior draw at concentration 10⁻⁴, with traps that last 10³⁰ steps and whose biases nearly cancel."""
    saved = np.load(Path(__file__).parent / "fixtures" / "cancelling-traps.npz")
    rows = saved["weights"] * np.random.default_rng(0).uniform(1, 1.001, (120, 64, 2, 64))
    batch = cp.MDP(rows / rows.sum(-1, keepdims=True), saved["rewards"])
    found = cp.plan(batch)
    for transitions, policy, gains in zip(batch.transitions, found.policy, found.values, strict=True):
        own = limit_of(transitions[range(64), policy]) @ saved["rewards"][range(64), policy]
        np.testing.assert_allclose(gains, own, atol=1e-9)


def test_giving_up_is_an_error(monkeypatch):
    monkeypatch.setattr("cpsrl_ppl.planning.large._MOST_ROUNDS", 1)
    with pytest.raises(cp.ConvergenceError, match="did not converge"):
        cp.plan(cp.envs.river_swim(2501))


def test_a_batch_and_a_list_equal_their_members():
    mdps = [tangled(seed) for seed in range(6)]
    batch = cp.MDP(*(np.stack(parts) for parts in zip(*((m.transitions, m.rewards) for m in mdps), strict=True)))
    for criterion in ({}, {"horizon": 4}):
        alone = [cp.plan(mdp, **criterion).value for mdp in mdps]
        np.testing.assert_allclose(cp.plan(batch, **criterion).value, alone)
        np.testing.assert_allclose(cp.plan(mdps, **criterion).value, alone)
    np.testing.assert_array_equal(batch[2].transitions, mdps[2].transitions)


def test_given_policies_have_the_values_of_their_chains():
    river = cp.envs.river_swim(6)
    for policy in (np.array([1, 1, 0, 1, 1, 1]), np.random.default_rng(0).dirichlet([1, 3], 6)):
        chance = np.eye(2)[policy] if policy.ndim == 1 else policy
        P, r = np.einsum("sa,sat->st", chance, river.transitions), (chance * river.rewards).sum(-1)
        expected = {
            "horizon": (7, sum(np.linalg.matrix_power(P, k) @ r for k in range(7))),
            "discount": (0.9, np.linalg.solve(np.eye(6) - 0.9 * P, r)),
        }
        for name, (setting, values) in expected.items():
            np.testing.assert_allclose(cp.plan(river, policy=policy, **{name: setting}).values, values, atol=1e-12)
        np.testing.assert_allclose(cp.plan(river, policy=policy).values, limit_of(P) @ r, atol=1e-12)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 2.5}, "whole number"),
        ({"horizon": 10**15}, "GB of memory"),
        ({"discount": 1}, "discount must lie"),
        ({"discount": 0.5, "horizon": 2}, "not both"),
        ({"policy": [0, 0, 2]}, "action 2 in state 2"),
        ({"policy": [0, 1, 0]}, "state 1, action 1, which is not allowed"),
        ({"policy": [[0.5, 0.4], [1, 0], [1, 0]]}, "state 0 do not sum to 1"),
    ],
)
def test_bad_arguments_name_their_cause(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cp.plan(cp.MDP(FOREST, np.ones((3, 2)), allowed=[[1, 1], [1, 0], [1, 1]]), **arguments)


def test_structure():
    mdp = cp.MDP(np.eye(4)[[[1], [0], [3], [3]]], np.zeros((4, 1)), [0, 0, 1, 0], state_names="abcd")
    classes = cp.communicating_classes(mdp)
    assert sorted(map(sorted, classes)) == [["a", "b"], ["c"], ["d"]]
    assert classes.index({"c"}) < classes.index({"d"})
    assert (cp.reachable(mdp), cp.reachable(mdp, "a")) == ({"c", "d"}, {"a", "b"})
    assert cp.diameter(mdp) == np.inf


def test_benchmark_mdps_have_their_closed_form_values():
    assert cp.plan(cp.envs.deep_sea(7), horizon=7).value == pytest.approx(0.99)
    chain = cp.envs.bipolar_chain(10)
    assert cp.plan(chain, horizon=15).value == (10 - 3 if chain.rewards[8, 1] > 0 else 10 - 4)
    chains = cp.envs.parallel_chains()
    assert cp.plan(chains, horizon=5).value == chains.mean_rewards.max()
    assert cp.plan(chains, horizon=4).value == 0
