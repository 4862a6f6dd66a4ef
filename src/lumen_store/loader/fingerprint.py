"""What a saved state says of the data that it was made on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

from lumen_store.dataset.node import Identity
from lumen_store.plan.budget import Geometry
from lumen_store.schema import listing

_NAMED_COLUMNS_BYTES = 400  # Past this, the columns share one hash, which keeps a state under 1 kB.


def _hash(facts: object, digits: int) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:digits]


def fingerprint(identity: Identity, geometry: Geometry) -> dict[str, Any]:
    """Return the entries of a state: `data` decides, and `data_parts` only explains a difference."""
    layout = list(map(float, astuple(geometry)))
    columns: Any = {name: _hash(value, 4) for name, value in identity.values.items()}
    if len(json.dumps(columns)) > _NAMED_COLUMNS_BYTES:
        columns = _hash(columns, 8)
    parts = {"columns": columns, "selection": _hash(identity.selection, 8), "chunks": _hash(layout[1:3], 8)}
    return {"data": _hash([identity.whole, layout], 16), "data_parts": parts}


def data_differences(then: Mapping[str, Any] | None, now: Mapping[str, Any]) -> list[str]:
    """Say how two fingerprints that differ do so, given their `data_parts`. Release 1.0 saved none."""
    found = []
    if then is not None:
        found += _column_differences(then["columns"], now["columns"])
        if then["selection"] != now["selection"]:
            found.append("other rows are selected, or in another order")
        if then["chunks"] != now["chunks"] and not found:
            found.append("the store has another chunk size or compression")
    return [
        f"the data's fingerprint differs: {', and '.join(found) or 'it has other rows, columns or chunks'}"
    ]


def _column_differences(then: Any, now: Any) -> list[str]:
    if not (isinstance(then, dict) and isinstance(now, dict)):
        return ["other columns are read, or their values have changed"] * (then != now)
    kinds = {
        "no longer read": [name for name in then if name not in now],
        "read now and not then": [name for name in now if name not in then],
        "changed, or stored in another way": [name for name in now if then.get(name, now[name]) != now[name]],
    }
    found = [
        f"column {listing(names)} is {what}" if len(names) == 1 else f"columns {listing(names)} are {what}"
        for what, names in kinds.items()
        if names
    ]
    return found or ["the columns are in another order"] * (list(then) != list(now))
