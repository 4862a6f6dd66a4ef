"""Rows out of a store."""

from lumen_store.reader.reader import Reader, open

__all__ = ["Reader", "open"]
