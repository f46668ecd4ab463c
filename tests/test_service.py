"""Decisions and reports by labels: episodes, retries, probabilities, and refits beside serving."""

import itertools
import json
import logging
import threading
import tracemalloc
import uuid
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import cpsrl_ppl as cp
from cpsrl_ppl.runners.live import agents, draws

STATES, ACTIONS, EPISODIC = ["new", "active", "gone"], ["none", "email", "call"], cp.Episodic(3)
KNOWN = {"terminal": [False, False, True], "initial": [1, 0, 0]}
PRIOR = cp.priors.scale_free(3, 3, state_names=STATES, action_names=ACTIONS, **KNOWN)
BANDIT = cp.priors.dirichlet(1, 2, rewards="bernoulli")

# Customers stay with these probabilities, and pay these means.
STAY, PAY = np.array([[0.5, 0.7, 0.9], [0.8, 0.6, 0.7]]), np.array([[1.0, 0.8, 0.2], [1.0, 1.5, 1.2]])


def serve(team, rng, cohorts, size, scale=1.0, masks=False):
    """Cohorts of customers play whole episodes. Gives the decisions, each with the actions that were allowed."""
    made = []
    for cohort in range(cohorts):
        who = np.arange(size) + cohort * size
        for step in range(3):
            s, out = min(step, 1), rng.integers(4, size=len(who)) if masks else np.full(len(who), 3)
            allowed = [[name for a, name in enumerate(ACTIONS) if a != each] for each in out]
            decisions = team.decide(who, STATES[s], allowed)
            a = np.array([ACTIONS.index(each) for each in decisions.action], int)
            stays = rng.random(len(who)) < STAY[s, a]
            team.report(decisions.id, scale * rng.normal(PAY[s, a]), np.where(stays, "active", "gone"))
            made, who = made + list(zip(decisions, allowed, strict=True)), who[stays]
    return made


def places(team):
    table = team.steps()
    return list(zip(pd.factorize(table["episode"])[0].tolist(), table["step"].tolist(), strict=True))


def test_labels_are_never_taken_for_indices_however_they_are_spelt():
    prior = cp.priors.scale_free(3, 3, state_names=[1, 2, 3], action_names=[1, 2, (0, "x")], **KNOWN)
    team = cp.Coordinator(prior, EPISODIC)
    for agent, one in zip((7, "7", np.int64(7), uuid.uuid4(), ("a", 1)), (1, "1", 1.0, np.int8(1), " 1"), strict=True):
        decision = team.decide(agent, one, allowed=[one])
        assert json.loads(json.dumps(decision._asdict()))["action"] == 1
        team.report(str(decision.id), 1.0, 2)
    assert team.experience.counts[0, 0, 1] == 5
    assert places(team) == [(0, 0), (0, 1), (0, 2), (1, 0), (2, 0)]
    assert team.decide(0, 1, allowed=(0, "x")).action == team.decide(0, 1, [False, False, True]).action == (0, "x")
    assert team.steps()["state"].tolist() == [1] * 5


def test_a_retry_counts_once_and_a_bad_call_changes_nothing():
    team = cp.Coordinator(PRIOR, EPISODIC)
    a, b = team.decide(["a", "b"], "new").id
    team.report([a, a], 1.0, "gone")
    team.report(a, 1, "gone", terminated=True)
    for message, call in {
        "conflicts": lambda: team.report([b, a], 2.0, "gone"),
        "it has reward 3.0": lambda: team.report([b, b], [2.0, 3.0], "new"),
        "no decision 5": lambda: team.report([b, 5], 1.0, "new"),
        "no decision 'x'": lambda: team.report("x", 1.0, "new"),
        f"no decision {10**30}": lambda: team.report(10**30, 1.0, "new"),
        "no state 0": lambda: team.report(b, 1.0, 0),
        "must be finite": lambda: team.report(b, np.nan, "new"),
        "must be a number": lambda: team.report(b, "1", "new"),
        "needs its next_state": lambda: team.report(b, 1.0),
        "True or False": lambda: team.report(b, 1.0, "new", truncated="no"),
        "2 entries": lambda: team.report([b], [1.0, 2.0], "new"),
        "no report to retract": lambda: team.retract([a, b]),
        "listed twice": lambda: team.decide(["b", "b"], "new"),
        "no action 'sms'": lambda: team.decide("b", "new", ["sms"]),
        "leaves no action": lambda: team.decide("b", "new", []),
        "group= needs": lambda: team.decide("b", "new", group="x"),
        "an agent's id": lambda: team.decide(None, "new"),
    }.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    team.report([b, team.decide("b", "active").id], 0.0, pd.Series(["active", None]), terminated=[False, True])
    assert places(team) == [(0, 0), (1, 0), (1, 1)]
    assert team.experience.counts.sum((0, 1)).tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="known only to the team that made them"):
        cp.Coordinator(PRIOR, EPISODIC).report(a, 1.0, "gone")


