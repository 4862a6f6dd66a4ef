"""Many stores as one table."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lumen_store.core.errors import FormatError, InputError, warn
from lumen_store.core.joining import Schema, common_type, join, recoding
from lumen_store.core.links import Links
from lumen_store.core.marks import joined_marks
from lumen_store.core.schema import Column, listing, with_meaning
from lumen_store.core.spans import edges_of
from lumen_store.dataset.joined import join_columns
from lumen_store.dataset.meanings import meanings_of
from lumen_store.dataset.table import SetIndex, Table

PART = "part"
"""The key of `provenance` that says which part of which conversion a store is."""

_PICK_COLUMNS = "Pick the columns that all files share, with columns=[...] (--columns)."


def joined_table(
    address: str, parts: Sequence[Table], *, are_all: bool, index: SetIndex | None = None
) -> Table:
    """Return tables end to end. If they `are_all` that a pattern matches, a conversion's parts must be complete.

    An `index` says that they were found to be alike.
    """
    first = parts[0]
    if problem := _missing_parts(parts):
        if are_all:
            raise InputError(f"{address}: {problem}")
        warn(f"{address}: {problem}")
    compared = parts[:1] if index else parts
    for part in compared[1:]:
        _require_alike(first, part)
    schemas = [_schema(part) for part in compared]
    whole = _joined_schema(schemas if first.format_version else _with_text_as_text(schemas), first.shown)
    edges = edges_of(np.array([part.rows for part in parts], np.int64))
    columns = {}
    for name in first.columns:
        column = whole.columns.get(name) or _hidden_column(name, compared, schemas)
        if column is not None:
            recodings = [recoding(name, schema.columns[name], column) for schema in schemas]
            recodings *= len(parts) // len(compared)
            columns[name] = join_columns(column, [part.columns[name] for part in parts], recodings, edges)
    marks = joined_marks(parts, [part.rows for part in parts])
    return replace(
        first,
        address=address,
        location=tuple(str(part.location) for part in parts),
        rows=int(edges[-1]),
        columns=columns,
        attrs={key: value for key, value in whole.attrs.items() if not index or key in index.attrs},
        marks={name: mark for name, mark in marks.items() if name in columns},
        links=Links.joined(part.links for part in parts),
        provenance={key: value for key, value in first.provenance.items() if key != PART},
        manifests=[one for part in parts for one in part.manifests],
        tags={name: tag for name, tag in first.tags.items() if all(name in part.tags for part in parts)},
        undecoded={},
        parts=parts,
    )


def are_coded_apart(parts: Sequence[Table]) -> bool:
    """Say whether some column's numbers stand for different values in different files."""
    return any(
        name in part.columns and part.columns[name].facts.coding != column.facts.coding
        for part in parts[1:]
        for name, column in parts[0].columns.items()
    )


def _missing_parts(parts: Sequence[Table]) -> str | None:
    notes = [part.provenance.get(PART) for part in parts]
    if not any(notes):
        return None
    for part, note in zip(parts, notes, strict=True):
        if not (note and notes[0] and note["conversion"] == notes[0]["conversion"]):
            return (
                f"{parts[0].address} and {part.address} are not parts of one conversion. Convert again with "
                "overwrite=True, or join the conversions with `concat`."
            )
    numbers = [note["number"] for note in notes if note]
    if (count := next((note["of"] for note in notes if note and "of" in note), None)) is None:
        return "the conversion has not finished, or its last part is missing. Run it again to make what is missing."
    if lacking := sorted(set(range(count)) - set(numbers)):
        return f"of {count:,} parts, these are missing: {listing(lacking)}. Convert again with resume=True."
    return (
        None
        if numbers == list(range(count))
        else "the conversion's parts are out of order, or one is there twice."
    )


def _require_alike(first: Table, part: Table) -> None:
    if (first.format_version is None) != (part.format_version is None):
        raise FormatError(
            f"Of {first.address} and {part.address}, only one is a store of lumen-store. Convert the other too."
        )
    if part.unjoinable:
        raise FormatError(f"{part.address} can't be joined to other files: {part.unjoinable}")
    for has, lacks in ((first, part), (part, first)):
        if names := [name for name in has.shown if name not in lacks.shown]:
            raise FormatError(
                f"{lacks.address} lacks the column {listing(names)}, which {has.address} has. {_PICK_COLUMNS}"
            )
    for name in first.shown:
        _require_same_coding(name, first, part)


def _require_same_coding(name: str, first: Table, part: Table) -> None:
    ours, theirs = (one.columns[name].facts.coding or "no scale, fill value or date" for one in (first, part))
    if ours != theirs:
        remedy = (
            "Leave it out with columns=[...] (--columns), or convert the Dataset of `xarray.open_mfdataset`"
            if first.undecoded
            else "Pass decode_cf=True (--decode-cf)"
        )
        raise FormatError(
            f"Column {name!r} has {theirs} in {part.address}, but {ours} in {first.address}, so one number "
            f"stands for different values. {remedy}."
        )


def _schema(table: Table) -> Schema:
    columns = {
        name: with_meaning(table.columns[name].facts.column, meaning)
        for name, meaning in meanings_of(table).items()
    }
    return Schema(table.address, columns, table.attrs)


def _with_text_as_text(schemas: Sequence[Schema]) -> list[Schema]:
    """Return schemas without classes where any has text. AnnData makes categories only of text that repeats."""
    text = Column(str)
    names = {name for one in schemas for name, column in one.columns.items() if column == text}
    changed = []
    for schema in schemas:
        coded = [
            name for name, one in schema.columns.items() if name in names and one.classes and not one.shape
        ]
        changed.append(replace(schema, columns={**schema.columns, **dict.fromkeys(coded, text)}))
    return changed


def _joined_schema(schemas: Sequence[Schema], names: Sequence[str]) -> Schema:
    """Return the join of some columns, which all parts have."""
    first, *others = (replace(one, columns={name: one.columns[name] for name in names}) for one in schemas)
    try:
        whole = join(first, others)
    except InputError as error:
        raise FormatError(str(error)) from None
    columns = {}
    for name, joined in whole.columns.items():
        column = common_type(name, joined, [one.columns[name] for one in schemas])
        if column is None:
            odd = next(one for one in others if one.columns[name] != first.columns[name])
            raise FormatError(
                f"Column {name!r} is {odd.columns[name]} in {odd.name}, but {first.columns[name]} in {first.name}. "
                + _PICK_COLUMNS
            )
        columns[name] = column
    return replace(whole, columns=columns)


def _hidden_column(name: str, parts: Sequence[Table], schemas: Sequence[Schema]) -> Column | None:
    """Return a column that was not asked for. It stays within reach where the parts agree on it."""
    if not all(name in part.columns for part in parts):
        return None
    if len({part.columns[name].facts.coding for part in parts}) > 1:
        return None
    try:
        return _joined_schema(schemas, [name]).columns[name]
    except FormatError:
        return None
