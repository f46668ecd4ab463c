"""Checkpoint files: a zip of NumPy arrays and a JSON header, replaced atomically and read without pickle."""

import io
import json
import os
import zipfile
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from .files import replacing
from .space import Space
from .version import versions

FORMAT_VERSION = 1
_HEADER = "header.json"
_NONE = "None"  # what is stored for a part that is absent

type Arrays = dict[str, np.ndarray]


def flattened(tree: Any) -> Arrays:
    """A copy of a pytree's arrays, named by their paths. Spaces are left out, since the prior gives them back."""
    leaves = jax.tree.leaves_with_path(tree, is_leaf=lambda node: node is None or isinstance(node, Space))
    return {
        _name(path): np.array(_NONE if leaf is None else leaf) for path, leaf in leaves if not isinstance(leaf, Space)
    }


def write(path: str | os.PathLike[str], kind: str, settings: dict[str, Any], arrays: Arrays) -> None:
    header = {
        "format": f"cpsrl {kind}",
        "format_version": FORMAT_VERSION,
        "versions": versions(),
        "settings": settings,
        "arrays": list(arrays),
    }
    with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_HEADER, json.dumps(header))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@dataclass(frozen=True)
class Checkpoint:
    path: str | os.PathLike[str]
    settings: dict[str, Any]
    arrays: Arrays

    @classmethod
    def read(cls, path: str | os.PathLike[str], kind: str) -> Self:
        with open(path, "rb") as file:
            try:
                archive = zipfile.ZipFile(file)
                header = json.loads(archive.read(_HEADER))
                found, version = header["format"], header["format_version"]
                if version <= FORMAT_VERSION:
                    saved = cls(path, header["settings"], {name: _array(archive, name) for name in header["arrays"]})
            except MemoryError:
                raise
            except Exception as error:  # zipfile, zlib and json have many ways to say this
                raise ValueError(f"{path} is damaged or is not a checkpoint: {error}") from None
        if version > FORMAT_VERSION:
            raise ValueError(
                f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade cpsrl-ppl"
            )
        if found != f"cpsrl {kind}":
            raise ValueError(f"{path} is the checkpoint of a {found.removeprefix('cpsrl ')}, not of a {kind}")
        return saved

    def under(self, name: str) -> Arrays:
        """The flat dictionary that was saved as `name`."""
        return {key[len(name) + 1 :]: array for key, array in self.arrays.items() if key.startswith(f"{name}/")}

    def restore[T](self, name: str, like: T) -> T:
        """The pytree that was saved as `name`, in the structure and with the spaces of `like`."""

        def saved(path: Any) -> np.ndarray | None:
            return self.arrays.get(_name((name, *path)))

        def is_leaf(path: Any, node: Any) -> bool:
            return isinstance(node, Space) or saved(path) is not None

        def fill(path: Any, node: Any) -> Any:
            if isinstance(node, Space):
                return node
            if (array := saved(path)) is None:
                raise ValueError(f"{self.path} is damaged: it lacks {_name((name, *path))}")
            return None if array.dtype.kind == "U" else array if array.ndim else array[()]

        return jax.tree.map_with_path(fill, like, is_leaf=is_leaf, is_leaf_takes_path=True)


def _name(path: Any) -> str:
    return jax.tree_util.keystr(path, simple=True, separator="/")


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """Reading the whole member first checks its CRC before any of it is believed."""
    return np.load(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)
