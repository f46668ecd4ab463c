"""netCDF files that end in a checksum of all their bytes. netCDF readers ignore what follows their data."""

import hashlib
import io
import os
from pathlib import Path

import xarray as xr

from .files import replacing

_MARK = b"\ncpsrl sha256 "
_TRAILER = len(_MARK) + 64


def write_tree(path: str | os.PathLike[str], tree: xr.DataTree) -> None:
    """The file is made in memory first, because the HDF5 library can crash the process when a disk fills up."""
    packed = {"zlib": True, "complevel": 1}
    encoding = {
        group.path: {name: packed for name, x in group.data_vars.items() if x.size > 1000 and x.dtype.kind in "biuf"}
        for group in tree.children.values()
    }
    data = bytes(tree.to_netcdf(engine="h5netcdf", encoding=encoding))  # Python 3.12 can crash on freeing the view
    with replacing(path) as scratch, scratch.open("wb") as file:
        file.writelines([data, _trailer(data)])


def read_tree(path: str | os.PathLike[str]) -> tuple[xr.DataTree, bool]:
    """The tree, and whether the file had a checksum. One that does not match is an error."""
    try:
        data = Path(path).read_bytes()
    except FileNotFoundError:
        raise FileNotFoundError(f"{path} does not exist") from None
    has_checksum = data[-_TRAILER:].startswith(_MARK)
    if has_checksum and data[-_TRAILER:] != _trailer(memoryview(data)[:-_TRAILER]):
        raise ValueError(f"{path} is damaged: its checksum does not match")
    try:
        with xr.open_datatree(io.BytesIO(data), engine="h5netcdf") as opened:
            return opened.load(), has_checksum
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is damaged or is not a saved run: {error}") from None


def _trailer(data: bytes | memoryview) -> bytes:
    return _MARK + hashlib.sha256(data).hexdigest().encode()
