"""Replications, sweeps and their results."""
