"""Environments as people wrap, share and mask them."""

import threading

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text import FrozenLakeEnv
from test_gymnasium import LIMIT, Corridor, limited

import cpsrl_ppl as cp
from cpsrl_ppl.runners.gymnasium.environments import vectorised
from cpsrl_ppl.runners.gymnasium.numbering import Numbering

PROTOCOL = cp.Episodic(LIMIT)
MODES = list(gym.vector.AutoresetMode)


def counts_of(log):
    counts = np.zeros((5, 2, 5), int)
    np.add.at(counts, tuple(np.transpose(log)), 1)
    return counts


def spawned(makers, **options):
    return gym.vector.AsyncVectorEnv(makers, context="spawn", **options)


def buried():
    return wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(wrappers.OrderEnforcing(Corridor()), 300))


@pytest.mark.parametrize(
    ("make", "horizon"),
    [
        (buried, 300),
        (lambda: buried, 300),
        (lambda: wrappers.TimeLimit(buried(), 500), 300),
        (lambda: wrappers.TimeLimit(gym.make("FrozenLake-v1"), 7), 7),
        (lambda: gym.vector.SyncVectorEnv([buried] * 2), 300),
        (lambda: wrappers.vector.RecordEpisodeStatistics(gym.make_vec("Taxi-v4", 2)), 200),
        pytest.param(lambda: spawned([buried] * 2), 300, marks=pytest.mark.slow),
        (Corridor, 100),
    ],
)
def test_a_time_limit_is_found_among_any_wrappers(make, horizon):
    with vectorised(make(), None, None) as (envs, protocol):
        assert protocol == cp.Episodic(horizon)
        envs.close()


def test_one_instance_for_all_agents_is_copied_or_refused():
    env = limited()
    for source in (lambda: env, lambda: wrappers.OrderEnforcing(env)):
        shared, own = (cp.train(each, agents=3, episodes=5).experience.counts for each in (source, limited))
        np.testing.assert_array_equal(shared, own)
    with pytest.raises(ValueError, match="same environment twice"):
        cp.train(gym.vector.SyncVectorEnv([lambda: env] * 2))
    env.unwrapped.lock = threading.Lock()
    with pytest.raises(ValueError, match="cannot be copied"):
        cp.train(lambda: env)


class InOneBuffer(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space, self.buffer = spaces.MultiDiscrete([4]), np.zeros(1, np.int64)

    def observation(self, observation):
        self.buffer[:] = observation - 10
        return self.buffer


@pytest.mark.parametrize("mode", [None, *MODES])
def test_observations_may_reuse_a_buffer_and_infos_may_be_lists(mode):
    log = []

    def make():
        env = wrappers.TimeLimit(Corridor(log), 2)
        return env if mode is gym.vector.AutoresetMode.SAME_STEP else InOneBuffer(env)

    env = mode and wrappers.vector.DictInfoToList(gym.vector.SyncVectorEnv([make] * 3, autoreset_mode=mode))
    np.testing.assert_array_equal(
        cp.train(env or make, PROTOCOL, agents=3, episodes=10).experience.counts, counts_of(log)
    )


@pytest.mark.parametrize("kind", [gym.vector.SyncVectorEnv, pytest.param(spawned, marks=pytest.mark.slow)])
def test_a_reused_buffer_is_refused_where_the_reset_has_already_overwritten_it(kind):
    envs = kind([lambda: InOneBuffer(limited())] * 2, autoreset_mode="SameStep")
    with pytest.raises(ValueError, match="same array"):
        cp.train(envs)
    envs.close()


class Halved(gym.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward / 2, *rest


class Tagged(gym.Wrapper):
    tag = "it changes nothing"


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.TransformReward(env, lambda reward: 10 * reward),
        lambda env: wrappers.TransformObservation(env, lambda seen: 15 - seen, None),
        lambda env: wrappers.TimeLimit(wrappers.TransformAction(env, lambda action: 3 - action, None), 5),
        lambda env: wrappers.StickyAction(env, 0.2),
        wrappers.Autoreset,
        Halved,
    ],
)
def test_from_gymnasium_refuses_a_wrapper_that_may_change_the_model(wrap):
    with pytest.raises(ValueError, match=r"the wrapper (Transform|Sticky|Autoreset|Halved)\w* may change"):
        cp.MDP.from_gymnasium(wrap(gym.make("FrozenLake-v1")))


def test_from_gymnasium_passes_wrappers_that_change_nothing():
    env = Tagged(wrappers.RecordEpisodeStatistics(gym.make("FrozenLake-v1")))
    assert cp.plan(cp.MDP.from_gymnasium(env), horizon=100).value == pytest.approx(0.7441902878)


