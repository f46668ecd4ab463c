"""The strategies that plan in the posterior mean. Comparisons of regret fail by chance less than once in 10⁴ each."""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from scipy import stats
from test_strategies import logged

import cpsrl_ppl as cp
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.planning import finite
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.team.strategies import Auto, Scouts
from cpsrl_ppl.team.strategies.mean import MeanMDP

EXPERIENCE = cp.Experience.from_transitions(*logged(0, 40), shape=(3, 2))
VALUES = np.array([0.0, 3.0, -1.0])


def with_rewards(site, family):
    def prior():
        rows = numpyro.sample("rows", dist.Dirichlet(jnp.full((3, 2, 3), 0.4)))
        return cp.MDP(rows, family(numpyro.sample("site", site)))

    return prior


def tied():
    rows = numpyro.sample("rows", dist.Dirichlet(jnp.ones((2, 3))))
    mean = numpyro.sample("mean", dist.Normal(0.0, 1.0).expand([2]))
    return cp.MDP(jnp.broadcast_to(rows, (3, 2, 3)), dist.Normal(jnp.broadcast_to(mean, (3, 2)), 2.0))


def sampled():
    lean = numpyro.sample("lean", dist.Normal(0.0, 1.0))
    rows = numpyro.sample("rows", dist.Dirichlet(20 * jnp.ones((3, 2, 1)) * jax.nn.softmax(lean * np.arange(3))))
    return cp.MDP(rows, dist.Normal(numpyro.sample("mean", dist.Normal(lean, 0.2).expand([3, 2])), 1.0))


@pytest.mark.parametrize(
    "prior",
    [
        cp.priors.dirichlet(3, 2, 0.4, "bernoulli"),
        cp.priors.dirichlet(3, 2, 0.4, np.arange(18.0).reshape(3, 2, 3) ** 2),
        tied,
        pytest.param(with_rewards(dist.Gamma(2.0, 1.0).expand([3, 2]), dist.Poisson), marks=pytest.mark.slow),
        pytest.param(sampled, marks=pytest.mark.slow),
    ],
)
@with_float64
def test_the_mean_mdp_has_the_moments_of_posterior_draws(prior):
    posterior, compiled = cp.fit(prior, EXPERIENCE), compile_prior(prior)
    draws, model = posterior.sample(8000), jax.device_put(compiled.model)
    positions = posterior.sample_sites(2000)["lean"][:, None] if model.latents else np.zeros((1, 0))
    given = model.given(jax.device_put(model.trimmed(compiled.accept(EXPERIENCE))))
    at_each = jax.vmap(lambda given, at: MeanMDP.of(cp.strategies.View.of(given, at, False)), (None, 0))
    mean = jax.jit(lambda *arguments: at_each(*arguments).pooled())(given, positions)
    rows = draws.transitions
    np.testing.assert_allclose(mean.world.expected(VALUES), (rows @ VALUES).mean(0), atol=0.05)
    np.testing.assert_allclose(abs(mean.world.rewards - draws.mean_rewards.mean(0)) / mean.spread, 0, atol=0.12)
    np.testing.assert_allclose(mean.spread, draws.mean_rewards.std(0), rtol=0.12)
    if model.rewards and not model.knows_rewards:
        np.testing.assert_allclose(mean.skew, stats.skew(draws.mean_rewards), atol=0.2)
    spread_of_rows = rows.mean(0) * (1 - rows.mean(0))
    np.testing.assert_allclose(mean.doubt, rows.var(0).sum(-1) / spread_of_rows.sum(-1), rtol=0.15)


