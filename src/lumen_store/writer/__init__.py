"""Rows and columns into a store."""

from lumen_store.writer.columns import add_column
from lumen_store.writer.writer import Writer

__all__ = ["Writer", "add_column"]
