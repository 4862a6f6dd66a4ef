"""HDF5. h5py keeps the metadata, always through a file object of ours; rows bypass it."""

from lumen_store.format.hdf5.metadata import layouts, read_manifest
from lumen_store.format.hdf5.sink import start

NAME = "hdf5"
ROOT = ""
GZIP_CODEC = "zlib"
FREES_SPACE = False

__all__ = [
    "FREES_SPACE",
    "GZIP_CODEC",
    "NAME",
    "ROOT",
    "layouts",
    "read_manifest",
    "start",
]
