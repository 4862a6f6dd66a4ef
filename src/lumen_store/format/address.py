"""What is at a path or URL."""

import glob
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias, cast

from lumen_store.core.errors import InputError

Address: TypeAlias = str | os.PathLike[str]
Addresses: TypeAlias = Address | Sequence[Address]
"""One store, a pattern with `*`, or a list."""

SUFFIXES = {".zarr": "zarr", ".h5": "hdf5", ".hdf5": "hdf5"}

_HDF5_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def is_remote(address: object) -> bool:
    """Say whether an address is a URL."""
    return isinstance(address, str) and re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", address) is not None


def is_pattern(address: object) -> bool:
    """Say whether an address stands for many: it has a `*`, and nothing has that very name."""
    return (
        isinstance(address, str | os.PathLike) and "*" in os.fspath(address) and not os.path.lexists(address)
    )


def one_store(addresses: Addresses) -> Address | None:
    """Return the address if it names one store, and `None` for a pattern or a list."""
    return None if isinstance(addresses, list | tuple) or is_pattern(addresses) else cast(Address, addresses)


def matches(pattern: Address) -> list[str]:
    """Return the local paths that match a pattern, in natural order. Only `*` is special, and `**` spans folders."""
    escaped = glob.escape(os.path.expanduser(pattern)).replace("[*]", "*")
    found = (path.rstrip(os.sep) for path in glob.iglob(escaped, recursive=True))
    return sorted((path for path in found if ".lumen-pending" not in path), key=natural)


def natural(name: str) -> tuple[str, str]:
    """Return a sort key under which `part-2` comes before `part-10`."""
    return re.sub("[0-9]+", lambda digits: digits[0].zfill(20), name), name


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
