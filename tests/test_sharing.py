"""Sharing rules. Regret is compared with an independent NumPy implementation, given as (mean, standard error).

Each comparison allows 4.5 combined standard errors, so the file fails by chance under once in 10,000.
"""

import networkx as nx
import numpy as np
import pytest
from test_checkpoints import interrupt_after
from test_coordinator import shared_mean
from test_simulate import SMALL, agrees, final

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.team.sharing import Delay, Network, Rounds

EPISODIC = cp.Episodic(10)
BANDIT = cp.priors.dirichlet(1, 1)


def visits_known(rule, agents, steps):
    """At the end of each step, in an MDP of one pair."""
    study = cp.simulate(BANDIT, cp.Episodic(1), agents=agents, steps=steps, sharing=rule, checkpoints=[]).study

    @with_float64
    def play():
        simulation = study.begin(study.tasks[0])[0]
        for step in range(1, steps + 1):
            simulation.advance(step)
            known.append(np.squeeze(simulation.state.known.visits).tolist())

    known = []
    play()
    return known


def test_a_delay_holds_back_exactly_its_steps():
    assert visits_known(Delay(3), 2, 6) == [0, 0, 0, 2, 4, 6]


def test_rounds_by_growth_come_when_one_agent_has_seen_its_share():
    """With 4 agents, 8 pooled visits call for 2 of an agent's own, 16 for 4, and so on."""
    assert visits_known(Rounds(growth=2), 4, 9) == [4, 8, 8, 16, 16, 16, 16, 32, 32]


def test_news_follows_a_graphs_edges():
    graph = nx.DiGraph([(2, 1), (1, 0), (0, 3)])  # agent 3 is three edges from agent 2, who hears nobody
    expected = [[2 * t + max(t - 2, 0), 2 * t, t, 2 * t + max(t - 2, 0) + max(t - 4, 0)] for t in range(1, 7)]
    assert visits_known(Network(graph, 2), 4, 6) == expected


@pytest.mark.slow
def test_rules_that_hold_nothing_back_equal_the_plain_run():
    settings = {"agents": 4, "episodes": 5, "replications": 3}
    rules = [None, Delay(0), Network(nx.complete_graph(4), 7), Rounds(10), Rounds(20)]
    run, plain = cp.simulate(SMALL, EPISODIC, sharing=rules, **settings), cp.simulate(SMALL, EPISODIC, **settings)
    assert run.regret.dims == ("sharing", "replication", "step")
    np.testing.assert_array_equal(run.regret[:4], [plain.regret] * 4)
    assert not np.array_equal(run.under(Rounds(20)).regret, plain.regret)
    assert run.summary()["rounds"].tolist() == [50, 50, 50, 5, 2]
    assert run.messages.isel(replication=0).values.tolist() == [400, 400, 600, 40, 16]
    assert plain.messages.values.tolist() == [400] * 3


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Delay(-1), "at least 0"),
        (lambda: Rounds(), "either steps= or growth="),
        (lambda: Rounds(growth=1), "above 1"),
        (lambda: Network([(0, 1)]), "networkx graph"),
        (lambda: cp.simulate(SMALL, EPISODIC, agents=2, episodes=1, sharing=3), "must be a rule"),
        (lambda: cp.simulate(SMALL, EPISODIC, agents=2, episodes=1, sharing=[Delay(1)] * 2), "same entry twice"),
        (lambda: on_a_line(SMALL, agents=[3, 4]), "3 nodes, but the team has 4 agents"),
        (lambda: on_a_line(shared_mean), "needs a conjugate prior, and level"),
        (lambda: on_a_line(SMALL, strategy="seed"), "cannot be used with a network"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def on_a_line(prior, **settings):
    return cp.simulate(prior, EPISODIC, episodes=1, sharing=Network(nx.path_graph(3)), **{"agents": 3} | settings)


@pytest.mark.slow
def test_regret_under_each_rule():
    rules = [Delay(30), Rounds(50), Network(nx.cycle_graph(16), 10), Network(nx.empty_graph(16))]
    run = cp.simulate(SMALL, EPISODIC, agents=16, episodes=30, replications=200, sharing=rules)
    agrees(final(run), [(55.84, 0.42), (63.69, 0.52), (34.29, 0.22), (117.44, 0.56)])


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["doubling", "tsde"])
def test_continuing_agents_without_edges_each_keep_their_own_epochs(schedule):
    river = cp.envs.river_swim(6)
    settings = {"env": river, "steps": 1000, "replications": 200}
    prior, protocol = cp.priors.dirichlet(6, 2, rewards=river.rewards), cp.Continuing(schedule)
    alone = final(cp.simulate(prior, protocol, agents=1, **settings)).values
    apart = cp.simulate(prior, protocol, agents=4, sharing=Network(nx.empty_graph(4)), seed=1, **settings)
    agrees(final(apart), (alone.mean(), alone.std() / np.sqrt(len(alone))))
    assert (apart.data["epochs"] <= cp.diagnostics.epoch_bound(apart)).all()


@pytest.mark.slow
def test_a_sampler_sees_only_what_has_been_shared():
    run = cp.simulate(shared_mean, cp.Episodic(4), agents=3, episodes=6, sharing=Delay(8), checkpoints=[8, 24])
    assert run.health["stages"].values[0, :3].tolist() == [0, 0, 0]
    assert run.health["stages"].values[0, 3] > 0
    assert [run.experience(step=step).visits.sum() for step in (8, 24)] == [0, 3 * 16]


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Delay(3), Rounds(growth=2), Network(nx.path_graph(3), 2)], ids=repr)
def test_news_on_its_way_survives_an_interruption(rule, tmp_path, monkeypatch):
    settings = {"agents": 3, "steps": 20, "replications": 2}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        interrupt_after(patch, 27)
        cp.simulate(SMALL, cp.Continuing(), sharing=rule, resume=tmp_path, **settings)
    resumed = cp.simulate(SMALL, cp.Continuing(), sharing=rule, resume=tmp_path, **settings)
    assert resumed.data.equals(cp.simulate(SMALL, cp.Continuing(), sharing=rule, **settings).data)
    with pytest.raises(ValueError, match="holds work with sharing"):
        cp.simulate(SMALL, cp.Continuing(), resume=tmp_path, **settings)


@pytest.mark.slow
def test_the_command_compares_rules(tmp_path):
    options = "--states 5 --actions 5 --protocol episodic --horizon 10 --episodes 5 --agents 4 --replications 3"
    main(["run", *options.split(), "--sharing", "instant", "rounds:x2", "network:ring:10", "--out", str(tmp_path)])
    assert cp.load(tmp_path / "episodic.nc").settings["sharing"][1] == "Rounds(growth=2)"
    assert "Regret against communication" in (tmp_path / "report.html").read_text()


def test_a_run_tells_apart_graphs_with_equally_many_links():
    run = on_a_line(BANDIT)
    assert run.under(Network(nx.path_graph(3))) is run
    with pytest.raises(ValueError, match="this run's sharing rules are"):
        run.under(Network(nx.star_graph(2)))
