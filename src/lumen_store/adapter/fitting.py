"""Works out each part of a field from a dataset's schema and statistics."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Mapping

import numpy as np

from lumen_store.adapter.field import Field
from lumen_store.adapter.part import FieldPart
from lumen_store.adapter.times import TIME_PARTS
from lumen_store.core.classes import class_index
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Bounds, Column, element_dtype, fixed_shape, is_string, listing
from lumen_store.core.spans import Array
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan, take
from lumen_store.views.stats import Stats, reduced

Measure = Callable[[str, str | None, tuple[int, ...]], Stats]
"""Returns the statistics of a column, or of a part of its times, over the given axes of its cells or over fewer."""

_WIDEST_ONE_HOT = 1 << 20
_CHANNEL_COUNTS = (3, 1, 4)  # The likeliest first.
_TEST_PART = re.compile(r"test|eval|hold-?_?out|held-?_?out", re.IGNORECASE)


def refuse_test_rows(node: Node) -> None:
    """Refuse to take statistics from rows of a test part, unless the user has dealt those into folds."""
    if not node.reaches("split"):
        return
    split = node.with_column("split")
    parts = split.columns["split"].classes or ()
    held_out = [number for number, part in enumerate(parts) if _TEST_PART.match(part)]
    for start, batch in scan(split, ["split"]) if held_out else ():
        is_test = np.isin(batch["split"], held_out).reshape(len(batch["split"]), -1).any(axis=1)
        rows = start + np.flatnonzero(is_test)
        if not len(rows):
            continue
        if "fold" in node.marks and np.all(take(node.with_column("fold"), rows, ("fold",))["fold"] >= 0):
            continue
        raise InputError(
            f"The dataset has rows of the part {listing(parts[number] for number in held_out)}, whose statistics "
            "would leak into training. Fit the adapter to the training rows, as in fit(dataset.split('train')). "
            "To use other statistics on purpose, pass them as stats={column: dataset.stats(column, axis=())}."
        )


def fit_parts(
    field: Field, columns: Mapping[str, Column], measure: Measure, bounds: Callable[[str], Bounds]
) -> list[FieldPart]:
    """Return a field's parts."""
    parts = []
    for name in field.columns:
        if field.parts and element_dtype(columns[name]).kind == "M":
            parts += [_time_part(field, name, columns[name], one, bounds) for one in field.parts]
        else:
            parts.append(_part(field, name, columns[name], bounds))
    if field.parts and not any(part.time_part for part in parts):
        raise InputError(
            f"parts= takes numbers from times, and {listing(field.columns)} has none. Convert with dtypes=."
        )
    for part in parts:
        part.allows_unknown = field.unknown == "missing"
        part.missing_class = _missing_class(field, part)
    _fit_numbers(field, parts, measure)
    return parts


def _missing_class(field: Field, part: FieldPart) -> int | None:
    if (
        part.column.classes is None
        or part.codes
        or _scales(field)
        or field.fill is None
        or field.fill == "mean"
    ):
        return None
    if field.fill != int(field.fill):
        raise InputError(
            f"fill={field.fill} can't replace a missing class of {part.name!r}. Give a whole number."
        )
    return int(field.fill)


def _time_part(
    field: Field, name: str, times: Column, which: str, bounds_of: Callable[[str], Bounds]
) -> FieldPart:
    part = FieldPart(name, Column(np.float64, times.shape), time_part=which, times=times)
    if name in field.one_hot:
        values = TIME_PARTS[which].values
        if values is None:
            bounds = bounds_of(name)
            first, last = TIME_PARTS[which].of(np.array([bounds.min, bounds.max], times.dtype))
            values = range(int(first), int(last) + 1)
        part.channel_axis, part.codes = len(times.shape), (values.start, len(values))
    return part