class Stock(gym.Env):
    """Action a pays a, but only some are on offer: by the state, and perhaps by chance too."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(4)

    def __init__(self, missed, chance=0.0, as_list=False):
        self.missed, self.chance, self.as_list = missed, chance, as_list

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.show()

    def step(self, action):
        assert self.mask[action], "a masked action was played"
        self.missed.append(np.flatnonzero(self.mask).max() - action)
        seen, info = self.show()
        return seen, float(action), False, False, info

    def show(self):
        state = int(self.np_random.integers(2))
        self.mask = np.array([1, *(self.np_random.random(3) >= self.chance)], np.int8) * [1, 1, 1, state]
        return state, {"admissible_actions": np.flatnonzero(self.mask).tolist()} if self.as_list else {
            "action_mask": self.mask
        }


@pytest.mark.parametrize(
    ("mode", "chance", "as_list", "strategy"),
    [
        *((mode, 0.3, False, "auto") for mode in MODES),
        (MODES[0], 0, True, "auto"),
        *(pytest.param(MODES[2], 0.3, False, name, marks=pytest.mark.slow) for name in ("thompson", "seed", "shared")),
    ],
)
def test_agents_take_the_best_action_that_the_mask_allows(mode, chance, as_list, strategy):
    missed = []
    makers = [lambda: wrappers.TimeLimit(Stock(missed, chance, as_list), 3)] * 2
    training = cp.train(gym.vector.SyncVectorEnv(makers, autoreset_mode=mode), episodes=80, strategy=strategy)
    assert np.mean(missed[-200:]) < 0.2, "random play misses by about 1"
    assert (training.act(0), training.act(1), training.act(1, mask=[1, 1, 0, 0])) == (2, 3, 1)
    np.testing.assert_array_equal(training.coordinator.allowed[:2], [[1, 1, 1, 0], [1, 1, 1, 1]])


def test_no_mask_offers_every_action_again():
    team = cp.Coordinator(cp.priors.dirichlet(2, 2), PROTOCOL, 40)
    assert not team.act([0] * 40, mask=[1, 0]).any()
    team.reset()
    assert team.act([0] * 40).any()


class Lure(gym.Env):
    """Episodes start in 0, where action 0 pays 1 and action 1 ends for nothing. State 1 pays 20, but is rare."""

    observation_space = action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        before, self.state = self.state, int(self.state == action == 0 and self.np_random.random() < 0.02)
        return self.state, 20.0 if before else 1.0 - action, bool(action and not before), False, {}


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
def test_a_continuing_team_learns_where_episodes_start(mode):
    training = cp.train(gym.vector.SyncVectorEnv([Lure] * 4, autoreset_mode=mode), cp.Continuing(), steps=500)
    np.testing.assert_array_equal(training.coordinator.space.initial, [1, 0, 0])
    assert training.act(0) == 0


def test_from_gymnasium_warns_of_a_subclass_with_its_own_step():
    class Generous(FrozenLakeEnv):
        def step(self, action):
            return *(outcome := super().step(action))[:1], 5 * outcome[1], *outcome[2:]

    with pytest.warns(UserWarning, match="Generous has its own step"):
        cp.MDP.from_gymnasium(Generous())


def test_a_mask_may_have_a_part_for_each_dimension():
    actions = Numbering(spaces.MultiDiscrete([2, 3]), "action")
    allowed = actions.elements(np.flatnonzero(actions.flags((np.array([0, 1]), np.array([1, 0, 1])))))
    assert allowed.tolist() == [[1, 0], [1, 2]]


@pytest.mark.parametrize(
    ("mask", "message"), [([0, 0], "allows no action"), ([1], "each of the 2"), ([2, 1], "true or")]
)
def test_a_bad_mask_is_refused(mask, message):
    with pytest.raises(ValueError, match=message):
        cp.Coordinator(cp.priors.dirichlet(2, 2), PROTOCOL).act([0], mask=mask)


def test_the_learning_curve_holds_every_episode():
    training = cp.train(limited, agents=3, episodes=20)
    rewards, curve = training.episodes["reward"], training.curve
    assert np.diff(curve.index, prepend=0) @ curve == pytest.approx(rewards.sum())
    dots, line = cp.figures.learning_curve(training).axes[0].lines
    assert list(dots.get_ydata()) == list(rewards)
    assert line.get_ydata()[-1] == pytest.approx(rewards[-3:].mean())


@pytest.mark.slow
def test_a_team_earns_well_while_it_learns_taxi():
    assert cp.train("Taxi-v4", episodes=100).episodes["reward"].mean() > 0
