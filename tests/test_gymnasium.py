"""`cp.train`, against the environments' own records and published tables."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from hypothesis import given
from hypothesis import strategies as st

import cpsrl_ppl as cp
from cpsrl_ppl.runners.gymnasium.numbering import Numbering

LIMIT = 4


class Corridor(gym.Env):
    """Four cells, from 10 up. Action 6 may move on, and leaving the last cell terminates, in a cell of normal play."""

    def __init__(self, log=None, unit=1.0):
        self.observation_space, self.action_space = spaces.Discrete(4, start=10), spaces.Discrete(2, start=5)
        self.log, self.unit = [] if log is None else log, unit

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = int(self.np_random.integers(2))
        return 10 + self.cell, {}

    def step(self, action):
        before, self.cell = self.cell, self.cell + int(action == 6 and self.np_random.random() < 0.9)
        self.log.append((before, action - 5, self.cell))
        return 10 + self.cell % 4, self.unit * (self.cell == 4), self.cell == 4, False, {}


def limited(log=None, unit=1.0):
    return gym.wrappers.TimeLimit(Corridor(log, unit), LIMIT)


def vector(mode):
    return lambda log: gym.vector.SyncVectorEnv([lambda: limited(log)] * 3, autoreset_mode=mode)


@pytest.mark.parametrize(
    "make",
    [
        *(vector(mode) for mode in gym.vector.AutoresetMode),
        lambda log: lambda: Corridor(log),
        lambda log: gym.wrappers.Autoreset(limited(log)),
    ],
    ids=[*(mode.name for mode in gym.vector.AutoresetMode), "function", "single"],
)
def test_the_team_learns_exactly_the_steps_that_were_taken(make):
    log = []
    training = cp.train(make(log), cp.Episodic(LIMIT), episodes=20)
    counts = np.zeros((5, 2, 5), int)
    np.add.at(counts, tuple(np.transpose(log)), 1)
    np.testing.assert_array_equal(training.experience.counts, counts)

    episodes = training.episodes
    assert 0 <= len(episodes) - 20 * training.coordinator.agents < training.coordinator.agents
    assert episodes["reward"].sum() == episodes["terminated"].sum() == counts[..., 4].sum() > 0
    assert (episodes["length"][~episodes["terminated"]] == LIMIT).all()
    assert training.act(13) == 6


def test_the_units_of_reward_change_nothing():
    small, large = (cp.train(lambda u=u: limited(unit=u), cp.Episodic(LIMIT), steps=60) for u in (2.0**-30, 2.0**30))
    np.testing.assert_array_equal(small.experience.counts, large.experience.counts)


def test_a_team_learns_frozen_lake_without_seeing_its_table():
    class Sealed(gym.Env):
        def __init__(self):
            inner = gym.make("FrozenLake-v1")
            self.observation_space, self.action_space = inner.observation_space, inner.action_space
            self.reset, self.step = inner.reset, inner.step

    policy, table = cp.train(Sealed, episodes=60).policy, gym.make("FrozenLake-v1").unwrapped.P
    values = np.zeros(16)
    for rule in policy[::-1]:
        values = [sum(p * (r + (not end) * values[t]) for p, t, r, end in table[s][rule[s]]) for s in range(16)]
    assert values[0] > 0.9 * 0.7441902878


def test_ctrl_c_returns_what_was_learnt_and_training_can_go_on_from_it():
    class Interrupted(Corridor):
        def step(self, action):
            if len(self.log) == 9:
                raise KeyboardInterrupt
            return super().step(action)

    with pytest.warns(UserWarning, match="interrupted"):
        first = cp.train(Interrupted(), cp.Episodic(LIMIT))
    assert cp.train(Corridor(), cp.Episodic(LIMIT), steps=5, experience=first.experience).experience.visits.sum() == 14


SPACES = st.recursive(
    st.sampled_from(
        [
            spaces.Discrete(3, start=-1),
            spaces.MultiDiscrete([[2], [3]], start=[[1], [0]]),
            spaces.MultiBinary(2),
            spaces.Box(-1, 0, (2,), np.int8),
        ]
    ),
    lambda parts: st.lists(parts, min_size=1, max_size=2).flatmap(
        lambda some: st.sampled_from([spaces.Tuple(some), spaces.Dict(dict(zip("ba", some, strict=False)))])
    ),
    max_leaves=3,
)


@given(SPACES)
def test_every_element_of_a_discrete_space_has_its_own_index(space):
    numbering = Numbering(space, "observation")
    batch, batched = numbering.elements(np.arange(numbering.size)), gym.vector.utils.batch_space(space, numbering.size)
    np.testing.assert_array_equal(numbering.indices(batch), np.arange(numbering.size))
    for i, element in enumerate(gym.vector.utils.iterate(batched, batch)):
        assert element in space
        assert data_equivalence(numbering.elements(i), element)
    space.seed(0)
    for sample in (space.sample() for _ in range(5)):
        again = numbering.elements(numbering.indices(sample).item())
        np.testing.assert_array_equal(spaces.flatten(space, again), spaces.flatten(space, sample))


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        ("CartPole-v1", {}, "observation space must be discrete"),
        ("Nowhere-v0", {}, "cannot make 'Nowhere-v0'"),
        (7, {}, "env must be"),
        (Corridor, {"episodes": 1, "steps": 1}, "not both"),
        (Corridor, {"protocol": cp.Continuing()}, "needs steps="),
        (Corridor, {"prior": cp.priors.dirichlet(3, 2)}, "needs 4 or 5 states"),
        (vector("NextStep")([]), {"agents": 2}, "holds 3"),
    ],
)
def test_bad_arguments_are_refused(env, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cp.train(env, **options)
