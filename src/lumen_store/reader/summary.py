"""What `Reader.describe` returns."""

from typing import Any

from lumen_store.dataset.stats import Stats, scan_stats
from lumen_store.reader.store import StoreNode
from lumen_store.schema import Column, column_to_json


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
    return {
        "path": table.address,
        "format": table.format,
        "format_version": table.format_version,
        "rows": len(store),
        "bytes": sum(column["bytes"] for column in columns.values()),
        "columns": columns,
        "marks": {
            name: {**mark.to_json(), "parts": _parts(store, name, labels)}
            for name, mark in table.marks.items()
        },
        "links": {"groups": list(table.links.groups), "orders": dict(table.links.orders)},
        "class_counts": {name: _by_class(column, scan_stats(store, name)) for name, column in labels.items()},
        "tags": {name: {"rows": tag.rows, "columns": list(tag.columns)} for name, tag in table.tags.items()},
        "left_out": table.left_out,
        "attrs": table.attrs,
        "provenance": table.provenance,
    }


def _by_class(column: Column, stats: Stats) -> dict[str, int]:
    assert column.classes is not None and stats.counts is not None
    return dict(zip(column.classes, stats.counts.tolist(), strict=False))


def _parts(store: StoreNode, mark: str, labels: dict[str, Column]) -> dict[str, Any]:
    sizes = scan_stats(store.with_column(mark), mark, mark)
    counts = {name: scan_stats(store, name, mark) for name in labels}
    return {
        str(part): {
            "rows": int(size.count),
            "classes": {name: _by_class(column, counts[name][part]) for name, column in labels.items()},
        }
        for part, size in sizes.items()
    }
