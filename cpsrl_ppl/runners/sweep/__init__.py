"""Many simulations: what they are, where they are played, and the folder that keeps them through an interruption."""
