"""A prior rules a transition out by a Dirichlet concentration of zero, which NumPyro's argument check would refuse."""


def allow_zero_concentrations() -> None:
    """So that such a prior also runs under NumPyro's own tools. Negative concentrations are still refused."""
    from numpyro.distributions import Dirichlet, constraints

    Dirichlet.arg_constraints = {"concentration": constraints.independent(constraints.nonnegative, 1)}
