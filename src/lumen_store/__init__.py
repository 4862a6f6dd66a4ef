"""Convert datasets to Zarr or HDF5, mark folds in place, and stream shuffled batches."""
