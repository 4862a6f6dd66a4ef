"""`Dataset.fingerprint`: text that names a view's data."""

from __future__ import annotations

import json
from dataclasses import astuple

from lumen_store.core.schema import column_to_json
from lumen_store.dataset.store import StoreNode
from lumen_store.engine.batch import collate
from lumen_store.engine.node import Node
from lumen_store.engine.reading import scan
from lumen_store.views.digests import digests, stored_form


def fingerprint(node: Node) -> str:
    """Return a hash of a view's columns and values. Where stores of ours have checksums of those, it reads no row."""
    import hashlib

    columns = {name: column_to_json(column) for name, column in node.columns.items()}
    found = hashlib.sha256(json.dumps([len(node), columns]).encode())
    if _has_checksums(node):
        found.update(json.dumps(astuple(node.identity(None)), default=repr).encode())
        return found.hexdigest()[:32]
    for _, batch in scan(node):
        cells = collate(batch)
        values = cells.values() if isinstance(cells, dict) else [cells]
        found.update(digests([stored_form(one) for one in values]).tobytes())
    return found.hexdigest()[:32]


def _has_checksums(node: Node) -> bool:
    if not node.is_plain:
        return False
    return all(
        isinstance(segment.table, StoreNode)
        and all(
            segment.table.table.columns[name].facts.digest is not None
            for name in segment.table.named(segment.columns)
        )
        for segment in node.resolve(None).segments
    )
