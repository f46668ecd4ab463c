"""The `cpsrl` process. It is not a user's program, so it may change global settings."""

import gc
import sys

from .cli import main


def run() -> None:
    gc.set_threshold(100_000)  # importing and tracing make a million lasting objects, which need not be searched often
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]  # a label may lie outside its encoding
    status = main()
    gc.freeze()  # nor on the way out
    sys.exit(status)


if __name__ == "__main__":
    run()