def _fit_numbers(field: Field, parts: list[FieldPart], measure: Measure) -> None:
    numeric = [part for part in parts if not part.codes and not is_string(part.column)]
    for number, part in enumerate(numeric):
        scale = 1 if field.scale is None else field.scale
        is_scaled_label = part.column.classes is not None and _scales(field)
        fills = field.fill is not None and (_is_plain_number(part.column) or is_scaled_label)
        mean = std = None
        if isinstance(field.standardize, str) or (fills and field.fill == "mean"):
            mean, std = _moments(part, _kept_axes(field, part), measure)
        if fills:
            part.fill = mean if field.fill == "mean" else np.array(field.fill, np.float64)
        if isinstance(field.standardize, tuple):
            mean, std = (_given(np.array(one), number, numeric) for one in field.standardize)
            mean, std = mean / (scale or 1), std / abs(scale or 1)
        if field.standardize and std is not None:
            # Standardizing undoes the scale, but for its sign.
            part.shift, part.factor = mean, np.asarray(np.sign(scale) * (std > 0) / np.where(std > 0, std, 1))
        elif field.scale is not None:
            part.factor = np.array(float(scale))


def _is_plain_number(column: Column) -> bool:
    """Whole numbers count too, since new data may have gaps where the training rows had none."""
    return column.classes is None and column.dtype.kind in "biuf"


def _scales(field: Field) -> bool:
    return field.scale is not None or bool(field.standardize)


def _channel_axis(name: str, column: Column) -> int | None:
    """Return the end of an image's axes that is as long as colours are, where the column does not say."""
    shape = column.shape
    for count in _CHANNEL_COUNTS if len(shape) > 2 else ():
        ends = [axis for axis in (0, len(shape) - 1) if shape[axis] == count]
        if len(ends) > 1:
            raise InputError(
                f"The first or the last axis of {name!r} {shape} could be its channels. Pass channel_axis=0 or -1."
            )
        if ends:
            return ends[0]
    return None


def _part(field: Field, name: str, column: Column, bounds_of: Callable[[str], Bounds]) -> FieldPart:
    if is_string(column) or column.dtype.kind not in "biuf":
        arithmetic = (
            name in field.one_hot or field.scale is not None or field.standardize or len(field.columns) > 1
        )
        reshaping = (
            field.dtype
            or field.flatten
            or field.layout
            or field.max_length
            or field.pad_to
            or field.pad_value is not None
        )
        if arithmetic or (is_string(column) and reshaping):
            raise InputError(
                f"Column {name!r} is {column!r}, which a field can only pass on. "
                "Make numbers of it with parts= for times, with convert's categorical= or dtypes=, or with map. "
                "For images, fit to `train.map(ImageTransform(...))`."
            )
    axis = column.channel_axis
    if field.channel_axis is not None and column.shape:
        axis = Column(column.dtype, column.shape, channel_axis=field.channel_axis).channel_axis
    if name not in field.one_hot:
        if _scales(field) and column.classes is not None and not class_index(column).are_own_numbers:
            raise InputError(
                f"Column {name!r} holds the numbers of the classes {listing(column.classes)}, which measure nothing, "
                f"so they can't be scaled or standardized. Pass one_hot=[{name!r}], or give it a field of its own."
            )
        return FieldPart(name, column, _channel_axis(name, column) if field.layout and axis is None else axis)
    if element_dtype(column).kind not in "biu":
        raise InputError(f"one_hot needs whole numbers, and column {name!r} is {column!r}.")
    if column.classes is not None or column.dtype.kind == "b":
        return FieldPart(
            name, column, len(column.shape), (0, 2 if column.classes is None else len(column.classes))
        )
    bounds = bounds_of(name)
    if bounds.min is None or bounds.max - bounds.min >= _WIDEST_ONE_HOT:
        raise InputError(
            f"Column {name!r} has values from {bounds.min} to {bounds.max}, and a one-hot code is 1 to "
            f"{_WIDEST_ONE_HOT:,} wide. Give the column classes."
        )
    return FieldPart(name, column, len(column.shape), (bounds.min, bounds.max - bounds.min + 1))


def _kept_axes(field: Field, part: FieldPart) -> tuple[int, ...]:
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


def _moments(part: FieldPart, kept: tuple[int, ...], measure: Measure) -> tuple[Array, Array]:
    """Return the mean and the deviation, shaped to broadcast against a cell."""
    shape = part.column.shape
    stats = measure(part.name, part.time_part, tuple(axis for axis in range(len(shape)) if axis not in kept))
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


def _given(constant: Array, number: int, parts: list[FieldPart]) -> Array:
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
