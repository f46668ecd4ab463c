"""The release, for the package and for the files that it writes."""

__version__ = "0.1.0"


def versions() -> dict[str, str]:
    import jax
    import numpyro

    return {"cpsrl-ppl": __version__, "jax": jax.__version__, "numpyro": numpyro.__version__}
