"""CSV files that give every row and cell back."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lumen_store.core.errors import InputError
from lumen_store.core.limits import MAX_COLUMNS
from lumen_store.core.schema import Column, fixed_shape, listing
from lumen_store.core.spans import Array
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.output.refusal import refusal
from lumen_store.output.typed import has_names, in_common_units, kind_of

_BLOCK_BYTES = 1 << 20  # As text, a block is many times larger.
_FORMULA = r"^[\t\r]|^[\s\pZ]*[-+=@＝＋－＠]"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_BLANK = r'^(("[ \t]*")?,)*("[ \t]*")?$'
_NO_VALUE = {"f": "NaN", "M": "NaT"}
_TEXT = pa.large_string()
_UNFIT = {"S": ("bytes", ".parquet"), "m": ("durations", ".parquet"), "c": ("complex numbers", ".npz")}


def write(
    node: Node, file: BinaryIO, advance: Callable[[int], None], *, escape_formulas: bool | None
) -> None:
    """Write all rows."""
    header = _quoted(pa.array(_header(node.columns), _TEXT), "The header", escape_formulas)
    file.write(",".join(header.to_pylist()).encode() + b"\n")
    for start, batch in scan(node, block_bytes=_BLOCK_BYTES):
        cells = {
            name: _text(name, column, batch[name], escape_formulas) for name, column in node.columns.items()
        }
        lines = _joined("", _lines(cells, node.columns, start), "\n")
        file.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
        advance(len(lines))


def _lines(cells: dict[str, pa.Array], columns: Mapping[str, Column], start: int) -> pa.Array:
    """Join the columns' text. Readers skip a row of empty cells, so in such a row one missing value is spelled out."""
    lines = _joined(",", *cells.values())
    blank = pc.match_substring_regex(lines, _BLANK)
    if not blank.true_count:
        return lines
    name = next((name for name, column in columns.items() if kind_of(column) in _NO_VALUE), None)
    if name is None:
        raise InputError(
            f"Row {start + pc.index(blank, True).as_py():,} has only empty text, and readers skip such rows of a "
            ".csv file. Export to .parquet, or with a column of numbers."
        )
    spelled = _joined("", _NO_VALUE[kind_of(columns[name])], cells[name])
    return _joined(",", *(cells | {name: pc.if_else(blank, spelled, cells[name])}).values())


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


def _text(name: str, column: Column, cells: Array, escape_formulas: bool | None) -> pa.Array:
    """Return one string for each row, with commas between the values of an array."""
    values = cells.reshape(-1)
    if has_names(column):
        numbers, places = np.unique(values, return_inverse=True)
        names = [(column.classes or ())[number] if number >= 0 else None for number in numbers.tolist()]
        text = _quoted(pa.array(names, _TEXT), f"Column {name!r}", escape_formulas).take(places)
    elif values.dtype.kind in "OTU":
        text = _quoted(pa.array(values.tolist(), _TEXT), f"Column {name!r}", escape_formulas)
    else:
        text = _numbers(in_common_units(name, values))
    text = text.fill_null("")
    if cells.ndim == 1:
        return text
    rows = pa.LargeListArray.from_arrays(np.arange(0, len(values) + 1, cells[0].size), text)
    return pc.binary_join(rows, pa.scalar(",", _TEXT))


def _numbers(values: Array) -> pa.Array:
    if values.dtype.kind == "M":
        return pa.array(np.datetime_as_string(values), pa.string(), mask=np.isnat(values)).cast(_TEXT)
    if values.dtype.kind != "f":
        return pa.array(values).cast(_TEXT)
    text = pa.array(values.astype(np.promote_types(values.dtype, np.float32)), mask=np.isnan(values)).cast(
        _TEXT
    )
    # Without a point, whole floats would come back as integers.
    return pc.if_else(pc.ascii_is_decimal(pc.ascii_ltrim(text, "-")), _joined("", text, ".0"), text)


def _quoted(text: pa.Array, where: str, escape_formulas: bool | None) -> pa.Array:
    formulas = pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _NUMBER))
    if formulas.true_count and escape_formulas is None:
        raise InputError(
            f"{where} has the text {text.filter(formulas)[0].as_py()!r:.40}, which a spreadsheet would run as a "
            "formula. To put an apostrophe before such text, pass escape_formulas=True (--escape-formulas). To keep "
            "it as it is, pass escape_formulas=False (--no-escape-formulas), or export to .parquet."
        )
    opening = pc.if_else(formulas, "\"'", '"').cast(_TEXT) if escape_formulas else '"'
    return _joined("", opening, pc.replace_substring(text, '"', '""'), '"')


def _joined(separator: str, *parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(
        *(pa.scalar(part, _TEXT) if isinstance(part, str) else part for part in (*parts, separator))
    )
