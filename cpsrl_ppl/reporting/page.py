"""Filling the page's template, which escapes all text. Figures are embedded as images, so nothing in them can run."""

import base64
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..advice import Evaluation
from ..diagnostics.results import Result, checked
from ..figures.style import Figure, svg
from ..results.posterior import Posterior
from ..results.run import Run
from ..runtime.version import versions
from ..storage.files import replacing
from .content import chapter
from .decision import decision_chapter


def report(result: Result | Evaluation | Sequence[Result | Evaluation], path: str | os.PathLike[str]) -> Path:
    """Write the report of a run, a posterior, a recommendation, an evaluation or a list of them, and give its path."""
    import jinja2
    import matplotlib.style

    results: list[Any] = list(result) if isinstance(result, list | tuple) else [result]
    results = [checked(each, Run, Posterior, Evaluation) for each in results]
    if not results:
        raise ValueError("there is nothing to report: the list is empty")
    if Path(path).is_dir():
        raise ValueError(f"{path} is a folder: name a file, such as report.html")
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["image"] = _image
    with matplotlib.style.context("default"):
        chapters = [decision_chapter(each) if isinstance(each, Evaluation) else chapter(each) for each in results]
        if len({each.title for each in chapters}) < len(chapters):
            chapters = [each._replace(title=f"{each.title} {i}") for i, each in enumerate(chapters, 1)]
        is_decision = len(results) == 1 and isinstance(results[0], Evaluation)
        page = environment.get_template("page.html").render(
            chapters=chapters, is_decision=is_decision, versions=versions()
        )
    with replacing(path) as scratch:
        scratch.write_text(page, encoding="utf-8", errors="replace")
    return Path(path)


def _image(figure: Figure) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg(figure).encode()).decode()