@with_float64
def test_planning_on_observed_edges_equals_planning_in_the_dense_mean():
    S, rng = 200, np.random.default_rng(0)
    states = np.r_[rng.integers(S, size=4000), np.zeros(500, int)]  # more edges than one chunk, and one long row
    experience = cp.Experience.from_transitions(
        states, rng.integers(2, size=4500), rng.normal(size=4500), rng.integers(S, size=4500), shape=(S, 2)
    )
    pay = rng.normal(size=(S, 2))
    prior = compile_prior(cp.priors.dirichlet(S, 2, 1 / S, pay))
    mean_of = jax.jit(lambda model, seen: MeanMDP.of(cp.strategies.View.of(model.given(seen), np.zeros(0), False)))
    world = mean_of(prior.model, prior.model.trimmed(prior.accept(experience))).world
    assert world.weights.shape == (S, 2, 1)
    rows = (experience.counts + 1 / S) / (experience.visits[..., None] + 1)
    exact = cp.plan(cp.MDP(rows, pay), horizon=6)
    np.testing.assert_array_equal(jax.jit(finite.best_policy, static_argnums=1)(world, 6)[0], exact.policy)
    np.testing.assert_allclose(world.expected(jnp.array(exact.values)), rows @ exact.values)


def test_auto_halves_the_regret_in_the_river_and_the_run_says_what_it_chose(tmp_path):
    river = cp.envs.river_swim()
    settings = {"agents": [1, 16], "episodes": 60, "replications": 40, "strategy": ["thompson", "auto"]}
    run = cp.simulate(cp.priors.like(river), cp.Episodic(20), env=river, **settings)
    regret = run.summary()["regret"]
    assert (regret["auto"] < 0.55 * regret["thompson"]).all()
    run.save(tmp_path / "run.nc")
    assert cp.load(tmp_path / "run.nc").settings["strategies"]["auto"] == repr(Scouts())


def test_a_team_tries_every_corridor_at_once_and_then_leaves_the_exploring_to_few():
    means = np.zeros((1, 8))
    team = cp.Coordinator(cp.priors.dirichlet(1, 8), cp.Episodic(1), 64, strategy="auto")
    assert np.bincount(team.act([0] * 64), minlength=8).min() >= 6
    means[0, 3], known = 1.5, np.repeat(np.arange(7), 50)  # action 7 is still untried
    team.observe(0 * known, known, means[0, known], 0 * known)
    taken = np.bincount(team.act([0] * 64), minlength=8)
    assert taken[3] + taken[7] == 64
    assert 1 <= taken[7] <= 8


def played(team, pay, steps):
    """In a ring of three states, where action 1 moves on."""
    states, taken = np.zeros(team.agents, int), []
    for _ in range(steps):
        taken.append(actions := team.act(states))
        team.observe(states, actions, pay[states, actions], after := (states + actions) % 3)
        states = after
    return np.array(taken)


PAY = np.array([[0.25, 0], [0, -0.25], [1, 0]])


def test_the_units_of_reward_change_nothing():
    teams = [cp.Coordinator(cp.priors.scale_free(3, 2), cp.Continuing(), 3, strategy="auto") for _ in range(2)]
    small, large = (played(team, unit * PAY, 40) for team, unit in zip(teams, (2.0**-40, 2.0**40), strict=True))
    np.testing.assert_array_equal(small, large)
    assert teams[0].experience.visits.argmax() == PAY.argmax()


def test_a_saved_team_carries_on_alike(tmp_path):
    prior = cp.priors.scale_free(3, 2)
    team = cp.Coordinator(prior, cp.Continuing(), 3, strategy="auto")
    played(team, PAY, 5)
    team.act([2, 2, 2], mask=[0, 1])
    team.save(tmp_path / "team.npz")
    loaded = cp.Coordinator.load(tmp_path / "team.npz", prior)
    np.testing.assert_array_equal(played(loaded, PAY, 30), played(team, PAY, 30))
    assert loaded.chosen_strategy == team.chosen_strategy == Scouts(interval=1)


@pytest.mark.slow
@pytest.mark.parametrize("crowd", [1, 200])
def test_a_service_finds_the_best_action_and_follows_a_change(crowd):
    options = {"strategy": "auto", "synchronous": True, "half_life": 60 * crowd}
    team, rng = cp.Coordinator(cp.priors.scale_free(1, 3), cp.Episodic(1), **options), np.random.default_rng(0)
    for means in (np.array([0, 1.0, 0.2]), np.array([0, 0.2, 1.0])):
        taken = []
        for _ in range(400):
            decisions = team.decide(np.arange(crowd), 0)
            team.report(decisions.id, rng.normal(means[decisions.action], 0.3), 0)
            taken.append(decisions.action)
        assert np.mean(np.array(taken[-150:]) == means.argmax()) > 0.8  # alone, visits that are owed take 15%


