"""Every change to a store, each one transaction; and `verify`."""

from lumen_store.write.adding import add_column
from lumen_store.write.columns import drop_column, rename_column
from lumen_store.write.damage import VerifyReport, verify
from lumen_store.write.rebuilding import compact, delete_rows
from lumen_store.write.tags import drop_tag, tag
from lumen_store.write.values import update
from lumen_store.write.writer import Writer

__all__ = [
    "VerifyReport",
    "Writer",
    "add_column",
    "compact",
    "delete_rows",
    "drop_column",
    "drop_tag",
    "rename_column",
    "tag",
    "update",
    "verify",
]
