"""From a NumPyro prior and experience to posterior draws."""
