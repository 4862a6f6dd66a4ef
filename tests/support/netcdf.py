"""netCDF4, whose import warns of NumPy's binary layout wherever NumPy's own filter for that has been reset."""

import warnings

with warnings.catch_warnings(action="ignore"):
    import netCDF4

__all__ = ["netCDF4"]
