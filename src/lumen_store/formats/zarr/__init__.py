"""Zarr v3. Stores of ours are read and written without zarr-python."""

from lumen_store.formats.zarr.arrays import attributes, foreign
from lumen_store.formats.zarr.metadata import ROOT, layouts, read_manifest
from lumen_store.formats.zarr.sink import start

NAME = "zarr"
GZIP_CODEC = "gzip"
FREES_SPACE = True

__all__ = [
    "FREES_SPACE",
    "GZIP_CODEC",
    "NAME",
    "ROOT",
    "attributes",
    "foreign",
    "layouts",
    "read_manifest",
    "start",
]
