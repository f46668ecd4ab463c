"""One self-contained HTML file about runs or a posterior."""

from .page import report

__all__ = ["report"]
