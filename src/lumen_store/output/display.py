"""A dataset as HTML: its columns, its first rows, and the classes in each part of its marks."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import compress
from typing import Any

import numpy as np

from lumen_store.core.errors import LumenStoreError
from lumen_store.core.schema import Column, cell_bytes, is_variable
from lumen_store.core.spans import Array
from lumen_store.engine.batch import rows_of
from lumen_store.engine.node import Node
from lumen_store.engine.reading import take
from lumen_store.output import markup
from lumen_store.output.head import cell_text, named_cells
from lumen_store.output.markup import MOST_COLUMNS, Html, element
from lumen_store.views.stats import Stats, scan_stats

FIRST_ROWS = 5
_MOST_ROWS = 100
_MOST_CELL_BYTES = 64 << 20  # A scan of 256 x 256 x 256 floats.
_MOST_COUNTED_ROWS = 200_000


def dataset_html(title: str, node: Node, *, count_all: bool = False) -> Html:
    """Return the view of a dataset. Unless it may `count_all`, a large one has only its first rows read."""
    try:
        parts = [element("h4", "First rows"), rows_html(node, FIRST_ROWS), *_balances(node, count_all)]
    except LumenStoreError as error:
        parts = [markup.verdict(str(error), is_good=False)]
    return markup.fragment(f"{title}: {len(node):,} rows", markup.column_table(node.columns), *parts)


def rows_html(node: Node, count: int) -> Html:
    """Return the first rows, with class names and thumbnails."""
    columns = dict(list(node.columns.items())[:MOST_COLUMNS])
    read = [name for name, column in columns.items() if is_small(node, name, column)]
    positions = np.arange(min(count, len(node), _MOST_ROWS) if read or not columns else 0)
    batch = take(node, positions, tuple(read) or None) if len(positions) else []
    rows = [named_cells(row) for row in rows_of(batch)]
    names = list(columns or dict.fromkeys(name for row in rows for name in row))[:MOST_COLUMNS]
    boxes = boxes_in(columns)

    def shown(row: Mapping[str, Any], name: str) -> object:
        column = columns.get(name)
        if name not in row or name == boxes:
            return cell_text(row[name], column) if name in row else ""
        return cell_html(row[name], column, boxes=row.get(boxes or ""), as_sound=is_sound(column, node.attrs))

    return markup.table(
        ["", *names], ([number, *(shown(row, name) for name in names)] for number, row in enumerate(rows))
    )


def boxes_in(columns: Mapping[str, Column]) -> str | None:
    """Return the column to draw over the images."""
    return "boxes" if "boxes" in columns and columns["boxes"].shape == (None, 4) else None


def is_sound(column: Column | None, attrs: Mapping[str, object]) -> bool:
    """Say whether a column holds samples over time, in a store that has a rate for them."""
    if column is None or "sample_rate" not in attrs or column.dtype != np.float32 or column.sparse:
        return False
    return len(column.shape) == 1 or (len(column.shape) == 2 and column.channel_axis == 1)


def is_small(node: Node, name: str, column: Column) -> bool:
    """Say whether a column's cells are worth reading just to show them."""
    size = node.geometry((name,)).row_bytes if is_variable(column) else cell_bytes(column)
    return size <= _MOST_CELL_BYTES


def cell_html(
    value: object, column: Column | None, *, boxes: Array | None = None, as_sound: bool = False
) -> object:
    """Return a cell as a thumbnail, or else as text."""
    text = cell_text(value, column)
    if not (isinstance(value, bytes) or (isinstance(value, np.ndarray) and (value.ndim > 1 or as_sound))):
        return text
    from lumen_store.output import thumbnails  # Pillow is slow to import.

    channel_axis = column.channel_axis if column else None
    if as_sound:
        picture = thumbnails.wave(np.asarray(value))
    elif thumbnails.looks_like_picture(value, channel_axis):
        picture = thumbnails.tile(value, channel_axis, boxes=boxes)
    else:
        return text
    return element("img", src=thumbnails.data_url(picture), alt=text, title=text)


def _balances(node: Node, count_all: bool) -> Iterator[Html]:
    labels = [
        name for name, one in node.columns.items() if one.classes and not one.shape and name not in node.marks
    ]
    label = "label" if "label" in labels else next(iter(labels), None)
    if not (node.is_plain and (label or node.marks)):  # A map would run on every row.
        return
    yield element("h4", "Rows in each part" if label is None else f"Balance of {label}")
    if len(node) > _MOST_COUNTED_ROWS and not count_all:
        yield markup.note("Counting would read many rows. `lumen-store info --html FILE` does that.")
        return
    classes = node.columns[label].classes or () if label else ()
    totals = scan_stats(node, label).counts if label else None
    present = set() if totals is None else set(compress(classes, totals))

    def by_class(stats: Stats) -> Mapping[str, int]:
        return {
            name: count
            for name, count in zip(classes, np.asarray(stats.counts).tolist(), strict=False)
            if name in present
        }

    for mark in node.marks:
        with suppress(LumenStoreError):  # A view of windows, for one, has no mark for each item.
            sizes = {
                part: int(one.count) for part, one in scan_stats(node.with_column(mark), mark, mark).items()
            }
            counts = (
                {part: by_class(one) for part, one in scan_stats(node, label, mark).items()} if label else {}
            )
            yield markup.balance(mark, {part: size for part, size in sizes.items() if size}, counts)
    if label and not node.marks:
        yield markup.balance("", {"all": len(node)}, {"all": by_class(scan_stats(node, label))})
