"""Checkpoint files: a zip of NumPy arrays and a JSON header. Each part has a checksum, and none is pickled."""

import io
import json
import os
import zipfile
from typing import Any, NamedTuple, Self

import numpy as np

from ..runtime.version import versions
from . import format_1
from .files import FORMAT_VERSION, replacing, require_readable

_HEADER = "header.json"

type Arrays = dict[str, np.ndarray]


def nested(**parts: Any) -> Arrays:
    """Copies of these arrays by name. The entries of a dictionary are named `part/entry`, and None is left out."""
    arrays: Arrays = {}
    for name, part in parts.items():
        if isinstance(part, dict):
            arrays |= {f"{name}/{entry}": array for entry, array in nested(**part).items()}
        elif part is not None:
            arrays[name] = np.array(part)
    return arrays


def under(arrays: Arrays, name: str) -> Arrays:
    """The dictionary that `nested` stored as `name`."""
    return {key.removeprefix(f"{name}/"): array for key, array in arrays.items() if key.startswith(f"{name}/")}


class Archive(NamedTuple):
    kind: str
    settings: dict[str, Any]
    arrays: Arrays

    def write(self, path: str | os.PathLike[str]) -> None:
        header = {
            "format": f"cpsrl {self.kind}",
            "format_version": FORMAT_VERSION,
            "versions": versions(),
            "settings": self.settings,
            "arrays": list(self.arrays),
        }
        with replacing(path) as scratch, zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            file.writestr(_HEADER, json.dumps(header))
            for name, array in self.arrays.items():
                with file.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, allow_pickle=False)

    @classmethod
    def read(cls, path: str | os.PathLike[str], kind: str) -> Self:
        """A file of any released format, with the names of the current one."""
        with open(path, "rb") as opened:
            try:
                file = zipfile.ZipFile(opened)
                header = json.loads(file.read(_HEADER))
                found, version = header["format"], int(header["format_version"])
                if version <= FORMAT_VERSION:
                    settings, arrays = header["settings"], {name: _array(file, name) for name in header["arrays"]}
            except MemoryError:
                raise
            except Exception as error:  # zipfile, zlib and json have many ways to say this
                raise ValueError(f"{path} is damaged or is not a checkpoint: {error}") from None
        require_readable(path, version)
        if found != f"cpsrl {kind}":
            raise ValueError(f"{path} is the checkpoint of a {found.removeprefix('cpsrl ')}, not of a {kind}")
        if version == 1:
            settings, arrays = format_1.migrate(kind, settings, arrays)
        return cls(kind, settings, arrays)


def _array(file: zipfile.ZipFile, name: str) -> np.ndarray:
    """Reading the whole member first checks its checksum before any of it is believed."""
    return np.load(io.BytesIO(file.read(f"{name}.npy")), allow_pickle=False)
