"""Compiled code is kept for the next process, and a user's own code and settings are left alone."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from cpsrl_ppl.runtime import cache

CALLS = """
import os, jax, jax.numpy as jnp, numpy as np
from cpsrl_ppl.runtime.arrays import with_float64

def call(name, wrap=lambda function: function, factor=2.0):
    function = lambda x: factor * x
    function.__name__ = name
    return float(wrap(jax.jit(function))(np.float32(3)))
"""

SWEEP = """
import numpyro, numpyro.distributions as dist, numpy as np, cpsrl_ppl as cp

def prior():
    rows = numpyro.sample("rows", dist.Dirichlet(np.ones((3, 2, 3))))
    return cp.MDP(rows, dist.Normal(numpyro.sample("mean", dist.Normal(0, 1).expand([3, 2])), 1.0))

print(cp.simulate(prior, cp.Episodic(3), episodes=2, agents=2).regret.values.tolist())
"""


def python(code, home, **settings):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(home)} | settings
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def names_in(folder):
    return sorted(path.name.split("-")[0] for path in folder.glob("jit_*"))


def test_only_our_calls_use_our_folder_and_a_users_own_settings_win(tmp_path):
    code = f"""
before = dict(jax.config.values)
call("ours", with_float64), call("theirs")
assert call("ours", with_float64, 5.0) == 15
assert jax.config.values == before

jax.config.update("jax_enable_compilation_cache", False)
call("disabled", with_float64)
jax.config.update("jax_enable_compilation_cache", True)

jax.config.update("jax_compilation_cache_dir", {str(tmp_path / "own")!r})
call("too_quick", with_float64)
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
call("moved", with_float64), call("later")
"""
    python(CALLS + code, tmp_path)
    assert names_in(tmp_path / "cpsrl-ppl") == ["jit_ours", "jit_ours"]
    assert names_in(tmp_path / "own") == ["jit_later", "jit_moved"]


def test_a_folder_that_cannot_be_made_is_an_empty_cache(tmp_path):
    (tmp_path / "file").touch()
    store = cache.Store(tmp_path / "file" / "cpsrl-ppl")
    store.put("key", b"code")
    assert store.get("key") is None


def test_a_reader_never_sees_part_of_an_entry(tmp_path):
    entry = os.urandom(2**21)

    def write_and_read(_):
        cache.Store(tmp_path).put("key", entry)
        return cache.Store(tmp_path).get("key") == entry

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(write_and_read, range(40)))
    assert os.listdir(tmp_path) == ["key"]


def test_a_full_cache_loses_what_was_used_longest_ago(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 25)
    store = cache.Store(tmp_path)
    for time, key in enumerate("ab"):
        store.put(key, bytes(10))
        os.utime(tmp_path / key, (time, time))
    store.get("a")
    store.put("c", bytes(10))
    assert sorted(os.listdir(tmp_path)) == ["a", "c"]


@pytest.fixture(scope="module")
def hash_seeds():
    """One for each order of a normal distribution's fields, with the unsorted one first."""
    orders = {python("print({'loc', 'scale'})", "/", PYTHONHASHSEED=str(seed)): str(seed) for seed in range(20)}
    return orders["{'scale', 'loc'}\n"], orders["{'loc', 'scale'}\n"]


@pytest.mark.slow
def test_a_second_script_compiles_nothing_whatever_order_python_gives_to_sets(tmp_path, hash_seeds):
    def play(seed):
        printed = python(SWEEP, tmp_path, PYTHONHASHSEED=seed)
        return printed, {path.name: path.stat().st_ino for path in (tmp_path / "cpsrl-ppl").iterdir()}

    assert play(hash_seeds[0]) == play(hash_seeds[1])
    assert "jit_advance" in names_in(tmp_path / "cpsrl-ppl")


@pytest.mark.slow
@pytest.mark.parametrize(
    "rebuild",
    ["functools.partial(jax.tree.unflatten, *jax.tree.flatten(make())[::-1])", "jax.jit(make)"],
)
def test_a_distribution_that_was_flattened_before_our_import_is_still_rebuilt(tmp_path, hash_seeds, rebuild):
    code = f"""
import functools, jax, numpyro.distributions as dist
make = lambda: dist.Normal(5.0, 2.0)
(rebuild := {rebuild})()
import cpsrl_ppl
assert rebuild().loc == 5
"""
    python(code, tmp_path, PYTHONHASHSEED=hash_seeds[0])