def test_in_observe_agents_that_share_a_report_id_all_count():
    team = cp.Coordinator(PRIOR, EPISODIC, agents=8)
    for agent in [*range(8)] * 2:
        team.observe(0, 0, 0.0, 1, agents=agent, report_id=0)
    assert team.experience.visits.sum() == 8


@pytest.mark.parametrize("room", [2, 1000])
@pytest.mark.parametrize(
    ("delay", "expected"),
    [
        (0, [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0)]),
        (1, [(0, 0), (1, 0), (1, 1), (1, 2), (2, 0)]),
        (3, [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1)]),  # by then its next episode has begun, and is not ended
    ],
)
def test_a_late_ending_ends_its_own_episode_whether_or_not_the_agent_is_in_memory(monkeypatch, room, delay, expected):
    monkeypatch.setattr(agents, "_MOST_AGENTS", room)
    team, ids = cp.Coordinator(PRIOR, EPISODIC), []
    for turn in range(5):
        ids.append(team.decide("a", "new").id)
        team.decide([f"{turn} {i}" for i in range(4)], "new")
        team.decide(f"{turn}", "new")
        if turn == delay:
            team.report(ids[0], 0.0, "new", truncated=True)
    team.report(ids[1:], 0.0, "new")
    assert places(team) == expected


def test_an_agent_keeps_its_draw_for_an_episode_and_memory_does_not_grow_with_those_that_left(monkeypatch):
    monkeypatch.setattr(agents, "_MOST_AGENTS", 500)
    team, sizes = cp.Coordinator(PRIOR, EPISODIC, synchronous=True), []
    first = team.decide("patient", "new")
    tracemalloc.start()
    for cohort in range(12):
        team.report(team.decide(range(500 * cohort, 500 * cohort + 500), "new").id[:50], 1.0, "active")
        sizes.append(tracemalloc.get_traced_memory()[0])
    tracemalloc.stop()
    assert sizes[-1] - sizes[3] < 40 * 4000  # bytes; an agent in memory takes about 300
    assert team.decide("patient", "active")[2:] == (1.0, first.version)
    assert team.decide("another", "new").version > first.version


def test_a_first_action_has_thompsons_probability():
    """Beta(7, 5) beats Beta(5, 7) with a known probability. This fails by chance once in 10,000 seeds."""
    seen = cp.Experience.from_transitions([0] * 20, [0, 1] * 10, [0, 1] * 6 + [1, 0] * 4, [0] * 20, shape=(1, 2))
    truth = stats.beta(7, 5).expect(stats.beta(5, 7).cdf)
    decisions = cp.Coordinator(BANDIT, cp.Continuing(), experience=seen).decide(range(10_000), 0)
    (stated,) = {each.probability for each in decisions if each.action == 1}
    assert abs(stated - truth) < 4.1 * np.sqrt(truth * (1 - truth) / 1024)
    assert abs(np.mean(decisions.action) - stated) < 4.1 * np.sqrt(stated * (1 - stated) / 10_000)


@pytest.mark.parametrize("masks", [False, True])
def test_actions_occur_as_often_as_stated_at_every_step(masks):
    """For an allowed action, [it was taken] / probability has mean 1. Chance fails this once in 1,000 seeds."""
    team = cp.Coordinator(PRIOR, EPISODIC, floor=0.1, synchronous=True)
    made = serve(team, np.random.default_rng(0), 25, 200, masks=masks)
    assert len(made) > 10_000
    assert all(each.action in allowed and each.probability >= 0.1 for each, allowed in made)
    steps = team.steps().set_index("id")["step"].to_dict()
    for action, step in itertools.product(ACTIONS, range(3)):
        own = [each for each, allowed in made if action in allowed and steps[each.id] == step]
        weights = [(each.action == action) / each.probability for each in own]
        assert abs(np.mean(weights) - 1) < 4.1 * stats.sem(weights)


