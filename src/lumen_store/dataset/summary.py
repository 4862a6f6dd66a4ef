"""What `Reader.describe` returns."""

from typing import Any

from lumen_store.core.classes import class_index
from lumen_store.core.schema import Column, column_to_json
from lumen_store.dataset.store import StoreNode
from lumen_store.views.stats import Stats, scan_stats


def describe(store: StoreNode) -> dict[str, Any]:
    """Return a store's columns, sizes, marks and class counts as JSON."""
    table = store.table
    columns: dict[str, dict[str, Any]] = {}
    for name, column in store.columns.items():
        stored = table.columns[name]
        reason = stored.slow_reason()
        columns[name] = {
            **column_to_json(column),
            "compression": stored.facts.compression,
            "chunk_rows": stored.facts.chunk_rows,
            "bytes": stored.stored_bytes(),
            "read_path": "library" if reason else "fast",
            "read_path_reason": reason,
        }
    # A column of pixel labels would take a pass over most of the store.
    labels = {
        name: column
        for name, column in store.columns.items()
        if column.classes and name not in table.marks and all(size == 1 for size in column.shape)
    }
    counts = {name: _class_counts(store, name, column) for name, column in labels.items()}
    return {
        "path": table.address,
        "format": table.format,
        "format_version": table.format_version,
        "rows": len(store),
        "bytes": sum(column["bytes"] for column in columns.values()),
        "columns": columns,
        "marks": {
            name: {**mark.to_json(), "parts": _parts(store, name, counts)}
            for name, mark in table.marks.items()
        },
        "links": {"groups": [*table.links.groups, *table.links.copies], "orders": dict(table.links.orders)},
        "class_counts": counts,
        "tags": {name: {"rows": tag.rows, "columns": list(tag.columns)} for name, tag in table.tags.items()},
        "left_out": table.left_out,
        "attrs": table.attrs,
        "provenance": table.provenance,
    }


def _class_counts(store: StoreNode, name: str, column: Column) -> dict[str, int]:
    """Return the rows of each class. A whole number that no row has is no class worth listing."""
    counts = _by_class(column, scan_stats(store, name))
    return (
        {one: rows for one, rows in counts.items() if rows} if class_index(column).are_own_numbers else counts
    )


def _by_class(column: Column, stats: Stats) -> dict[str, int]:
    assert column.classes is not None and stats.counts is not None
    return dict(zip(column.classes, stats.counts.tolist(), strict=False))


def _parts(store: StoreNode, mark: str, labels: dict[str, dict[str, int]]) -> dict[str, Any]:
    sizes = scan_stats(store.with_column(mark), mark, mark)
    counts = {name: scan_stats(store, name, mark) for name in labels}

    def classes_in(part: object, name: str) -> dict[str, int]:
        found = _by_class(store.columns[name], counts[name][part])
        return {one: found[one] for one in labels[name]}

    return {
        str(part): {"rows": int(size.count), "classes": {name: classes_in(part, name) for name in labels}}
        for part, size in sizes.items()
    }
