"""What an open store says of its columns' meanings, outside the columns' own records."""

import numpy as np

from lumen_store.core.schema import Meaning, meaning_of
from lumen_store.core.spans import Array
from lumen_store.dataset.table import Table
from lumen_store.storage.codecs import checksum


def meanings_of(table: Table) -> dict[str, Meaning]:
    """Return the meaning of each column. In another tool's file this reads the coordinates."""
    coordinates, packs = table.coordinates(), _recorded_packs(table)
    meanings = {}
    for name, stored in table.columns.items():
        column = stored.facts.column
        along = sorted(_digest(values) for values in coordinates.values() if len(values) in column.shape)
        found = Meaning(members=tuple(packs.get(name, ())), units=stored.facts.units, grid="-".join(along))
        meanings[name] = meaning_of(column) | found
    return meanings


def _recorded_packs(table: Table) -> dict[str, list[str]]:
    """Return the members of the packs that are as they were converted. Older stores have them only here."""
    packs = table.provenance.get("packs", {})
    records = {name: record for manifest in table.manifests for name, record in manifest.columns.items()}
    return {name: packs[name] for name, record in records.items() if name in packs and record.created == 1}


def _digest(values: Array) -> str:
    is_real = values.dtype.kind == "f" or (
        values.dtype.kind in "iu" and np.abs(values).max(initial=0) < 1 << 24
    )
    # One file may have float32 where another has float64, or whole numbers. Adding 0 turns -0.0 into 0.0.
    same = (values.astype(np.float32) + 0).tolist() if is_real else values.tolist()
    return f"{checksum(repr(same).encode()):08x}"
