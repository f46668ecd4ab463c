"""Filling the page's template, which escapes all text. Figures are embedded as images, so nothing in them can run."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..advice import Evaluation
from ..diagnostics.results import Result, checked
from ..figures.style import svg
from ..results.posterior import Posterior
from ..results.run import Run
from ..runtime.version import versions
from ..storage.files import replacing
from .content import Card, Chapter, chapter
from .decision import decision_chapter


def report(result: Result | Evaluation | Sequence[Result | Evaluation], path: str | os.PathLike[str]) -> Path:
    """Write the report of a run, a posterior, a recommendation, an evaluation or a list of them, and give its path."""
    results: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    results = [checked(each, Run, Posterior, Evaluation) for each in results]
    if not results:
        raise ValueError("there is nothing to report: the list is empty")
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder: name a file, such as report.html")
    return write(list(map(drawn_chapter, results)), path, len(results) == 1 and isinstance(results[0], Evaluation))


def drawn_chapter(result: Result | Evaluation) -> Chapter:
    """With an image in place of each figure. This is nearly all of a report's work."""
    import matplotlib.style

    with matplotlib.style.context("default"):
        made = decision_chapter(result) if isinstance(result, Evaluation) else chapter(result)
        return made._replace(sections={name: list(map(_drawn, cards)) for name, cards in made.sections.items()})


def write(chapters: list[Chapter], path: str | os.PathLike[str], is_decision: bool = False) -> Path:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    if len({each.title for each in chapters}) < len(chapters):
        chapters = [each._replace(title=f"{each.title} {i}") for i, each in enumerate(chapters, 1)]
    page = environment.get_template("page.html").render(chapters=chapters, is_decision=is_decision, versions=versions())
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return Path(path)


def _drawn(card: Card) -> Card:
    if card.figure is None:
        return card
    encoded = base64.b64encode(svg(card.figure).encode()).decode()
    return card._replace(figure=None, image=f"data:image/svg+xml;base64,{encoded}")