@pytest.mark.parametrize("protocol", [cp.Episodic(4), pytest.param(cp.Continuing(), marks=pytest.mark.slow)])
def test_a_masked_agent_takes_the_best_action_that_is_left_looking_ahead(protocol):
    """From state 0, action 2 leads to where 9 is paid, action 0 to where 7 is, and action 1 pays 1 and stays."""
    moves, pay = np.eye(3)[[[1, 0, 2], [0, 0, 0], [0, 0, 0]]], np.array([[0.0, 1, 0], [7, 7, 7], [9, 9, 9]])
    team = cp.Coordinator(lambda: cp.MDP(moves, pay), protocol)
    decisions = team.decide(range(3), 0, [None, [0, 1], [1]])
    assert (decisions.action, decisions.probability) == ([2, 0, 1], [1, 1, 1])


def test_act_has_the_floor_too(tmp_path):
    """Action 2 is known to be the worst, and action 0 is not allowed. Chance fails this once in 10,000 seeds."""

    def prior():
        return cp.MDP(np.ones((1, 3, 1)), np.array([[5.0, 1, 0]]), allowed=[[False, True, True]])

    team, zeros = cp.Coordinator(prior, cp.Episodic(100), 100, floor=0.2), np.zeros(100, int)
    counts = np.bincount(np.ravel([team.act(zeros) for _ in range(99)]))
    assert counts[0] == 0
    assert stats.binomtest(counts[2], 9900, 0.2).pvalue > 1e-4
    team.save(tmp_path / "team")
    np.testing.assert_array_equal(cp.Coordinator.load(tmp_path / "team", prior).act(zeros), team.act(zeros))


def test_rewards_look_wild_only_while_they_are_few_and_far_from_all_others():
    def wild(*batches):
        team = cp.Coordinator(PRIOR, EPISODIC, synchronous=True)
        for rewards in batches:
            team.report(team.decide(range(len(rewards)), "new").id, rewards, "gone")
            found = list(team.health.wild.values())
        return found

    assert wild([-1e6], [1.0] * 50, [1.0] * 5000) == [-1e6]
    assert wild([0.0] * 500 + [20.0]) == wild(np.random.default_rng(0).lognormal(0, 2, 5000)) == []
    assert wild([1.0, 2.0] * 20 + [1000.0], [1000.0] * 20) == []


def test_a_continuing_agent_keeps_its_draw_until_a_count_doubles():
    team = cp.Coordinator(BANDIT, cp.Continuing(), synchronous=True)

    def version_after(steps):
        team.report(team.decide([uuid.uuid4() for _ in range(steps)], 0, [0]).id, 1.0)
        return team.decide("a", 0).version

    assert version_after(100) == version_after(99) < version_after(1)


def test_each_group_is_served_from_its_own_posterior():
    def prior():
        rate = numpyro.sample("rate", dist.Beta(1.0, 1.0).expand([2, 1, 2]))
        return cp.MDP(np.ones((2, 1, 2, 1)), dist.Bernoulli(rate), group_names=["north", "south"])

    team, groups = cp.Coordinator(prior, cp.Episodic(1), synchronous=True), ["north", "south"] * 50
    for _ in range(2):
        decisions = team.decide(range(100), 0, group=groups)
        team.report(decisions.id, np.equal(decisions.action, [0, 1] * 50))
    assert decisions.action == [0, 1] * 50
    assert team.steps()["group"].tolist() == 2 * groups
    np.testing.assert_array_equal(cp.read_log(team.steps()).counts, team.experience.counts)
    with pytest.raises(ValueError, match="say which"):
        team.decide(0, 0)


