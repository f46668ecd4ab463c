"""The `cpsrl` process. It is not a user's program, so it may set JAX's global options."""

import os
import sys
from pathlib import Path

import jax

from .cli import main


def run() -> None:
    """Keep compiled code on disk, so that a second run compiles nothing."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "cpsrl-ppl")
        jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    sys.exit(main())


if __name__ == "__main__":
    run()
