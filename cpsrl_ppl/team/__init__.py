"""The team's logic: when to replan, who plans in which world, and pooling of experience."""
