"""Other tools' Zarr stores and HDF5 files, as columns."""