def test_threads_share_a_service():
    team = cp.Coordinator(PRIOR, EPISODIC)

    def customer(who):
        for _ in range(30):
            team.report(each := team.decide(who, "new").id, who, "new")
            team.report(each, who, "new")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(customer, range(8)))
    team.refresh()
    assert (team.health.steps, team.health.stale_steps) == (240, 0)
    assert team.steps().groupby("unit")["step"].agg(list).tolist() == [[0, 1, 2] * 10] * 8


def test_serving_goes_on_during_a_refit_and_after_one_fails_and_after_a_restart(monkeypatch, caplog, tmp_path):
    began, may_end, real = threading.Event(), threading.Event(), draws.draw_positions

    def stumbling(model, state, data, *rest):
        if data.rewards.mean.max() > 1e3:
            began.set()
            assert may_end.wait(60)
            raise cp.ConvergenceError("too far")
        return real(model, state, data, *rest)

    monkeypatch.setattr(draws, "draw_positions", stumbling)
    with cp.Coordinator(PRIOR, EPISODIC, log=tmp_path / "log") as team, caplog.at_level(logging.WARNING):
        serve(team, np.random.default_rng(0), 2, 20)
        team.refresh()
        wild = team.decide("a", "new")
        team.report(wild.id, 1e6, "gone")
        assert began.wait(60)
        assert team.decide("b", "new").version == wild.version
        may_end.set()
        team.refresh()
        assert team.decide("c", "new").version == wild.version
        health = team.health
        assert (health.ok, health.stale_steps, health.wild) == (False, 1, {wild.id: 1e6})
        assert "too far" in health.error
        assert "is stale by 1 reports" in caplog.text
        assert f"These look wild: a reward of 1e+06 for decision {wild.id}" in caplog.text
    with cp.Coordinator(PRIOR, EPISODIC, log=tmp_path / "log") as team:
        assert (team.health.ok, team.health.stale_steps, team.health.wild) == (False, 1, {wild.id: 1e6})
        team.retract(wild.id)
        team.refresh()
        assert team.health.ok


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The rewards contradict")
def test_a_wild_reward_does_not_stop_a_prior_that_needs_nuts():
    def prior():
        slope, base = numpyro.sample("slope", dist.Normal()), numpyro.sample("base", dist.Normal())
        return cp.MDP(np.ones((1, 2, 1)), dist.Normal(base + slope * jax.numpy.arange(2)[None], 1.0))

    team = cp.Coordinator(prior, cp.Episodic(1))
    decisions = team.decide(range(200), 0)
    team.report(decisions.id, np.random.default_rng(0).normal(decisions.action))
    team.refresh()
    team.report(wild := team.decide("a", 0, [0]).id, 1e6)
    team.refresh()
    assert team.decide("b", 0).action == (1 if team.health.error else 0)  # it failed openly, or believed the report
    assert list(team.health.wild) == [wild]
    team.retract(wild)
    team.refresh()
    assert team.health.ok
    assert team.decide(range(50), 0).action == [1] * 50


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The doubly robust")  # as it does by chance in 1 log of 100
def test_evaluating_the_record_covers_a_rules_true_value():
    """Of 200 intervals at 90%, fewer than 166 cover once in 1,000 seeds."""
    stay, pay = STAY[[0, 1], [1, 0]], PAY[[0, 1], [1, 0]]
    truth, covered = pay[0] + stay[0] * pay[1] * (1 + stay[1]), 0
    for seed in range(200):
        team = cp.Coordinator(PRIOR, EPISODIC, seed=seed, floor=0.1, synchronous=True)
        serve(team, np.random.default_rng(seed), 8, 100, masks=seed % 2)
        low, high = cp.evaluate(team.steps(), {"new": "email", "active": "none"}, horizon=3).interval
        covered += low <= truth <= high
    print(f"{covered} of 200 intervals cover")
    assert covered >= 166


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"floor": 0.4}, "at most 1/3"),
        ({"floor": np.nan}, "a probability"),
        ({"half_life": 0}, "at least 1"),
        ({"half_life": 10, "strategy": "seed"}, "half_life="),
        ({"strategy": "shared"}, "one plan for all"),
        ({"inference": "nuts"}, "always exact"),
    ],
)
def test_what_cannot_be_served_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        cp.Coordinator(PRIOR, EPISODIC, **options).decide(0, "new")
