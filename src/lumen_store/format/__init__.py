"""Zarr and HDF5 behind one protocol. A format only says where the bytes are."""

from lumen_store.format.address import detect

__all__ = ["detect"]
