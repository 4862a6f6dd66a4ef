"""Works out each part of a field from a dataset's schema and statistics."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

import numpy as np

from lumen_store.adapter.field import Field
from lumen_store.adapter.part import Part
from lumen_store.dataset.column import column_named
from lumen_store.dataset.node import Node
from lumen_store.dataset.stats import Stats, reduced
from lumen_store.errors import InputError, LumenStoreWarning
from lumen_store.schema import Bounds, Column, element_dtype, fixed_shape, is_string
from lumen_store.spans import Array

Measure = Callable[[str, tuple[int, ...]], Stats]
"""Returns a column's statistics, reduced over the given axes of its cells or over fewer."""

_WIDEST_ONE_HOT = 1 << 20


def fit_parts(field: Field, node: Node, measure: Measure, bounds: Callable[[str], Bounds]) -> list[Part]:
    """Return a field's parts."""
    parts = [_part(field, name, column_named(node, name), bounds) for name in field.columns]
    numeric = [part for part in parts if not part.codes and not is_string(part.column)]
    for number, part in enumerate(numeric):
        scale = 1 if field.scale is None else field.scale
        fills = field.fill is not None and part.column.dtype.kind == "f"
        mean = std = None
        if isinstance(field.standardize, str) or (fills and field.fill == "mean"):
            mean, std = _moments(part, _kept_axes(field, part), measure)
        if fills:
            part.fill = mean if field.fill == "mean" else np.array(float(field.fill))
        if isinstance(field.standardize, tuple):
            mean, std = (_given(np.array(one), number, numeric) for one in field.standardize)
            mean, std = mean / (scale or 1), std / abs(scale or 1)
        if field.standardize and std is not None:
            # Standardizing undoes the scale, but for its sign.
            part.shift, part.factor = mean, np.asarray(np.sign(scale) * (std > 0) / np.where(std > 0, std, 1))
        elif field.scale is not None:
            part.factor = np.array(float(scale))
    return parts


def _part(field: Field, name: str, column: Column, bounds_of: Callable[[str], Bounds]) -> Part:
    if is_string(column) or column.dtype.kind not in "biuf":
        arithmetic = (
            name in field.one_hot or field.scale is not None or field.standardize or len(field.columns) > 1
        )
        reshaping = (
            field.dtype or field.flatten or field.layout or field.max_length or field.pad_value is not None
        )
        if arithmetic or (is_string(column) and reshaping):
            raise InputError(
                f"Column {name!r} is {column!r}, which a field can only pass on. "
                "Make numbers of it with convert's categorical= or dtypes=, or with map. "
                "For images, fit to `train.map(ImageTransform(...))`."
            )
    axis = column.channel_axis
    if field.channel_axis is not None and column.shape:
        axis = Column(column.dtype, column.shape, channel_axis=field.channel_axis).channel_axis
    if name not in field.one_hot:
        if field.layout and axis is None and len(column.shape) == 3 and column.shape[-1] == 3:
            message = (
                f"{name!r} {column.shape} gets a new channel axis. If it is colour, pass channel_axis=-1."
            )
            warnings.warn(message, LumenStoreWarning, stacklevel=2)
        return Part(name, column, axis)
    if element_dtype(column).kind not in "biu":
        raise InputError(f"one_hot needs whole numbers, and column {name!r} is {column!r}.")
    if column.classes is not None or column.dtype.kind == "b":
        return Part(
            name, column, len(column.shape), (0, 2 if column.classes is None else len(column.classes))
        )
    bounds = bounds_of(name)
    if bounds.min is None or bounds.max - bounds.min >= _WIDEST_ONE_HOT:
        raise InputError(
            f"Column {name!r} has values from {bounds.min} to {bounds.max}, and a one-hot code is 1 to "
            f"{_WIDEST_ONE_HOT:,} wide. Give the column classes."
        )
    return Part(name, column, len(column.shape), (bounds.min, bounds.max - bounds.min + 1))


def _kept_axes(field: Field, part: Part) -> tuple[int, ...]:
    shape = part.column.shape
    if field.standardize == "global":
        return ()
    if field.standardize == "channel":
        if part.channel_axis is None and len(shape) > 2 and field.layout is None:
            raise InputError(
                f'standardize="channel": pass channel_axis= to say which axis of {part.name!r} {shape} that is.'
            )
        return () if part.channel_axis is None else (part.channel_axis,)
    # An element of a variable cell is one place on its fixed axes, such as one feature of a time series.
    return tuple(axis for axis, size in enumerate(shape) if size is not None)


def _moments(part: Part, kept: tuple[int, ...], measure: Measure) -> tuple[Array, Array]:
    """Return the mean and the deviation, shaped to broadcast against a cell."""
    shape = part.column.shape
    stats = measure(part.name, tuple(axis for axis in range(len(shape)) if axis not in kept))
    found, fixed = np.shape(stats.mean), [axis for axis, size in enumerate(shape) if size is not None]
    if found != tuple(shape[axis] for axis in kept):
        if found != tuple(shape[axis] for axis in fixed) and kept:
            wanted = tuple(axis for axis in range(len(shape)) if axis not in kept)
            raise InputError(
                f"The stats of {part.name!r} have shape {found}. Compute them with axis={wanted}."
            )
        stats = reduced(stats, tuple(i for i in range(len(found)) if not kept or fixed[i] not in kept))
    if not np.any(stats.count):
        raise InputError(f"Column {part.name!r} has no value in the rows that the adapter is fitted to.")
    mean, std = (np.where(stats.count > 0, one, 0) for one in (stats.mean, stats.std))
    if not (np.isfinite(mean).all() and np.isfinite(std).all()):
        raise InputError(
            f"Column {part.name!r} has infinite or too large values, and so no mean. Replace them with map."
        )
    broadcast = (
        [fixed_shape(part.column)[axis] if axis in kept else 1 for axis in range(len(shape))] if kept else []
    )
    return mean.reshape(broadcast), std.reshape(broadcast)


def _given(constant: Array, number: int, parts: list[Part]) -> Array:
    """Return one part's piece of a given mean or deviation."""
    part, sizes = parts[number], [math.prod(fixed_shape(one.column)) for one in parts]
    shape, axis = fixed_shape(part.column), part.channel_axis
    if constant.size == 1:
        return constant.reshape(())
    if constant.ndim == 1 and axis is not None and len(parts) == 1 and len(constant) == shape[axis]:
        return constant.reshape([-1 if i == axis else 1 for i in range(len(shape))])
    if constant.size == sum(sizes) and (constant.ndim == 1 or (len(parts) == 1 and constant.shape == shape)):
        return constant.reshape(-1)[sum(sizes[:number]) :][: sizes[number]].reshape(shape)
    if constant.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(constant.shape[::-1], shape[::-1], strict=False)
    ):
        raise InputError(
            f"standardize has a mean or std of shape {constant.shape}, and the cells of {part.name!r} have shape "
            f"{part.column.shape}. Give one number, one for each channel, or one for each element."
        )
    return constant
