"""The live runner, against counts kept by hand. `test_lockstep.py` holds it against the compiled one."""

import threading
from dataclasses import dataclass, replace

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpsrl_ppl as cp

S, A, H = 5, 2, 4
EPISODIC = cp.Episodic(H)
PRIOR = cp.priors.dirichlet(S, A)
ENDING = cp.priors.dirichlet(S, A, terminal=np.arange(S) == S - 1, initial=np.eye(S)[0])
NEXT = np.array([[1, 2], [0, 3], [2, 4], [0, 1], [3, 4]])
PAY = np.random.default_rng(0).integers(-8, 8, (S, A)) / 8


def shared_mean():
    """Not conjugate: the rewards share a level, which NUTS samples."""
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((S, A, S))))
    return cp.MDP(rows, dist.Normal(numpyro.sample("level", dist.Normal(0.0, 1.0)) * PAY, 1.0))


@dataclass(frozen=True)
class Clock(cp.Strategy):
    """Plays action 1 if it planned on an odd number of transitions, and else action 0."""

    name = "clock"

    def world(self, view, key):
        parity = view.experience.visits.sum() % 2
        return replace(view.sample(key), rewards=jnp.broadcast_to(1.0 * (jnp.arange(A) == parity), (S, A)))


def random_steps(rng, size, states=S):
    return (
        rng.integers(states, size=size),
        rng.integers(A, size=size),
        rng.normal(size=size),
        rng.integers(S, size=size),
    )


def counted(states, actions, _, next_states):
    counts = np.zeros((S, A, S), int)
    np.add.at(counts, (states, actions, next_states), 1)
    return counts


def play(team, states, steps):
    """Lockstep in the deterministic world; gives the actions, and leaves `states` where the agents stop."""
    taken = []
    for _ in range(steps):
        taken.append(actions := team.act(states))
        team.observe(states, actions, PAY[states, actions], NEXT[states, actions])
        states[:] = NEXT[states, actions]
    return np.array(taken)


def test_epochs_end_when_a_pooled_count_doubles():
    team, states = cp.Coordinator(PRIOR, cp.Continuing(), agents=3), np.zeros(3, int)
    at_start, epochs = np.zeros((S, A)), 1
    for _ in range(100):
        play(team, states, 1)
        assert team.epochs == epochs
        if ((visits := team.experience.visits) >= np.maximum(1, 2 * at_start)).any():
            at_start, epochs = visits, epochs + 1


@pytest.mark.parametrize("protocol", [EPISODIC, cp.Continuing()])
def test_agents_that_ask_singly_get_the_actions_of_a_batch(protocol):
    together, apart = (cp.Coordinator(PRIOR, protocol, agents=5) for _ in range(2))
    states = np.zeros(5, int)
    for _ in range(3 * H):
        before = states.copy()
        singly = [apart.act(int(before[i]), agents=i) for i in reversed(range(5))][::-1]
        assert singly == play(together, states, 1)[0].tolist()
        for i, action in enumerate(singly):
            apart.observe(before[i], action, PAY[before[i], action], states[i], agents=i)


def test_each_agent_plans_on_all_that_is_known_when_it_starts_and_waits_for_nobody():
    team = cp.Coordinator(PRIOR, EPISODIC, agents=3, strategy=Clock())  # agent 2 never shows up
    assert team.act(0, agents=0) == 0
    team.observe(0, 0, 0.0, 1)
    assert [team.act(0, agents=1) for _ in range(H)] == [1] * H
    team.observe(0, 0, 0.0, 1)
    assert team.act(0, agents=1) == 0
    team.observe(0, 0, 0.0, 1)
    assert [team.act(0, agents=0) for _ in range(H)] == [0] * (H - 1) + [1]


def test_agents_draw_independently_unless_the_draw_is_shared():
    """Under the symmetric prior a first action is a fair coin; the bounds fail by chance once in 10⁵."""
    team = cp.Coordinator(PRIOR, EPISODIC, agents=400)
    first = team.act(np.zeros(400, int))
    team.reset()
    assert 155 < first.sum() < 245
    assert 155 < (first == team.act(np.zeros(400, int))).sum() < 245

    team, seen = cp.Coordinator(PRIOR, EPISODIC, agents=3, strategy="shared"), []
    for state in range(S):
        seen.append(team.act([state, state], agents=[0, 1]))
        assert team.act(state, agents=2) == seen[-1][0] == seen[-1][1]


@pytest.mark.parametrize(
    ("next_state", "flags", "learnt", "ends"),
    [
        (1, {}, 1, False),
        (1, {"truncated": True}, 1, True),
        (1, {"terminated": True}, S - 1, True),
        (S - 1, {}, S - 1, True),
    ],
)
def test_an_episode_can_end_early(next_state, flags, learnt, ends):
    team = cp.Coordinator(ENDING, EPISODIC, agents=2, strategy=Clock())
    team.act([0, 0])
    team.observe(0, 0, 1.0, next_state, agents=1, **flags)
    assert team.experience.counts[0, 0, learnt] == 1
    assert team.act([0, 0]).tolist() == [0, ends]


