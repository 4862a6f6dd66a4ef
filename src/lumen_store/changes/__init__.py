"""Changes to a store's values, rows, columns and tags. Each is one transaction."""

from lumen_store.changes.columns import drop_column, rename_column
from lumen_store.changes.rebuilding import compact, delete_rows
from lumen_store.changes.tags import drop_tag, tag
from lumen_store.changes.values import update

__all__ = ["compact", "delete_rows", "drop_column", "drop_tag", "rename_column", "tag", "update"]
