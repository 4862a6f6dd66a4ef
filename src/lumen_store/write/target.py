"""The store that row numbers belong to."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lumen_store.core.errors import InputError, StoreChangedError
from lumen_store.core.spans import Index, RowChoice
from lumen_store.dataset import Reader
from lumen_store.dataset import open as open_store
from lumen_store.dataset.base import Dataset, node_of
from lumen_store.dataset.store import StoreNode
from lumen_store.dataset.table import Table
from lumen_store.format.address import Address, Addresses, is_new
from lumen_store.write.blocks import rows_to_change


def check_wait(wait: float) -> None:
    """Refuse anything but a number of seconds."""
    if isinstance(wait, bool) or not isinstance(wait, int | float) or not wait >= 0:
        raise InputError(f"wait={wait!r} must be a number of seconds, 0 or more.")


@dataclass(frozen=True)
class Target:
    """A store as its caller saw it, before any wait for its lock."""

    table: Table
    options: Mapping[str, Any]

    @classmethod
    def of(cls, path: Addresses | Reader, sidecar: Address | None = None) -> Target:
        """Take a path or a reader. The sidecar, which need not exist yet, is by default the reader's."""
        if isinstance(path, Dataset) and not isinstance(path, Reader):
            raise InputError(
                "A view numbers its rows in its own way. Pass the store's path or its Reader, with the store's "
                "own row numbers, as a loader's row_key gives them."
            )
        known = None if sidecar is None or is_new(sidecar) else sidecar
        node = node_of(path if isinstance(path, Reader) else open_store(path, sidecar=known))
        assert isinstance(node, StoreNode)
        if tag := node.options.get("tag"):
            raise InputError(
                f"This reader shows the tag {tag!r}, which never changes. To change the current version, pass the "
                "store's path. Its rows have the same numbers."
            )
        return cls(node.table, node.options | ({} if sidecar is None else {"sidecar": sidecar}))

    def numbers(self, rows: RowChoice) -> Index:
        """Return the rows that a number, numbers or a mask name."""
        return rows_to_change(rows, self.table.rows, self.table.address)

    def require_same_rows(self, now: Table) -> None:
        """Raise if row numbers mean other rows now."""
        then = self.table
        ids = [[one.id for one in table.manifests if one.sidecar_of is None] for table in (then, now)]
        if (
            ids[0] != ids[1]
            or now.rows < then.rows
            or [one.rows for one in then.parts[:-1]] != [one.rows for one in now.parts[:-1]]
        ):
            raise StoreChangedError(
                f"The rows of {then.address} were renumbered since it was opened, so these numbers may name other "
                "rows now. Nothing was changed. Open it again, and find the rows anew."
            )