def test_a_late_report_of_an_ending_leaves_the_next_episode_alone():
    team = cp.Coordinator(ENDING, EPISODIC, strategy=Clock())
    team.act(2)
    team.reset(0)
    team.act(0)
    team.observe(2, 0, 0.0, S - 1)
    assert (team.act(1), team.epochs) == (0, 2)


def test_resting_in_a_terminal_state_teaches_nothing_and_keeps_the_clock():
    team = cp.Coordinator(ENDING, EPISODIC, strategy=Clock())
    for state in [0] + [S - 1] * (H - 1):
        team.observe([state], team.act([state]), [0.0], [S - 1])
    assert (team.experience.visits.sum(), team.epochs) == (1, 1)
    assert team.act(0) == 1


def test_it_starts_from_a_log():
    """The log leaves each mean 20 standard deviations from the other."""
    states, actions, noise, next_states = random_steps(np.random.default_rng(0), 2000)
    best = np.arange(S) % 2
    log = cp.Experience.from_transitions(
        states, actions, noise + 2 * (actions == best[states]), next_states, shape=(S, A)
    )
    team = cp.Coordinator(PRIOR, EPISODIC, agents=S, experience=log)
    np.testing.assert_array_equal(team.act(np.arange(S)), best)
    np.testing.assert_array_equal(team.experience.counts, log.counts)


@given(st.lists(st.sampled_from([0, 1, 3, 1000, 9000, 20_000]), max_size=6), st.integers(0, 99))
def test_reports_of_any_size_add_up(sizes, seed):
    team, rng = cp.Coordinator(PRIOR, cp.Continuing(), agents=3), np.random.default_rng(seed)
    batches = [random_steps(rng, size) for size in [2, *sizes]]
    for batch in batches:
        team.observe(*batch)
    steps = [np.concatenate(column) for column in zip(*batches, strict=True)]
    np.testing.assert_array_equal(team.experience.counts, counted(*steps))
    sums = np.bincount(steps[0] * A + steps[1], steps[2], S * A).reshape(S, A)
    np.testing.assert_allclose(team.experience.rewards.mean * team.experience.visits, sums, atol=1e-9)


@pytest.mark.parametrize("protocol", [EPISODIC, cp.Continuing()])
def test_eight_threads_lose_no_observation(protocol, tmp_path):
    team, logs = cp.Coordinator(PRIOR, protocol, agents=8), [[] for _ in range(8)]

    def agent(i):
        for step, (state, _, reward, after) in enumerate(
            zip(*random_steps(np.random.default_rng(i), 150), strict=True)
        ):
            logs[i].append((state, team.act(state, agents=i), reward, after))
            team.observe(*logs[i][-1], agents=i)
            if step % 70 == i:
                team.save(tmp_path / "team")

    threads = [threading.Thread(target=agent, args=(i,)) for i in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert team.experience.visits.sum() == 8 * 150
    np.testing.assert_array_equal(team.experience.counts, counted(*zip(*(s for log in logs for s in log), strict=True)))


def test_a_retried_report_counts_once():
    team = cp.Coordinator(PRIOR, EPISODIC)
    for report_id in ("a", 7, "a", None, None, 7):
        team.observe(0, 0, 0.0, 1, report_id=report_id)
    assert team.experience.visits.sum() == 4


GOOD = {"states": [0, 1], "actions": [0, 1], "rewards": [0.0, 1.0], "next_states": [1, 2]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"states": [0, -1]}, "states must lie between 0 and 4, but entry 1 is -1"),
        ({"next_states": [0, S]}, "next_states must lie between"),
        ({"actions": [0, A]}, "actions must lie between"),
        ({"actions": [0.0, 0.5]}, "whole numbers"),
        ({"actions": [0]}, "equally long"),
        ({"rewards": [0.0, np.nan]}, "finite"),
        ({"rewards": ["0", "1"]}, "must be numbers"),
        ({"rewards": [0.0, 2.0]}, "takes only values from 0 to 1"),
        ({"next_states": [1, 0]}, "state 1, action 1, next state 0, which the prior forbids"),
        ({"agents": [0, 2]}, "agents must lie between"),
        ({"agents": [0]}, "2 states for 1 agents"),
        ({"truncated": [0, 2]}, "True or False"),
        ({"terminated": [False, True]}, "no terminal state"),
        ({"report_id": 1.5}, "report_id"),
    ],
)
def test_a_bad_report_is_refused_and_changes_nothing(change, message):
    prior = cp.priors.dirichlet(S, A, rewards="bernoulli", support=np.broadcast_to(np.arange(S) > 0, (S, A, S)))
    team = cp.Coordinator(prior, EPISODIC, agents=2)
    before = team._pack()
    with pytest.raises((ValueError, TypeError), match=message):
        team.observe(**GOOD | change)
    np.testing.assert_equal(team._pack(), before)


@pytest.mark.parametrize(
    ("states", "agents", "message"),
    [([0, S], None, "between 0 and 4"), ([0], None, "say whose"), ([0, 0], [1, 1], "agent 1 is listed twice")],
)
def test_a_bad_request_is_refused_before_any_plan(states, agents, message):
    team = cp.Coordinator(PRIOR, EPISODIC, agents=2)
    with pytest.raises(ValueError, match=message):
        team.act(states, agents=agents)
    assert team.epochs == 0
