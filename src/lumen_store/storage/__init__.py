"""Bytes: maps, reads, codecs and durable file changes. Nothing here knows Zarr or HDF5."""
