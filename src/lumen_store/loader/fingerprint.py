"""What a saved state says of the data that it was made on."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

from lumen_store.core.schema import listing
from lumen_store.engine.node import Identity
from lumen_store.plan.budget import Geometry

_NAMED_COLUMNS_BYTES = 400  # Past this, the columns share one hash, which keeps a state under 1 kB.


def _hash(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:12]


def fingerprint(identity: Identity, geometry: Geometry) -> dict[str, Any]:
    """Return hashes of the columns' values, of which rows there are, and of how they lie."""
    named = {name: _hash(value) for name, value in identity.values.items()}
    return {
        "columns": named if len(json.dumps(named)) <= _NAMED_COLUMNS_BYTES else _hash(sorted(named.items())),
        "selection": _hash(identity.selection),
        "layout": _hash(list(map(float, astuple(geometry)))),
    }


def data_difference(then: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    """Say how two fingerprints that differ do so."""
    found = _column_differences(then["columns"], now["columns"]) if then["columns"] != now["columns"] else []
    if then["selection"] != now["selection"]:
        found.append("other rows are selected, or in another order")
    causes = ", and ".join(found) or "the store has another chunk size or compression"
    return f"the data's fingerprint differs: {causes}"


def _column_differences(then: Any, now: Any) -> list[str]:
    if not (isinstance(then, dict) and isinstance(now, dict)):
        return ["other columns are read, or their values have changed"]
    kinds = {
        "no longer read": [name for name in then if name not in now],
        "read now and not then": [name for name in now if name not in then],
        "changed, or stored in another way": [name for name in now if then.get(name, now[name]) != now[name]],
    }
    return [
        f"column {listing(names)} is {what}" if len(names) == 1 else f"columns {listing(names)} are {what}"
        for what, names in kinds.items()
        if names
    ]
