"""One rule for endings, whichever way the steps come in."""

import pickle

import gymnasium
import numpy as np
import pandas as pd
import pytest

import cpsrl_ppl as cp

NAMES = ["start", "middle", "win", "lose"]
TERMINAL = np.array([False, False, True, True])
SUPPORT = np.ones((4, 2, 4), bool)
SUPPORT[:, 0, 3] = False  # action 0 cannot lose
PRIOR = cp.priors.dirichlet(4, 2, support=SUPPORT, terminal=TERMINAL, state_names=NAMES)


def from_log(action, after):
    rows = [("middle", 0, 0.0, "start", False), ("start", action, 1.0, NAMES[after], True)]
    log = pd.DataFrame(rows, columns=["state", "action", "reward", "next_state", "terminated"])
    return cp.fit(PRIOR, cp.read_log(log)).experience


def live(action, after):
    team = cp.Coordinator(PRIOR, cp.Episodic(3))
    team.observe([1, 0], [0, action], [0.0, 1.0], [0, after], terminated=[False, True])
    return team.experience


@pytest.mark.parametrize("enter", [from_log, live])
def test_an_ending_leads_to_the_terminal_state_that_it_names_or_else_the_only_possible_one(enter):
    assert enter(1, 2).counts[0, 1].tolist() == [0, 0, 1, 0]
    assert enter(1, 3).counts[0, 1].tolist() == [0, 0, 0, 1]
    assert enter(0, 1).counts[0, 0].tolist() == [0, 0, 1, 0]
    with pytest.raises(ValueError, match="could end it in 'win' or 'lose'"):
        enter(1, 1)


class Corridor(gymnasium.Env):
    """Observes the step. Its reward keeps growing, so that the default prior is refitted in mid-episode."""

    observation_space, action_space, reward = gymnasium.spaces.Discrete(6), gymnasium.spaces.Discrete(2), 1.0

    def reset(self, *, seed=None, options=None):
        self.position = 0
        return 0, {}

    def step(self, action):
        self.position, self.reward = self.position + 1, 2 * self.reward
        return self.position, self.reward, False, False, {}


def test_refitting_the_default_prior_leaves_agents_where_they_are_in_their_episodes(monkeypatch):
    act, stages = cp.Coordinator.act, []

    def noting_the_stage(self, states, **options):
        actions = act(self, states, **options)
        stages.append((self._team.stage[0] - 1, states[0]))
        return actions

    monkeypatch.setattr(cp.Coordinator, "act", noting_the_stage)
    training = cp.train(Corridor(), cp.Episodic(5), episodes=2)
    assert stages == [(step, step) for step in range(5)] * 2
    assert training.coordinator.epochs == 10
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(training)).policy, training.policy)


def test_a_continuing_teams_own_log_can_seed_another():
    prior = cp.priors.dirichlet(3, 1, terminal=np.array([False, False, True]))
    steps = pd.DataFrame({"state": [0, 1, 2], "action": 0, "reward": [1.0, 2.0, 0.0], "next_state": [1, 2, 0]})
    live = cp.Coordinator(prior, cp.Continuing())
    live.observe(*(steps[name].values for name in steps))
    seeded = cp.Coordinator(prior, cp.Continuing(), experience=cp.read_log(steps))
    assert seeded.experience.visits.tolist() == live.experience.visits.tolist() == [[1], [1], [0]]
