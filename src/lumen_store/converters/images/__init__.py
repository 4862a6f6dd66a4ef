"""Rows that come from files: folders and archives of images, tables that name files, and WebDataset shards."""

from lumen_store.converters.images.source import ImageSource
from lumen_store.converters.images.webdataset import WebDatasetSource

__all__ = ["ImageSource", "WebDatasetSource"]
