"""A model's outputs, back in the units and the classes of a field's columns."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from lumen_store.adapter.part import FieldPart
from lumen_store.adapter.ready import ReadyField
from lumen_store.core.classes import class_index
from lumen_store.core.errors import InputError
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import MISSING_CLASS
from lumen_store.core.spans import Array


def inverse(field: ReadyField, output: Any) -> Any:
    """See `Adapter.inverse`."""
    if isinstance(output, Ragged) or (field.is_flat and field.is_variable):
        raise InputError(f"Field {field.name!r}: the inverse needs cells of one shape. Give it pad_value=.")
    is_tensor = hasattr(output, "detach")
    if is_tensor:  # NumPy lacks some of torch's narrow floats.
        on_host = output.detach().cpu()
        values = (on_host.double() if on_host.is_floating_point() else on_host).numpy()
    else:
        values = np.asarray(output)
    found = _of_flat(field, values) if field.is_flat else _of_part(field, field.parts[0], values)
    if not is_tensor or isinstance(found, dict) or found.dtype == object:
        return found
    is_narrow_float = output.element_size() < 4 or not output.is_floating_point()
    like = output.long() if found.dtype.kind in "iu" else output.float() if is_narrow_float else output
    return like.new_tensor(found)


def _of_flat(field: ReadyField, values: Array) -> Array | dict[str, Array]:
    shapes = [tuple(size or 0 for size in part.laid_out_shape(field.field.layout)) for part in field.parts]
    sizes = [math.prod(shape) for shape in shapes]
    if values.ndim == 1 and sizes == [1]:
        values = values[:, None]
    if values.shape[1:] != (sum(sizes),):
        raise _wrong_shape(field, values)
    pieces = np.split(values, np.cumsum(sizes)[:-1], axis=1)
    found = {
        part.key: _of_part(field, part, piece.reshape(len(values), *shape))
        for part, piece, shape in zip(field.parts, pieces, shapes, strict=True)
    }
    if len(found) == 1:
        return next(iter(found.values()))
    if any(part.codes or part.column.classes for part in field.parts):
        return found
    return np.concatenate(
        [one.reshape(len(values), size) for one, size in zip(found.values(), sizes, strict=True)], 1
    )


def _of_part(field: ReadyField, part: FieldPart, values: Array) -> Array:
    column, layout = part.column, field.field.layout
    count = part.codes[1] if part.codes else len(column.classes or ())
    rank = len(column.shape) + 1
    if (
        count > 1
        and part.factor is None
        and values.ndim == rank + 1
        and count in (values.shape[1], values.shape[-1])
    ):
        if rank > 1 and values.shape[1] == values.shape[-1] and not (layout or part.codes):
            raise InputError(
                f"Scores of shape {values.shape} could have their {count} classes on the second axis or the last. "
                "Give inverse the classes' numbers, as in scores.argmax(1)."
            )
        is_first = values.shape[-1] != count or (layout == "channels_first" and values.shape[1] == count)
        numbers = values.argmax(axis=1 if is_first else -1)
        if part.codes:
            numbers = np.where(values.any(axis=1 if is_first else -1), numbers, MISSING_CLASS)
        return _classes(part, numbers)
    values = _as_cells(field, part, values)
    is_measured = part.factor is not None or (
        values.dtype.kind == "f" and class_index(column).are_own_numbers
    )
    if count and not is_measured:
        return _classes(part, _class_numbers(field, values))
    if part.factor is None:
        return values
    # A constant feature has the factor 0, and is its mean.
    spread = np.divide(1, part.factor, out=np.zeros(part.factor.shape), where=part.factor != 0)
    return np.asarray(values * spread + (0 if part.shift is None else part.shift))


def _as_cells(field: ReadyField, part: FieldPart, values: Array) -> Array:
    """Return values with the axes of the column's own cells."""
    shape, layout = part.column.shape, field.field.layout
    place = 1 if layout == "channels_first" else -1
    if values.ndim == len(shape) + 2 and values.shape[place] == 1:  # Also a model's last layer of one unit.
        values = values.squeeze(place)
    elif layout and part.channel_axis is not None and not part.codes and values.ndim == len(shape) + 1:
        values = np.moveaxis(values, place, part.channel_axis + 1)
    sizes = zip(shape, values.shape[1:], strict=False)
    is_padded = field.field.pad_to is not None
    if values.ndim != len(shape) + 1 or not (
        is_padded or all(size in (None, found) for size, found in sizes)
    ):
        raise _wrong_shape(field, values)
    return values


def _class_numbers(field: ReadyField, values: Array) -> Array:
    if values.dtype.kind == "f" and (values != np.rint(values)).any():
        raise InputError(
            f"Field {field.name!r} has classes, so its inverse takes their numbers, or a score for each. "
            "For the probability of the second class, pass `output > 0.5`."
        )
    return values.astype(np.int64)


def _classes(part: FieldPart, numbers: Array) -> Array:
    """Return the names of classes, or the whole numbers that they stand for."""
    classes = part.column.classes
    if classes is not None and not class_index(part.column).are_own_numbers:
        is_filler = numbers == part.missing_class if part.missing_class not in range(len(classes)) else False
        return np.asarray(part.column.names(np.where(is_filler, MISSING_CLASS, numbers)))
    first = part.codes[0] if part.codes else 0
    is_missing = numbers == MISSING_CLASS
    return np.where(is_missing, np.nan, numbers + first) if is_missing.any() else numbers + first


def _wrong_shape(field: ReadyField, values: Array) -> InputError:
    return InputError(
        f"Field {field.name!r} has cells of shape {field.columns[field.name].shape}, so its inverse can't take an "
        f"output of shape {values.shape}."
    )
