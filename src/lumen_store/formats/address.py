"""What is at a path or URL."""

import os
import re
from pathlib import Path
from typing import TypeAlias

from lumen_store.errors import InputError

Address: TypeAlias = str | os.PathLike[str]

SUFFIXES = {".zarr": "zarr", ".h5": "hdf5", ".hdf5": "hdf5"}

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_remote(address: Address) -> bool:
    """Say whether an address is a URL."""
    return isinstance(address, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", address) is not None


def local_path(address: Address) -> Path:
    """Return the one true path of a local address, so that links and changes of folder don't matter."""
    if not isinstance(address, str | os.PathLike):
        raise InputError(f"Expected the path of a store, not a {type(address).__name__}.")
    return Path(address).expanduser().resolve()


def is_new(address: Address) -> bool:
    """Say whether an address is a local path at which there is nothing yet."""
    return not is_remote(address) and not local_path(address).exists()


def detect(address: Address) -> str | None:
    """Return "zarr" or "hdf5" for what is at a local path, or `None` if it is neither."""
    path = local_path(address)
    if path.is_dir():
        marked = any((path / name).is_file() for name in ("zarr.json", ".zgroup", ".zarray"))
        return "zarr" if marked or path.suffix.lower() == ".zarr" else None
    if path.is_file():
        with open(path, "rb") as file:
            # The signature may follow a user block, whose size is a power of two.
            for offset in (0, *(1 << power for power in range(9, 31))):
                file.seek(offset)
                if file.read(len(_HDF5_SIGNATURE)) == _HDF5_SIGNATURE:
                    return "hdf5"
    return None
