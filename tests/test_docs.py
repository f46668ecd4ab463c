import re
from pathlib import Path

import pytest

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
