"""Reading logged data."""

from .log import read_log

__all__ = ["read_log"]
