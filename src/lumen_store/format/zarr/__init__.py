"""Zarr v3. Stores of ours are read and written without zarr-python."""

from lumen_store.format.zarr.metadata import ROOT, layouts, read_manifest
from lumen_store.format.zarr.sink import start

NAME = "zarr"
GZIP_CODEC = "gzip"
FREES_SPACE = True

__all__ = [
    "FREES_SPACE",
    "GZIP_CODEC",
    "NAME",
    "ROOT",
    "layouts",
    "read_manifest",
    "start",
]
