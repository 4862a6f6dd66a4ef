"""What each format can say of another tool's file."""

from __future__ import annotations

from collections.abc import Sequence
from pkgutil import resolve_name
from typing import Protocol

from lumen_store.foreign.columns import ForeignArray
from lumen_store.format.protocol import Format
from lumen_store.storage.volume import Volume


class Surveyor(Protocol):
    """A module that lists the arrays of one format."""

    def foreign(self, volume: Volume) -> tuple[list[ForeignArray], dict[str, object]]:
        """Return the arrays and the root attributes."""

    def attributes(self, volume: Volume, paths: Sequence[str]) -> list[dict[str, object]]:
        """Return as JSON the attributes of some groups or arrays."""


def surveyor(format: Format) -> Surveyor:
    """Return the module for a format. h5py is imported only for HDF5."""
    found: Surveyor = resolve_name(f"lumen_store.foreign.{format.NAME}_arrays")
    return found
