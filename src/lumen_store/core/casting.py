"""Changes of type that change no value."""

from typing import Any

import numpy as np

from lumen_store.core.spans import Array, DType


class Misfit(Exception):
    """The element at the flat position `index` can't be held by the type."""

    def __init__(self, index: int, value: object) -> None:
        super().__init__(index, value)
        self.index = index
        self.value = value.item() if isinstance(value, np.number | np.str_ | np.bytes_) else value


def from_dictionary(given: Any) -> Any:
    """Return Arrow's dictionary as an array, and all else as it is. NumPy would give its nulls another row's value."""
    if hasattr(type(given), "null_count") and hasattr(getattr(given, "type", None), "index_type"):
        return np.asarray(given.cast(given.type.value_type))
    return given


def cast_exactly(given: Any, dtype: DType) -> Array:
    """Return `given` as an array of `dtype`, or raise `Misfit`. Only floats may be rounded, to floats."""
    if hasattr(given, "filled") and np.ma.is_masked(given):
        raise Misfit(int(np.ma.getmaskarray(given).argmax()), np.ma.masked)
    if isinstance(given, list | tuple) and any(hasattr(kind, "filled") for kind in set(map(type, given))):
        return cast_exactly(
            np.ma.stack(given) if any(map(np.ma.is_masked, given)) else np.array(given), dtype
        )
    values = np.asarray(given)
    if isinstance(given, list | tuple) and _may_have_changed(values, dtype):
        values = np.fromiter(given, object) if values.ndim == 1 else np.array(given, object)
    if values.dtype == dtype or not values.size:
        return values if values.dtype == dtype else np.empty(values.shape, dtype)
    if values.dtype == object or (dtype.kind == "M" and values.dtype.kind in "UT"):
        return _one_by_one(values, dtype)

    if values.dtype.kind not in {"M": "M", "m": "m", "c": "biufc"}.get(dtype.kind, "biuf"):
        raise Misfit(0, values.flat[0])
    with np.errstate(all="ignore"):
        try:
            cast = values.astype(dtype)
        except OverflowError as error:  # Units of time too far apart.
            raise Misfit(0, values.flat[0]) from error
        fits = np.True_ if values.dtype == bool else _are_kept(values, cast)
    if not fits.all():
        index = int(fits.argmin())
        raise Misfit(index, values.flat[index])
    return cast


def _are_kept(values: Array, cast: Array) -> Array:
    """Flag the values that a cast has not changed."""
    source, target = values.dtype.kind, cast.dtype.kind
    if target in "Mm":
        return np.asarray((cast.astype(values.dtype) == values) | np.isnat(values))
    if source in "fc" and target in "fc":
        return np.logical_or(np.isfinite(cast), ~np.isfinite(values))
    if target in "fc":
        return _same_integers(cast.real, values)
    return _same_integers(values, cast) if source == "f" and target != "b" else np.equal(cast, values)


def _may_have_changed(values: Array, dtype: DType) -> bool:
    """Say whether making one array of a list may have rounded long integers, or wrapped far dates."""
    if values.dtype.kind == "f" and dtype.kind in "iuf":
        exact = 2.0 ** (np.finfo(dtype.name if dtype.kind == "f" else "float64").nmant + 1)
        return bool((np.isfinite(values) & (np.abs(values) >= np.float64(exact))).any())
    return values.dtype.kind in "Mm" and values.ndim == 1


def _same_integers(floats: Array, integers: Array) -> Array:
    # A plain comparison would round 64-bit integers first.
    limit = np.float64(np.iinfo(integers.dtype).max + 1)
    same: Array = (floats == integers) & (floats < limit) & (floats.astype(integers.dtype) == integers)
    return same


def _one_by_one(values: Array, dtype: DType) -> Array:
    out = np.empty(values.size, dtype)
    for index, value in enumerate(values.reshape(-1).tolist()):
        try:
            # A time zone would be dropped, and a number has no unit.
            if dtype.kind in "Mm" and (getattr(value, "tzinfo", None) or isinstance(value, int | float)):
                raise ValueError
            plain = (
                value.to_numpy() if hasattr(value, "to_numpy") else value
            )  # pandas' times have nanoseconds.
            unit = dtype if plain is None or str(plain).lower() in ("nat", "") else dtype.kind + "8"
            one = np.array(plain, unit) if dtype.kind in "Mm" else np.array(plain)
            if one.dtype == object or one.ndim:
                raise ValueError
            out[index] = cast_exactly(one, dtype)
        except (Misfit, ValueError, TypeError, OverflowError) as error:
            raise Misfit(index, value) from error
    return out.reshape(values.shape)
