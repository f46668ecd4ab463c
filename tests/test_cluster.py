"""Sweeps and the live coordinator on a real Ray cluster of two nodes, which these tests start on loopback."""

import gc
import ipaddress
import os
import signal
import sys
import threading
import uuid

import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import ray
import test_service
import xarray as xr
from ray.cluster_utils import Cluster
from test_checkpoints import SWEEP
from test_coordinator import EPISODIC, NEXT, PAY, PRIOR, A, H, S, play
from test_groups import experience_of, steps

import cpsrl_ppl as cp
from cpsrl_ppl.cli import main
from cpsrl_ppl.runners.cluster.connection import connect, loopback_only
from cpsrl_ppl.runners.cluster.remote import RemoteCoordinator
from cpsrl_ppl.runners.compiled.simulation import Simulation
from cpsrl_ppl.runners.sweep import local
from cpsrl_ppl.runners.sweep.journal import Journal
from cpsrl_ppl.storage.files import InUseError, reserved

pytestmark = pytest.mark.slow
SWEEP = SWEEP | {"env": None, "replications": 6}


@pytest.fixture(scope="module")
def address():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", uuid.uuid4().hex)  # or Ray would keep one in the home folder
        with loopback_only():
            nodes = Cluster(initialize_head=True)
            nodes.add_node()
        try:
            connect(nodes.address)
            yield nodes.address
        finally:
            ray.shutdown()
            nodes.shutdown()


def own_processes():
    import psutil  # Ray brings it

    return psutil.Process().children(recursive=True)


