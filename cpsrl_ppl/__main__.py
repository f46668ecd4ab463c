"""The `cpsrl` process. It is not a user's program, so it may change global settings."""

import os
import sys
from pathlib import Path

from .cli import main
from .runtime.imports import after_import


def run() -> None:
    after_import("numpyro", _keep_compiled_code)
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a label may lie outside its encoding
    sys.exit(main())


def _keep_compiled_code() -> None:
    """Use JAX's compilation cache on disk, so that a second run compiles nothing."""
    import jax

    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cpsrl-ppl")
        jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    _order_distribution_fields()


def _order_distribution_fields() -> None:
    """Sort a distribution's pytree fields. NumPyro keeps them in a set, whose varying order would miss the cache."""
    from numpyro.distributions import Distribution

    fields = vars(Distribution)["gather_pytree_data_fields"].__func__
    Distribution.gather_pytree_data_fields = classmethod(lambda cls: tuple(sorted(fields(cls))))  # type: ignore


if __name__ == "__main__":
    run()
