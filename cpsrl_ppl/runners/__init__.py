"""What moves a team through time. `compiled` and `live` run its `Clock` and `plan_agents`; the rest drive those two."""
