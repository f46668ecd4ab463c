"""From a user's NumPyro function to a program that no longer needs it, and what depends on what in that program."""
