"""Limits on memory and cores are a container's own, and are checked before anything is allocated."""

import functools
import threading
import tracemalloc

import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import cpsrl_ppl as cp
from cpsrl_ppl.runtime import limits
from cpsrl_ppl.runtime.parallel import on_cores

GB = 10**9
VERSION_2 = {
    "cgroup": "0::/pod/job",
    "pod/memory.max": 2 * GB,
    "pod/job/memory.max": "max",
    "pod/job/cpu.max": "50 100",
}
VERSION_1 = {
    "cgroup": "3:memory:/host/path\n2:cpu,cpuacct:/host/path\n0::/",
    "memory/memory.limit_in_bytes": 2 * GB,
    "cpu/cpu.cfs_quota_us": 100_000,
    "cpu/cpu.cfs_period_us": 100_000,
}


@pytest.fixture(params=[VERSION_1, VERSION_2])
def container(request, tmp_path, monkeypatch):
    """Of 2 GB and one core."""
    for name, text in request.param.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "cgroup")
    monkeypatch.setattr(limits, "_CGROUPS", tmp_path)
    for name in ("memory", "_container_cores"):
        monkeypatch.setattr(limits, name, functools.cache(getattr(limits, name).__wrapped__))


def test_a_containers_limits_are_read(container):
    assert (limits.memory(), limits.cores()) == (2 * GB, 1)


def expanded_prior():
    return cp.MDP(numpyro.sample("rows", dist.Dirichlet(np.ones(6000)).expand([6000, 5])), np.zeros((6000, 5)))


@pytest.mark.parametrize(
    "job",
    [
        lambda: cp.priors.dirichlet(6000, 5),
        lambda: cp.routes(expanded_prior),
        lambda: cp.envs.random_mdp(6000, 5),
        lambda: cp.envs.river_swim(20_000).transitions,
        lambda: cp.Experience.from_transitions([0], [0], [0.0], [0], shape=(6000, 5)),
        lambda: cp.Coordinator(cp.priors.dirichlet(3, 2), cp.Episodic(10), agents=10**8),
        lambda: cp.simulate(cp.priors.dirichlet(3, 2), cp.Episodic(10), agents=10**8, episodes=1),
        lambda: cp.fit(cp.priors.dirichlet(3, 2), cp.Experience.from_counts(np.ones((3, 2, 3)))).to_datatree(10**7),
    ],
)
def test_work_that_would_not_fit_is_refused_before_it_is_allocated(container, job):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=r"needs about .* and 2\.0 GB is the most"):
            job()
        assert tracemalloc.get_traced_memory()[1] < GB / 10
    finally:
        tracemalloc.stop()


def test_a_user_can_cap_the_cores(monkeypatch):
    monkeypatch.setenv("CPSRL_CORES", "1")
    assert set(on_cores(lambda _: threading.get_ident(), range(8))) == {threading.get_ident()}
    monkeypatch.setenv("CPSRL_CORES", "none")
    with pytest.raises(ValueError, match="CPSRL_CORES must be a whole number"):
        limits.cores()
