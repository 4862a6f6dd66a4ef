"""HDF5. h5py keeps the metadata, always through a file object of ours; rows bypass it."""

from lumen_store.formats.hdf5.arrays import attributes, foreign
from lumen_store.formats.hdf5.metadata import layouts, read_manifest
from lumen_store.formats.hdf5.sink import start

NAME = "hdf5"
ROOT = ""
GZIP_CODEC = "zlib"
FREES_SPACE = False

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
