"""A result depends on its own prior alone, and not on what the process ran before."""

import ast
import pickle
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cpsrl_ppl as cp
from cpsrl_ppl.inference.latents import Latents
from cpsrl_ppl.inference.prior import compile_prior
from cpsrl_ppl.runners.compiled.truth import draw_from
from cpsrl_ppl.runtime.arrays import with_float64
from cpsrl_ppl.runtime.streams import Stream
from cpsrl_ppl.sampling.density import TemperedDensity


def test_a_prior_runs_with_the_array_as_it_is_now():
    logits = np.zeros((7, 3, 7))

    def prior():
        sharpness = numpyro.sample("sharpness", dist.LogNormal(0.0, 0.01))
        return cp.MDP(jax.nn.softmax(sharpness * logits), np.zeros((7, 3)))

    for target in (0, 1):
        logits[:] = 4 * np.eye(7)[target]
        rows = cp.fit(prior, cp.Experience.from_counts(np.zeros((7, 3, 7)))).sample(8).transitions
        assert rows[..., target].mean() == pytest.approx(np.exp(4) / (np.exp(4) + 6), abs=0.01)


NOTHING = cp.Experience.from_counts(np.zeros((3, 2, 3)))
STAY = np.full((3, 2, 3), 1 / 3)


def level():
    return numpyro.sample("level", dist.Normal(0.0, 1.0))


def with_constant(constant, place):
    """A prior in which one constant is read directly, within a compiled function or loop, or by a site."""

    def prior():
        def read(x):
            return x + (jnp.sin(x) * constant).sum()

        x = numpyro.sample("level", dist.Normal(np.sum(constant) if place == "site" else 0.0, 1.0))
        if place == "factor":
            numpyro.factor("tilt", read(x))
        ways = {
            "direct": read,
            "jit": jax.jit(read),
            "loop": lambda x: jax.lax.fori_loop(0, 1, lambda _, x: read(x), x),
            "branch": lambda x: jax.lax.cond(x > -9, read, lambda x: x, x),
        }
        return cp.MDP(STAY, dist.Normal(ways.get(place, lambda x: x)(x), np.ones((3, 2))))

    return prior


@with_float64
def log_density_and_mean(prior):
    """Through compiled code, as a sampler gets them."""
    point = compile_prior(prior, "nuts").model.latents.at(np.array([0.5]))
    return float(point.log_prior + point.log_factor), float(np.ravel(point.rewards.mean().mean)[0])


@settings(max_examples=20)
@given(
    size=st.sampled_from([0, 1, 3, 200, 70_000]),
    place=st.sampled_from(["direct", "jit", "loop", "branch", "site", "factor"]),
    change=st.sampled_from([1e-9, 1.0]),
    seed=st.integers(0, 99),
)
def test_priors_that_differ_in_one_constant_each_give_their_own_numbers(size, place, change, seed):
    rng = np.random.default_rng(seed)
    first = rng.normal(size=size) / size if size else rng.normal()
    second = first + change * (np.arange(size) == rng.integers(size) if size else 1)
    for constant in (first, second):
        read = 0.5 + np.sin(0.5) * np.sum(constant)
        density = stats.norm.logpdf(0.5, np.sum(constant) * (place == "site")) + read * (place == "factor")
        expected = density, 0.5 if place in ("site", "factor") else read
        np.testing.assert_allclose(log_density_and_mean(with_constant(constant, place)), expected, rtol=0, atol=1e-12)


FAMILIES = {dist.Laplace: stats.laplace, dist.Gumbel: stats.gumbel_r, dist.Logistic: stats.logistic}


@settings(max_examples=6)
@given(st.permutations(list(FAMILIES)), st.booleans())
@with_float64
def test_priors_that_differ_in_one_class_each_give_their_own_numbers(families, in_rewards):
    seen = cp.Experience.from_transitions([0], [0], [2.0], [0], shape=(3, 2))
    for family in families[:2]:
        site, paid = (dist.Laplace, family) if in_rewards else (family, dist.Laplace)

        def prior(site=site, paid=paid):
            return cp.MDP(STAY, paid(numpyro.sample("level", site(0.0, 1.0)), np.ones((3, 2))))

        model = compile_prior(prior).model
        density = TemperedDensity.of(model, model.trimmed(seen), model.trimmed(seen), True)
        found = -density.chains_at(np.array([[0.5]]), 1.0).potential
        assert found[0] == pytest.approx(FAMILIES[site].logpdf(0.5) + FAMILIES[paid].logpdf(2.0, 0.5))


def test_priors_of_one_shape_share_their_compiled_code():
    log_density_and_mean(with_constant(np.ones(200), "direct"))
    compiled = Latents.at._cache_size()
    log_density_and_mean(with_constant(np.arange(200.0), "direct"))
    assert Latents.at._cache_size() == compiled


