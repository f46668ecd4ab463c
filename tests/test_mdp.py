from types import SimpleNamespace

import networkx as nx
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpsrl_ppl as cp

ROWS = np.full((3, 2, 3), 1 / 3)
REWARDS = np.zeros((3, 2))


def with_row(row):
    rows = ROWS.copy()
    rows[1, 0] = row
    return rows


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"transitions": with_row([0.45, 0.9, 0.45])}, "state 1, action 0 sum to 1.8"),
        ({"transitions": with_row([1.5, -0.5, 0])}, "state 1, action 0 hold a negative"),
        ({"transitions": with_row([np.nan, 0.5, 0.5])}, "state 1, action 0 hold NaN"),
        ({"transitions": with_row(0), "state_names": "abc", "action_names": "xy"}, "state 'b', action 'x' sum to 0"),
        ({"transitions": ROWS[:, :, :2]}, r"shape \[S, A, S\]"),
        ({"transitions": [[[1], [1, 0]]]}, "rectangular"),
        ({"rewards": np.zeros((2, 3))}, "rewards must have shape"),
        ({"rewards": REWARDS + np.inf}, "NaN or infinite"),
        ({"rewards": dist.Normal(np.zeros(3), 1)}, "batch shape"),
        ({"rewards": dist.Cauchy(REWARDS, 1)}, "NaN or infinite"),
        ({"initial": [0.5, 0.4, 0]}, "initial must be non-negative and sum to 1"),
        ({"allowed": [[1, 1], [0, 0], [1, 0]]}, "state 1 has no allowed action"),
        ({"terminal": [2]}, "terminal must be a mask"),
        ({"state_names": "aab"}, "3 different names"),
        ({"support": with_row([1, 1, 0]) > 0}, "state 1, action 0 put probability outside"),
    ],
)
def test_bad_input_names_its_cause(arguments, message):
    with pytest.raises(ValueError, match=message):
        cp.MDP(**{"transitions": ROWS, "rewards": REWARDS} | arguments)


def test_float32_rows_and_zero_rows_of_masked_actions_are_accepted():
    rows = np.random.default_rng(0).dirichlet(np.ones(300), (300, 2)).astype(np.float32)
    rows[:, 1] = 0
    mdp = cp.MDP(rows, np.ones((300, 2)), allowed=np.tile([True, False], (300, 1)))
    assert cp.plan(mdp, horizon=50).value == pytest.approx(50, rel=1e-13)


def test_later_changes_to_the_callers_arrays_do_not_reach_the_mdp():
    rows = ROWS.copy()
    mdp = cp.MDP(rows, REWARDS)
    rows[:] = 0
    np.testing.assert_array_equal(mdp.transitions, ROWS)


@given(st.integers(0, 2**32), st.integers(1, 7), st.floats(0, 1))
def test_a_declared_support_reads_back_as_the_dense_arrays(seed, states, density):
    rng = np.random.default_rng(seed)
    mask = (rng.random((states, 2, states)) < density) | np.eye(states, dtype=bool)[:, None]
    rows, rewards = rng.random(mask.shape) * mask, rng.normal(size=mask.shape) * mask
    rows /= rows.sum(-1, keepdims=True)
    mdp = cp.MDP(rows, rewards, support=mask)
    assert mdp.rows.shape[-1] == mask.sum(-1).max()
    np.testing.assert_array_equal(mdp.transitions, rows)
    np.testing.assert_array_equal(mdp.rewards, rewards)
    np.testing.assert_allclose(mdp.mean_rewards, (rows * rewards).sum(-1))


def test_a_graph_of_100_000_states_costs_its_edges():
    support = cp.Support.from_graph(nx.cycle_graph(100_000), actions=1)
    mdp = cp.MDP(support.mask / 2, np.arange(100_000)[:, None] == 0, support=support)
    # The expected returns to the origin of a simple walk in 5 steps: 1 + 1/2 + 3/8.
    assert cp.plan(mdp, horizon=5).values[0] == 1.875


def test_a_graphs_nodes_name_the_states_and_its_edges_choose_actions():
    graph = nx.MultiDiGraph([("home", "work", {"action": "go"}), ("work", "home", {"action": "go"})])
    graph.add_edges_from([("home", "home"), ("work", "work")], action="stay")
    mdp = cp.MDP(np.ones((2, 2, 1)), np.zeros((2, 2)), support=graph, action_names=["stay", "go"])
    assert mdp.state_names == ["home", "work"]
    np.testing.assert_array_equal(mdp.transitions, [[[1, 0], [0, 1]], [[0, 1], [1, 0]]])


@pytest.mark.parametrize(
    ("name", "horizon", "value"),
    [
        ("FrozenLake-v1", 100, 0.7441902878),
        ("FrozenLake8x8-v1", 200, 0.9132201502),
        ("Taxi-v4", 200, 7.93),
        ("CliffWalking-v1", 100, -13),
    ],
)
def test_gymnasium_models_have_their_known_values(name, horizon, value):
    assert cp.plan(cp.MDP.from_gymnasium(name), horizon=horizon).value == pytest.approx(value, abs=1e-9)


def test_a_state_that_only_sometimes_ends_the_episode_stays_playable():
    table = {0: {0: [(0.5, 0, 1.0, False), (0.5, 0, 1.0, True)]}}
    mdp = cp.MDP.from_gymnasium(SimpleNamespace(P=table, initial_state_distrib=[1.0]))
    assert cp.plan(mdp, horizon=3).value == 1.75
