"""`info` and `head`."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.filesize import decimal

import lumen_store as ls
from lumen_store import native
from lumen_store.cli.options import Columns, DecodeCf, Sidecar, StorageOptions, Store, Tag, reading
from lumen_store.cli.output import plain, say, table, write_page
from lumen_store.core.terminal import shortened
from lumen_store.output import markup

_CLASSES_SHOWN = 30
_MOST_AUDITED_BYTES = 500_000_000


def info(
    store: Store,
    as_json: Annotated[bool, typer.Option("--json", help="Print all of it as JSON.")] = False,
    html: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write it as one page, with rows and leaks.")
    ] = None,
    columns: Columns = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
    tag: Tag = None,
    decode_cf: DecodeCf = None,
) -> None:
    """Show columns, sizes and class counts."""
    with ls.open(store, tag=tag, decode_cf=decode_cf, **reading(columns, sidecar, storage_options)) as reader:
        found = reader.describe()
        if html:
            parts = [
                reader._repr_html_(count_all=True),
                *_audited(store, found, tag=tag, **reading(columns, sidecar, storage_options)),
            ]
            write_page(html, store, parts)
            return
    if as_json:
        say(json.dumps(found, indent=2))
        return
    origin = f"store format {found['format_version']}" if found["format_version"] else "another tool's"
    kind = {"zarr": "Zarr", "hdf5": "HDF5"}[found["format"]]
    say(f"{plain(store)}: {found['rows']:,} rows, {_size(found['bytes'])}, {kind} ({origin})\n")
    header = ("column", "type", "shape", "classes", "compression", "size", "read path")
    table(header, (_column_row(name, column) for name, column in found["columns"].items()))
    for name, why in found["left_out"].items():
        say(plain(f"Left out: {name}: {why}"))
    labels = {
        name: {label: count for label, count in counts.items() if count}
        for name, counts in found["class_counts"].items()
    }
    for name, mark in found["marks"].items():
        _show_mark(name, mark, labels)
    if not found["marks"]:
        for label, counts in labels.items():
            say()
            table((label, "rows"), _cut([[name, f"{count:,}"] for name, count in counts.items()]))
    if links := [*found["links"]["groups"], *found["links"]["orders"]]:
        say(plain(f"\nRows are linked by {', '.join(links)}."))
    if found["tags"]:
        say()
        table(
            ("tag", "rows", "columns"),
            ([name, f"{one['rows']:,}", f"{len(one['columns']):,}"] for name, one in found["tags"].items()),
        )
    if found["attrs"]:
        say(f"\nattrs: {shortened(json.dumps(found['attrs'], ensure_ascii=False), 400)}")

    say(f"\nReads run on {native.description}.")


def _audited(store: str, found: dict[str, Any], **options: Any) -> list[str]:
    """Return the view of an audit, which reads all rows, or say how to get one."""
    if not found["marks"]:
        return []
    if found["bytes"] > _MOST_AUDITED_BYTES:
        return [
            markup.fragment(
                "Leaks", markup.note("Not checked. `lumen-store audit --html FILE` reads all rows.")
            )
        ]
    try:
        return [ls.audit(store, **options)._repr_html_()]
    except ls.InputError as error:
        return [markup.fragment("Leaks", markup.note(f"Not checked: {error}"))]


def _size(count: int | None) -> str:
    return "" if count is None else decimal(count)


def _column_row(name: str, column: dict[str, Any]) -> list[str]:
    reason = f" ({column['read_path_reason']})" if column["read_path_reason"] else ""
    return [
        name,
        f"sparse {column['dtype']}" if column.get("sparse") else column["dtype"],
        str(tuple(column["shape"])),
        f"{len(column['classes']):,}" if column["classes"] else "",
        column["compression"] or "none",
        _size(column["bytes"]),
        column["read_path"] + reason,
    ]


def _show_mark(name: str, mark: dict[str, Any], labels: dict[str, dict[str, int]]) -> None:
    parts = mark["parts"]
    how = [name]
    for key in ("method", "stratify", "group", "order_by", "gap", "seed"):
        value = mark.get(key)
        if value is not None:
            how.append(f"{key} {' and '.join(value) if isinstance(value, list) else value}")
    say(f"\n{plain(', '.join(how).replace('method source', 'as in the source'))}")
    rows = [["rows", *(f"{part['rows']:,}" for part in parts.values())]]
    for label, classes in labels.items():
        counts = [part["classes"].get(label, {}) for part in parts.values()]
        rows += _cut(
            [[f"{label} = {key}", *(f"{count.get(key, 0):,}" for count in counts)] for key in classes]
        )
    table(["", *map(str, parts)], rows)


def _cut(rows: list[list[str]]) -> list[list[str]]:
    if len(rows) <= _CLASSES_SHOWN:
        return rows
    more = f"{len(rows) - _CLASSES_SHOWN:,} more in --json"
    return [*rows[:_CLASSES_SHOWN], [more, *[""] * (len(rows[0]) - 1)]]


def head(
    store: Store,
    rows: Annotated[int, typer.Option("-n", "--rows", min=0, help="How many rows.")] = 5,
    columns: Columns = None,
    sidecar: Sidecar = None,
    storage_options: StorageOptions = None,
    tag: Tag = None,
    decode_cf: DecodeCf = None,
) -> None:
    """Show the first rows."""
    with ls.open(store, tag=tag, decode_cf=decode_cf, **reading(columns, sidecar, storage_options)) as reader:
        say(reader.head(rows))
