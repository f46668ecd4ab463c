"""The simulator: a team plays in a true MDP inside one compiled loop, which also accounts its regret."""
