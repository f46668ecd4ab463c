"""The release, for the package and for the files that it writes."""

import jax
import numpyro

__version__ = "0.1.0"


def versions() -> dict[str, str]:
    return {"cpsrl-ppl": __version__, "jax": jax.__version__, "numpyro": numpyro.__version__}
