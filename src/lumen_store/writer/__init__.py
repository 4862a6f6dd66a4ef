"""Rows and columns into a store."""

from lumen_store.writer.change import check_compression, check_destination
from lumen_store.writer.columns import add_column
from lumen_store.writer.writer import Writer

__all__ = ["Writer", "add_column", "check_compression", "check_destination"]
