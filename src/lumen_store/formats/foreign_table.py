"""Another tool's file as columns of one length."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from lumen_store.errors import NotFoundError, StoreChangedError
from lumen_store.formats import anndata
from lumen_store.formats.columns import StoredColumn
from lumen_store.formats.foreign import ForeignColumn, choose
from lumen_store.formats.protocol import Format
from lumen_store.storage.volume import LocalVolume, Volume


@dataclass(frozen=True)
class ForeignTable:
    """What a `Table` takes from another tool's file."""

    rows: int
    columns: dict[str, StoredColumn]
    shown: tuple[str, ...]
    attrs: dict[str, Any]
    left_out: dict[str, str]


def open_foreign(
    volume: Volume, format: Format, names: Sequence[str] | None, length: int | None, *, decode_cf: bool
) -> ForeignTable:
    """Return the named arrays, or else those of a sidecar's `length`, or else all."""

    def state() -> object:
        if not isinstance(volume, LocalVolume):
            return None
        try:
            status = os.stat(volume.path)
        except FileNotFoundError:
            return None
        return volume.version(format.ROOT), status.st_ino, status.st_mtime_ns if volume.path.is_file() else 0

    def confirm() -> None:
        if state() != opened:
            raise StoreChangedError(
                f"{volume.address} was changed by another program while it was open. Open it again."
            )

    opened = state()
    arrays, attrs = format.foreign(volume)
    if not arrays and not isinstance(volume, LocalVolume):
        raise NotFoundError(
            f"There is no Zarr store at {volume.address}. Check the address and storage_options."
        )
    arrays = anndata.composed(volume, format, arrays, attrs)
    # A sidecar says which of the arrays make the table.
    fitting = [array for array in arrays if array.rows == length] if length is not None and not names else []
    chosen = choose(volume.address, fitting or arrays, names)
    rows = chosen[0].rows or 0
    shown = tuple(array.name for array in chosen)
    # Other arrays of this length stay within reach, for `where` and for marks.
    others = [array for array in arrays if array.name not in shown]
    usable = [array for array in others if array.column and array.rows == rows]
    columns: dict[str, StoredColumn] = {
        a.name: (a.compose or ForeignColumn)(volume.address, a, confirm) for a in (*chosen, *usable)
    }
    unasked = [] if names else [array for array in others if not array.by_name_only]
    left_out = {array.name: array.refusal or "it has another length" for array in unasked}
    return ForeignTable(rows, columns, shown, attrs, left_out)
