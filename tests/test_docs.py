import asyncio
import json
import re
from pathlib import Path

import pytest
from tornado.httpclient import AsyncHTTPClient
from tornado.httpserver import HTTPServer
from tornado.testing import bind_unused_port

import cpsrl_ppl as cp

ROOT = Path(__file__).parents[1]


def run_code_of(page):
    names = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL):
        exec(compile(block, page, "exec"), names)
    return names


@pytest.mark.slow
def test_the_readmes_code_shows_regret_falling_and_writes_its_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = run_code_of("README.md")["run"]
    assert run.route == "nuts"
    assert run.summary()["regret"].is_monotonic_decreasing
    assert (tmp_path / "report.html").stat().st_size > 10_000


def test_the_sparse_prior_of_the_manual_is_exact():
    assert list(cp.routes(run_code_of("docs/priors.md")["ring"])["route"]) == ["conjugate"]


@pytest.mark.slow
def test_the_manuals_web_service_answers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, (socket, port) = run_code_of("docs/service.md"), bind_unused_port()

    async def call(name, **body):
        options = {"method": "POST", "body": json.dumps(body)} if body else {}
        reply = await AsyncHTTPClient().fetch(f"http://127.0.0.1:{port}/{name}", raise_error=False, **options)
        return reply.code, json.loads(reply.body)

    async def visit():
        (server := HTTPServer(names["app"])).add_socket(socket)
        _, decision = await call("decide", agent=5, state="new", allowed=["email"])
        assert (decision["action"], decision["probability"]) == ("email", 1)
        for reward, status in ((1, 200), (1, 200), (2, 400)):
            assert (await call("report", id=decision["id"], reward=reward, next_state="active"))[0] == status
        assert (await call("health"))[1]["steps"] == 4
        server.stop()

    with names["team"]:
        asyncio.run(visit())


@pytest.mark.slow
def test_the_manual_of_teams_runs():
    assert run_code_of("docs/teams.md")["run"].group_regret["group"].values.tolist() == ["tea", "rice", "salt"]


def test_the_reference_covers_every_public_name():
    reference = (ROOT / "docs" / "reference.md").read_text()
    assert [name for name in cp.__all__ if f"cp.{name}" not in reference] == []


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))], ids=lambda page: page.name
)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
