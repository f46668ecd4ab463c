"""Measurements of a posterior or a finished sweep, as plain arrays that no longer need the prior."""
