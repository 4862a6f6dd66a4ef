"""A view's schema, for joining it to another's."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.joining import Schema
from lumen_store.core.schema import NO_MEANING, Column, listing, meaning_of, with_meaning
from lumen_store.engine.batch import collate
from lumen_store.engine.node import Node
from lumen_store.engine.reading import take

_SAMPLED_ROWS = 32


def schema_of(node: Node, name: str) -> Schema:
    """Return a view's columns with all that is known of their meanings. `name` is for messages."""
    stored = node.resolve(None).segments[0].table.meanings() if node.is_plain else {}
    columns = {}
    for key, column in node.columns.items():
        meaning = meaning_of(column) | stored.get(key, NO_MEANING)
        columns[key] = with_meaning(column, meaning if node.is_plain else replace(meaning, units="", grid=""))
    return Schema(name, columns, node.attrs, is_mapped=not node.is_plain)


def columns_behind(node: Node) -> Mapping[str, Column]:
    """Return a view's columns or, where a map declares none, those of the store that it reads."""
    return node.columns or node.resolve(None).segments[0].table.columns


def refuse_nameless_classes(node: Node, wanted: Mapping[str, Column]) -> None:
    """Refuse a map that declares no columns, and hands on class numbers that mean other classes in `wanted`."""
    for name in [] if node.columns or not len(node) else wanted:
        if not wanted[name].classes or not node.reaches(name):
            continue
        source, known = node.with_column(name), wanted[name].classes or ()
        classes = source.columns[name].classes or ()
        if classes == known[: len(classes)]:
            continue
        rows = np.unique(np.linspace(0, len(node) - 1, _SAMPLED_ROWS).astype(np.int64))
        mapped, stored = collate(take(node, rows)), take(source, rows, (name,))[name]
        if isinstance(mapped, Mapping) and np.array_equal(mapped.get(name, ()), stored):
            raise InputError(
                f"A map hands on the numbers of {name!r} without their classes {listing(classes)}, and here they "
                f"would mean {listing(known)}. Say what it returns, as in map(fn, columns=dataset.columns)."
            )
