"""What a format must answer, and what it must write."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias

import numpy as np

from lumen_store.core.errors import CorruptStoreError
from lumen_store.core.spans import Bytes, DType
from lumen_store.storage.layout import ArraySpec, Layout
from lumen_store.storage.volume import Volume

if TYPE_CHECKING:  # Reading a store of ours does not need it, and imports less without it.
    from lumen_store.storage.transaction import Transaction


Document: TypeAlias = dict[str, Any]
"""A JSON object from a file, which has not been checked yet."""

Start = Literal["new", "edit", "rebuild"]
"""A change makes a new store, edits one, or writes all of its columns again and leaves no trace of the old."""


class ArraySink(Protocol):
    """Takes an array's stored chunks, in order."""

    def write(self, first: int, data: Bytes, lengths: Sequence[int], rows: int) -> None:
        """Store the chunks from number `first` on, which bring the array to `rows` rows.

        They lie end to end in `data`; zeros fill what it lacks.
        """

    def finish(self, rows: int) -> None:
        """Give the array its final length."""


class Sink(Protocol):
    """One change to a store, made through its transaction."""

    def array(self, path: str, spec: ArraySpec, existing: Layout | None) -> ArraySink:
        """Start a new array, or go on with an existing one, which is about to grow."""

    def retire(self, node: str) -> None:
        """Take a node out of the store."""

    def rename(self, node: str, new: str, specs: Mapping[str, ArraySpec]) -> None:
        """Move a node to a free name. `specs` are its arrays, by their new paths."""

    def inherit(self, path: str) -> None:
        """Give a new array the attributes that other tools gave the one that it replaces."""

    def set_attributes(self, group: str, attributes: Mapping[str, object]) -> None:
        """Give the group of a column's arrays some attributes, and keep its others."""

    def finish(self, manifest: Mapping[str, object]) -> None:
        """Write the root attribute. Only the commit remains."""

    def abandon(self) -> None:
        """Let go of everything, without writing."""


class Format(Protocol):
    """A module that knows one format."""

    NAME: str
    ROOT: str
    """The file whose first page every commit changes."""
    GZIP_CODEC: str
    FREES_SPACE: bool
    """Whether a retired node gives its space back. Otherwise only a rebuilt store does."""

    def read_manifest(self, volume: Volume, version: bytes) -> Document | None:
        """Return the root attribute as JSON, or `None` in another tool's file."""

    def layouts(self, volume: Volume, version: bytes, specs: Mapping[str, ArraySpec]) -> list[Layout]:
        """Locate the chunks of arrays of ours, having checked that they are as `specs` says."""

    def start(self, transaction: Transaction, kind: Start) -> Sink:
        """Begin a change."""


def plain_dtype(spec: ArraySpec) -> DType:
    """Return the type that other tools see. Neither format has a core type for times."""
    return np.dtype("<i8") if spec.dtype.kind in "Mm" else spec.dtype


def altered(address: str, path: str, what: str, found: object, expected: object) -> CorruptStoreError:
    """Return the error for an array that is not as the root attribute says."""
    return CorruptStoreError(
        f"{address}: the {what} of {path!r} is {found}, but lumen-store wrote {expected}. Another tool has "
        "changed the store, or it is damaged. Undo that change, or restore the store from a copy."
    )