@pytest.mark.slow
def test_auto_beats_thompson_with_groups_and_late_news():
    settings = {"agents": 12, "episodes": 30, "replications": 30, "strategy": ["thompson", "auto"]}
    rule = cp.sharing.Delay(3)
    run = cp.simulate(cp.priors.pooled(3, 2, 3), cp.Episodic(5), **settings | {"replications": 8})
    late = cp.simulate(cp.priors.dirichlet(4, 3), cp.Episodic(5), sharing=rule, **settings)
    for each in (run, late):
        regret = each.summary()["regret"]
        assert regret["auto"].item() < regret["thompson"].item()


@pytest.mark.slow
def test_one_agent_earns_3400_on_chain_within_its_bound_on_epochs():
    chain = cp.envs.chain()
    prior = cp.priors.dirichlet(5, 2, 1 / 5, chain.reward_model, initial=chain.initial)
    run = cp.simulate(prior, cp.Continuing(), agents=1, steps=1000, env=chain, strategy="auto", replications=1500)
    assert 1000 * cp.plan(chain).value - run.realised_regret.isel(step=-1).mean() > 3400
    assert (run.epochs <= cp.diagnostics.epoch_bound(run).max()).all()


@pytest.mark.slow
def test_exploration_is_deep():
    """Random play needs 2¹⁴ episodes, and there are 210 pairs."""
    sea = cp.envs.deep_sea(14)
    run = cp.simulate(cp.priors.like(sea), cp.Episodic(14), agents=1, episodes=200, env=sea, strategy="auto")
    assert run.regret.diff("step")[0, -20:].mean() < 0.2


@pytest.mark.slow
def test_a_users_subclass_of_scouts_runs():
    @dataclass(frozen=True)
    class Contrary(Scouts):
        def world(self, view, key):
            world = super().world(view, key)
            return replace(world, rewards=world.rewards + jnp.array([0, 1e6]))

    team = cp.Coordinator(cp.priors.scale_free(3, 2), cp.Continuing(), 3, strategy=Contrary())
    assert played(team, PAY, 10).all()


@pytest.mark.parametrize("make", [lambda: Auto(steps=0), lambda: Scouts(optimism=-1), lambda: Scouts(patience=2)])
def test_bad_settings_are_refused(make):
    with pytest.raises(ValueError, match=r"steps|optimism|patience"):
        make()


def test_the_published_values_of_the_classic_problems():
    assert cp.plan(cp.envs.chain(), horizon=1000).value == pytest.approx(3665.8, abs=0.05)
    assert cp.plan(cp.envs.double_loop(), horizon=1000).value == pytest.approx(400)
    assert cp.plan(cp.envs.double_loop(), horizon=1000, policy=[0] * 9).value == pytest.approx(200)


def test_wet_chicken_follows_its_equation_of_motion():
    """x' = round(x + dx + 0.6 y + τ (3.5 - 0.6 y)) with τ uniform in ±1, on a fine grid of τ."""
    river, turbulence = cp.envs.wet_chicken(), np.linspace(-1, 1, 20_001)
    for state, (action, (dx, dy)) in zip(
        range(25), [*enumerate([(0, 0), (-1, 0), (-2, 0), (0, -1), (0, 1)])] * 6, strict=False
    ):
        x, y = divmod(state, 5)
        after = np.round(x + dx + 0.6 * y + turbulence * (3.5 - 0.6 * y)).clip(0).astype(int)
        states = np.where(after > 4, 0, 5 * after + np.clip(y + dy, 0, 4))
        np.testing.assert_allclose(
            river.transitions[state, action], np.bincount(states, minlength=25) / 20_001, atol=1e-3
        )
        assert river.mean_rewards[state, action] == pytest.approx(np.mean(states // 5), abs=1e-3)