def test_the_cluster_listens_on_loopback_alone_and_has_no_dashboard(address):
    assert len(ray.nodes()) == 2
    hosts = [c.laddr.ip for process in own_processes() for c in process.net_connections() if c.status == "LISTEN"]
    assert hosts
    assert all(ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    assert not any("dashboard.py" in word for process in own_processes() for word in process.cmdline()[:3])


def test_a_killed_worker_changes_no_result(address, tmp_path):
    """The prior is a closure, as in a notebook. It kills the first worker that calls it, in the middle of a task."""
    driver = os.getpid()

    def prior():
        if os.getpid() != driver:
            (tmp_path / f"node-{ray.get_runtime_context().get_node_id()}").touch()
            try:
                (tmp_path / "killed").touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os.kill(os.getpid(), signal.SIGKILL)
        return PRIOR()

    spread = cp.simulate(prior, EPISODIC, **SWEEP, cluster=address)
    xr.testing.assert_identical(spread.data, cp.simulate(PRIOR, EPISODIC, **SWEEP).data)
    assert (tmp_path / "killed").exists()
    assert len(list(tmp_path.glob("node-*"))) == 2


def test_an_interrupted_sweep_carries_on_anywhere(address, tmp_path, monkeypatch):
    keep = Journal.keep

    def keep_or_stop(self, task, result):
        keep(self, task, result)
        if len(self.outcomes) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr(local, "TIME_SLICE", 0)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(Journal, "keep", keep_or_stop)
        cp.simulate(PRIOR, EPISODIC, **SWEEP, cluster=address, resume=tmp_path)
    assert list(tmp_path.glob("paused-*"))
    xr.testing.assert_identical(
        cp.simulate(PRIOR, EPISODIC, **SWEEP, resume=tmp_path).data, cp.simulate(PRIOR, EPISODIC, **SWEEP).data
    )


def test_a_prior_from_a_file_reaches_the_workers_with_the_modules_beside_it(address, tmp_path, monkeypatch):
    (tmp_path / "beside_it.py").write_text(
        f"import cpsrl_ppl as cp\ndef build(): return cp.priors.dirichlet({S}, {A})()"
    )
    (tmp_path / "mine.py").write_text("import beside_it\ndef prior(): return beside_it.build()")
    monkeypatch.setattr(sys, "path", list(sys.path))
    command = f"run {tmp_path}/mine.py --protocol episodic --horizon {H} --episodes 6 --agents 1 3 --replications 6"
    with monkeypatch.context() as patch:
        patch.delattr(Simulation, "advance")  # so nothing can be played here
        assert main([*command.split(), "--cluster", address, "--out", f"{tmp_path}/out"]) == 0
    np.testing.assert_array_equal(
        cp.load(tmp_path / "out/episodic.nc").regret, cp.simulate(PRIOR, EPISODIC, **SWEEP).regret
    )


def test_workers_use_the_constants_of_the_calling_process(address):
    driver = os.getpid()
    run = cp.simulate(
        lambda: cp.priors.dirichlet(S, A, 1 + (os.getpid() != driver))(), EPISODIC, **SWEEP, cluster="auto"
    )
    xr.testing.assert_identical(run.data, cp.simulate(PRIOR, EPISODIC, **SWEEP).data)


def test_an_actor_outlives_its_handle_and_has_its_checkpoint_to_itself(address, tmp_path):
    RemoteCoordinator(PRIOR, EPISODIC, checkpoint=tmp_path / "team", cluster=address, name="kept")
    gc.collect()
    RemoteCoordinator.attach("kept").observe(0, 0, 0.0, 1)
    with pytest.raises(InUseError), reserved(tmp_path, "team"):
        pass
    with RemoteCoordinator(PRIOR, EPISODIC, checkpoint=tmp_path / "team", cluster=address) as successor:
        assert successor.experience.visits.sum() == 1


def test_what_cannot_be_spread_is_refused(address):
    driver, lock = os.getpid(), threading.Lock()
    with pytest.raises(ValueError, match="no longer builds the model that it did"):
        cp.simulate(lambda: cp.priors.dirichlet(S + (os.getpid() != driver), A)(), EPISODIC, **SWEEP, cluster="auto")
    with pytest.raises(TypeError, match="cannot go to a worker"):
        cp.simulate(lambda: lock and PRIOR(), EPISODIC, **SWEEP, cluster="auto")
    with pytest.raises(ValueError, match="an address such as"):
        cp.simulate(PRIOR, EPISODIC, **SWEEP, cluster="127.0.0.1")


def test_the_actor_restarts_from_its_checkpoint_and_counts_a_retried_report_once(address, tmp_path):
    def die_after_the_next_save(actor):
        def save(path, save=actor.team.save):
            save(path)
            os.kill(os.getpid(), signal.SIGKILL)

        actor.team.save = save
        return os.getpid()

    @ray.remote
    def agent(team):
        team.observe(0, action := team.act(0, agents=1), PAY[0, action], NEXT[0, action], agents=1)

    twin, states = cp.Coordinator(PRIOR, EPISODIC, agents=3), np.zeros((2, 3), int)
    with RemoteCoordinator(PRIOR, EPISODIC, 3, checkpoint=tmp_path / "team", cluster=address, name="fleet") as team:
        np.testing.assert_array_equal(play(team, states[0], H + 1), play(twin, states[1], H + 1))
        doomed = ray.get(team.actor.__ray_call__.remote(die_after_the_next_save))
        np.testing.assert_array_equal(play(team, states[0], 2 * H), play(twin, states[1], 2 * H))
        assert ray.get(team.actor.__ray_call__.remote(lambda _: os.getpid())) != doomed
        np.testing.assert_array_equal(team.experience.counts, twin.experience.counts)
        with pytest.raises(ValueError, match=r"^states must lie between"):
            team.act([0, 0, S])
        ray.get(agent.remote(RemoteCoordinator.attach("fleet")))
    assert cp.Coordinator.load(tmp_path / "team", PRIOR).experience.visits.sum() == 3 * (3 * H + 1) + 1
    with pytest.raises(ValueError, match="was saved with"):
        RemoteCoordinator(PRIOR, EPISODIC, 4, checkpoint=tmp_path / "team", cluster=address)


def test_the_actor_serves_by_labels_and_carries_on_from_its_log(address, tmp_path):
    def die_after_the_next_report(actor):
        def report(*outcome, report=actor.team.report):
            report(*outcome)
            os.kill(os.getpid(), signal.SIGKILL)

        actor.team.report = report

    options = {"log": tmp_path / "log", "cluster": address, "floor": 0.1}
    with RemoteCoordinator(test_service.PRIOR, test_service.EPISODIC, **options) as team:
        a, b = team.decide(["a", "b"], "new", ["email"]).id
        ray.get(team.actor.__ray_call__.remote(die_after_the_next_report))
        team.report([a, b], [1.0, 2.0], "active")
        team.retract(b)
        team.report(team.decide("a", "active").id, 3.0, terminated=True)
        team.refresh()
        assert team.steps()[["unit", "step", "reward"]].to_numpy().tolist() == [["a", 0, 1], ["a", 1, 3]]
        assert (team.health.steps, team.health.stale_steps) == (2, 0)
        with pytest.raises(ValueError, match="conflicts"):
            team.report(a, 5.0, "active")
        with pytest.raises(InUseError):
            cp.Coordinator(test_service.PRIOR, test_service.EPISODIC, log=tmp_path / "log")


def test_groups_logs_and_sharing_rules_travel(address, tmp_path):
    def prior():
        rows = numpyro.sample("rows", dist.Dirichlet(np.ones((3, 2, 2, 2))))
        return cp.MDP(rows, np.eye(2), group_names=["tea", "rice", "salt"])

    options = {"agents": 4, "episodes": 3, "replications": 2, "experience": experience_of(*steps())}
    options["sharing"] = cp.sharing.Network(nx.path_graph(4))
    remote = cp.simulate(prior, EPISODIC, cluster=address, **options)
    xr.testing.assert_equal(remote.data, cp.simulate(prior, EPISODIC, **options).data)
    settings = {"checkpoint": tmp_path / "team", "cluster": address, "groups": ["salt", "tea"]}
    with RemoteCoordinator(prior, EPISODIC, 2, **settings) as team:
        team.observe(0, team.act(0, agents=0), 1.0, 1, agents=0)
        assert team.experience.counts.sum((1, 2, 3)).tolist() == [0, 0, 1]
