"""Folders of images: which file has which class, and what its pixels are."""

from lumen_store.converters.images.source import ImageSource

__all__ = ["ImageSource"]
