"""Drivers for what is a dataset already: a `Dataset`, a store, an xarray Dataset or a known name."""
