"""Execute the tutorials, and fail at the first error.

    python tutorials/check.py [--save] [NOTEBOOK ...]

Needs nbclient and ipykernel, and the `sepsis` extra for the fifth notebook.
"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient

CELL_SECONDS = 600
QUIET = {"PYTHONWARNINGS": "ignore:IProgress not found"}  # NumPyro imports tqdm, which asks for ipywidgets


def execute(path: Path) -> nbformat.NotebookNode:
    """In a fresh kernel and an empty folder, so that a notebook cannot lean on the checkout."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        client = NotebookClient(notebook, timeout=CELL_SECONDS, record_timing=False, coalesce_streams=True)
        return client.execute(cwd=folder, env=os.environ | QUIET)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("notebooks", nargs="*", type=Path, help="(default: all of them)")
    parser.add_argument("--save", action="store_true", help="write the outputs back")
    options = parser.parse_args()
    for path in options.notebooks or sorted(Path(__file__).parent.glob("*.ipynb")):
        print(f"{path.name}: ", end="", flush=True)
        start = time.perf_counter()
        notebook = execute(path)
        print(f"{time.perf_counter() - start:.0f} s")
        if options.save:
            nbformat.write(notebook, path)


if __name__ == "__main__":
    main()
