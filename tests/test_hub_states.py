"""A log in which one state has many successors costs what its edges do."""

import pickle
import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest

import cpsrl_ppl as cp
from cpsrl_ppl.advice.tabular import Criterion, Tabular
from cpsrl_ppl.spec.log import tally


def ring(S, hub):
    """Each state leads to the next three. State 0 also leads to the first `hub` states."""
    rng = np.random.default_rng(0)
    states = np.append(np.arange(S).repeat(6), np.zeros(hub, int))
    after = np.append((states[: 6 * S] + rng.integers(1, 4, 6 * S)) % S, np.arange(hub))
    actions = np.append(rng.integers(2, size=6 * S), np.zeros(hub, int))
    return pd.DataFrame({"state": states, "action": actions, "reward": rng.normal(actions), "next_state": after})


@pytest.mark.parametrize(
    "job",
    [cp.read_log, lambda log: cp.recommend(log, horizon=2).table, lambda log: cp.evaluate(log, {0: 1}, discount=0.9)],
)
def test_a_hub_adds_little_memory(job):
    """Its padded table alone would take over 30 MB, which is several times the peak."""
    job(ring(10, 0))
    peaks = []
    for hub in (0, 1000):
        log = ring(2000, hub)
        tracemalloc.start()
        try:
            job(log)
            peaks.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("hub", [0, 7, 12])
@pytest.mark.parametrize(
    "copy", [lambda x: x, lambda x: pickle.loads(pickle.dumps(x)), lambda x: jax.tree.map(np.copy, x)]
)
def test_the_padded_tables_hold_the_counts(hub, copy):
    log = ring(12, hub)
    counts = np.zeros((12, 2, 12), int)
    np.add.at(counts, (log["state"], log["action"], log["next_state"]), 1)
    experience = copy(cp.read_log(log))
    support = experience.space.support
    assert support.shape == support.mask.shape == (12, 2, (counts > 0).sum(-1).max())
    np.testing.assert_array_equal(experience.counts, counts)
    np.testing.assert_array_equal(experience.visits, counts.sum(-1))
    assert experience.including(0, 0, 1.0, log["next_state"][log["action"] == 0].iloc[0]).counts.sum() == len(log) + 1


@pytest.mark.parametrize("reach", [3, 1000])
def test_the_advices_values_and_occupancy_solve_their_equations_on_rings_and_tangles(reach):
    rng, S, gamma = np.random.default_rng(0), 1000, 0.9999
    states = np.arange(S).repeat(4)
    rows = tally(states, (states + rng.integers(reach, size=4 * S)) % S, (S, S)) / 4
    mdp, initial = Tabular(rows, rng.normal(size=(S, 1)), 0.0, Criterion(None, gamma)), np.eye(S)[0]
    inverse = np.linalg.inv(np.eye(S) - gamma * rows.toarray())
    np.testing.assert_allclose(mdp.values(mdp.as_today)[0], inverse @ mdp.rewards[:, 0], atol=1e-8)
    np.testing.assert_allclose(mdp.occupancy(mdp.as_today, initial)[0], initial @ inverse, atol=1e-9)


def test_a_default_horizon_that_would_take_minutes_becomes_a_discount():
    for S, criterion in ((1000, Criterion(1000, None)), (2100, Criterion(None, 0.999))):
        log = ring(S, 0).assign(terminated=False)
        log.loc[0, ["next_state", "terminated"]] = S, True
        assert cp.evaluate(log, None).criterion == str(criterion)
