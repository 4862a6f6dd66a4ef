"""CSV files, in which no text can act as a spreadsheet's formula."""

import math
from collections import Counter
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.dataset.export.refusal import refusal
from lumen_store.dataset.node import Node
from lumen_store.dataset.reading import scan
from lumen_store.dataset.typed import has_names, in_common_units, kind_of
from lumen_store.errors import InputError
from lumen_store.limits import MAX_COLUMNS
from lumen_store.schema import Column, fixed_shape, listing
from lumen_store.spans import Array

_BLOCK_BYTES = 1 << 20  # As text, a block is many times larger.
_FORMULA = r"^[\t\r]|^[\s\pZ]*[-+=@＝＋－＠]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_TEXT = pa.large_string()
_UNFIT = {"S": ("bytes", ".parquet"), "m": ("durations", ".parquet"), "c": ("complex numbers", ".npz")}


def write(node: Node, file: BinaryIO) -> list[str]:
    """Write all rows, and return what the user should know."""
    header, guarded = _quoted(pa.array(_header(node.columns), _TEXT))
    file.write(",".join(header.to_pylist()).encode() + b"\n")
    columns = [_Field(name, column) for name, column in node.columns.items()]
    blank_rows = 0
    for _, batch in scan(node, block_bytes=_BLOCK_BYTES):
        lines = _joined(",", *(column.text(batch[column.name]) for column in columns))
        blank_rows += pc.match_substring_regex(lines, r'^(("[ \t]*")?,)*("[ \t]*")?$').true_count
        lines = _joined("", lines, "\n")
        file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
    places = [f"column {listing(names)}"] if (names := [one.name for one in columns if one.guarded]) else []
    notes = []
    if places := places + ["the header"] * (guarded.true_count > 0):
        notes.append(
            f"text in {' and '.join(places)} would run as a formula in a spreadsheet, so it has an apostrophe "
            "in front. Export to .parquet to keep it exactly."
        )
    if blank_rows:
        notes.append(
            f"{blank_rows:,} rows have only empty cells, and convert and other readers skip such rows. "
            "Add a column that has values, or export to .parquet."
        )
    return notes


def _header(columns: Mapping[str, Column]) -> list[str]:
    """Return a name for each value of a row, having checked that the columns fit."""
    names: list[str] = []
    for name, column in columns.items():
        size = math.prod(fixed_shape(column))
        if kind_of(column) in _UNFIT:
            raise refusal(".csv", name, *_UNFIT[kind_of(column)])
        if column.sparse:
            raise refusal(".csv", name, "sparse rows", ".parquet")
        if None in column.shape or not size:
            raise refusal(".csv", name, f"cells of shape {column.shape}", ".parquet")
        if len(names) + size > MAX_COLUMNS:
            raise refusal(".csv", name, f"values past a row's {MAX_COLUMNS:,}th", ".parquet")
        names += [f"{name}_{place}" for place in range(size)] if column.shape else [name]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"In a .csv file, a column x of arrays becomes x_0, x_1 and so on, so {listing(repeated)} would be "
            "there twice. Leave one column out with select(columns=...) (--columns), or export to .parquet."
        )
    return names


class _Field:
    """One column as text. `guarded` says whether any of it has been kept from being a formula."""

    def __init__(self, name: str, column: Column) -> None:
        self.name, self.guarded = name, False
        self._classes = _quoted(pa.array(column.classes, _TEXT)) if has_names(column) else None

    def text(self, cells: Array) -> Any:
        """Return one string for each row, with commas between the values of an array."""
        values = cells.reshape(-1)
        if self._classes or values.dtype.kind in "OTU":
            if self._classes:
                text, guarded = (one.take(pa.array(values, mask=values < 0)) for one in self._classes)
            else:
                text, guarded = _quoted(pa.array(values.tolist(), _TEXT))
            self.guarded |= guarded.true_count > 0
        else:
            text = _numbers(in_common_units(self.name, values))
        text = text.fill_null("")
        if cells.ndim == 1:
            return text
        rows = pa.LargeListArray.from_arrays(np.arange(0, len(values) + 1, cells[0].size), text)
        return pc.binary_join(rows, pa.scalar(",", _TEXT))


def _numbers(values: Array) -> Any:
    if values.dtype.kind == "M":
        return pa.array(np.datetime_as_string(values), pa.string(), mask=np.isnat(values)).cast(_TEXT)
    if values.dtype.kind != "f":
        return pa.array(values).cast(_TEXT)
    text = pa.array(values.astype(np.promote_types(values.dtype, np.float32)), mask=np.isnan(values)).cast(
        _TEXT
    )
    # Without a point, whole floats would come back as integers.
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), _joined("", text, ".0"), text)


def _quoted(text: Any) -> tuple[Any, Any]:
    """Return text in quotes, and where an apostrophe was put before a formula."""
    guarded = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    opening = pc.if_else(guarded, "\"'", '"').cast(_TEXT)
    return _joined("", opening, pc.replace_substring(text, '"', '""'), '"'), guarded


def _joined(separator: str, *parts: Any) -> Any:
    return pc.binary_join_element_wise(
        *(pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, separator))
    )
