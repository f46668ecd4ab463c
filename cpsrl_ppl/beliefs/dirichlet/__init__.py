"""Dirichlet transitions, which are conjugate. Stick-breaking, in `sticks.py`, is a faster way to draw some of them."""

from .belief import DirichletTransitions

__all__ = ["DirichletTransitions"]