def test_a_prior_runs_once_and_its_posterior_is_deaf_to_later_edits():
    centre, start, setting, calls = np.zeros((3, 2)), np.array([1.0, 0, 0]), {"scale": 1.0}, []

    class Own(dist.Normal):
        @property
        def mean(self):
            return self.loc * setting["scale"]

    def prior():
        calls.append(1)
        mean = numpyro.deterministic("mean", jax.lax.fori_loop(0, 1, lambda _, x: x + centre, level() + centre))
        return cp.MDP(STAY, Own(mean, 1.0), start)

    posterior = cp.fit(prior, NOTHING)
    centre += 100
    start[:], setting["scale"] = [0, 1, 0], 50.0
    for each in (posterior, pickle.loads(pickle.dumps(posterior))):
        mdps, sites = each.sample(8), each.sample_sites(8)
        np.testing.assert_allclose(mdps.mean_rewards, np.broadcast_to(sites["level"][:, None, None], (8, 3, 2)))
        np.testing.assert_allclose(mdps.mean_rewards, sites["mean"])
        assert mdps.initial.tolist() == [1, 0, 0]
    assert len(calls) == 1  # pickling traces a copy of the function
    assert cp.fit(prior, NOTHING).sample(8).mean_rewards.mean() == pytest.approx(200 * 50, rel=0.02)


def test_a_strategy_runs_with_its_variables_as_they_are_now():
    favoured = np.zeros(2)

    @dataclass(frozen=True)
    class Biased(cp.Strategy):
        name = "biased"

        def world(self, view, key):
            world = view.sample(key)
            return replace(world, rewards=world.rewards + 1e3 * jnp.asarray(favoured))

    for action in (0, 1):
        favoured[:] = np.eye(2)[action]
        assert cp.Coordinator(cp.priors.dirichlet(3, 2), cp.Episodic(1), strategy=Biased()).act(0) == action


ZEROS = cp.priors.dirichlet(3, 2, 1 - np.eye(3)[:, None])


@pytest.mark.parametrize("validates", [False, True])
def test_a_users_handlers_and_settings_neither_reach_a_prior_nor_change(validates, monkeypatch):
    monkeypatch.setattr(dist.Distribution, "_validate_args", validates)
    expected, handlers = cp.fit(ZEROS, NOTHING).sample(1).mean_rewards, numpyro.handlers
    with handlers.trace() as seen, handlers.seed(rng_seed=0), handlers.scale(scale=3.0), numpyro.plate("many", 7):
        with handlers.substitute(data={"mean_reward": np.zeros((3, 2))}):
            found = cp.fit(ZEROS, NOTHING).sample(1).mean_rewards
        numpyro.sample("own", dist.Normal())
    np.testing.assert_array_equal(found, expected)
    assert list(seen) == ["many", "own"]
    assert dist.Normal()._validate_args == validates


def test_another_thread_keeps_its_own_handlers_and_checks_while_a_prior_is_traced(monkeypatch):
    monkeypatch.setattr(dist.Distribution, "_validate_args", True)
    turns = threading.Barrier(2, timeout=60)

    def prior():
        with numpyro.plate("pairs", 2):
            turns.wait()
            turns.wait()
            mean = numpyro.sample("mean", dist.Normal().expand([3, 2]))
        return cp.MDP(STAY, dist.Normal(mean, 1.0))

    with ThreadPoolExecutor(1) as pool:
        routes = pool.submit(cp.routes, prior)
        turns.wait()
        with numpyro.handlers.trace() as seen, numpyro.handlers.seed(rng_seed=0):
            numpyro.sample("own", dist.Normal())
            with pytest.raises(ValueError, match="invalid scale"):
                dist.Normal(0.0, -1.0)
            turns.wait()
            assert list(routes.result().index) == ["mean"]
    assert {name: site["value"].shape for name, site in seen.items()} == {"own": ()}


def test_no_private_name_of_a_library_is_imported_with_the_package():
    for path in Path(cp.__file__).parent.rglob("*.py"):
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.Import) or (isinstance(node, ast.ImportFrom) and not node.level):
                assert not re.search(r"[. ]_[a-zA-Z]", ast.unparse(node)), path


def test_no_two_streams_or_indices_give_the_same_numbers():
    paths = [(stream, seed, *rest) for stream in Stream for seed in (0, 1) for rest in ((0,), (1,), (0, 1))]
    paths += [(stream, seed) for stream in Stream if stream is not Stream.TRUE_MDP for seed in (0, 1)]
    assert len({stream.generator(*rest).random() for stream, *rest in paths}) == len(paths)
    assert len({tuple(jax.random.key_data(stream.key(*rest)).tolist()) for stream, *rest in paths}) == len(paths)


def test_a_posterior_does_not_start_from_the_truth():
    """Without data the chains stay where they started."""

    def prior():
        numpyro.sample("idle", dist.Normal())
        return cp.MDP(STAY, np.zeros((3, 2)))

    compiled = compile_prior(prior)
    truths = {with_float64(draw_from)(compiled, 0, replication).position.item() for replication in range(4)}
    posterior = cp.fit(prior, NOTHING)
    assert not truths & {*posterior._fitted.state.chains.position.ravel(), *posterior.sample_sites(256)["idle"]}


def test_a_live_team_keeps_its_strategys_arrays_as_they_were_when_it_was_made():
    bonus = np.zeros(2)

    @dataclass(frozen=True)
    class Lured(cp.Strategy):
        name = "lured"
        scale: np.ndarray

        def world(self, view, key):
            world = view.sample(key)
            return replace(world, rewards=0 * world.rewards + bonus * self.scale)

    teams = []
    for bonus[:], scale in [([0, 1], [1, 1]), ([1, 0], [1, 1]), ([1, 0], [-1, 1])]:
        teams.append(cp.Coordinator(cp.priors.dirichlet(3, 2), cp.Episodic(horizon=1), strategy=Lured(np.array(scale))))
    assert [team.act(0) for team in teams] == [1, 0, 1]
    with pytest.raises(ValueError, match="has changed since this team was made"):
        pickle.dumps(teams[0])
