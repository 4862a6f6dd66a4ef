"""A dataset as one file that other tools read."""

from lumen_store.dataset.export.file import export

__all__ = ["export"]
