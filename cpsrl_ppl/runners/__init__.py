"""What moves a team through time. Each runner feeds it `Steps`, keeps its `Clock`, and calls `plan_agents`."""
