"""What an open store says of its columns' meanings, outside the columns' own records."""

from lumen_store.core.schema import Meaning, meaning_of
from lumen_store.dataset.table import Table


def meanings_of(table: Table) -> dict[str, Meaning]:
    """Return the meaning of each column. In another tool's file this reads the coordinates."""
    packs = _recorded_packs(table)
    meanings = {}
    for name, stored in table.columns.items():
        column = stored.facts.column
        found = Meaning(members=tuple(packs.get(name, ())), grid=table.grid(column))
        meanings[name] = meaning_of(column) | found
    return meanings


def _recorded_packs(table: Table) -> dict[str, list[str]]:
    """Return the members of the packs that are as they were converted. Older stores have them only here."""
    packs = table.provenance.get("packs", {})
    records = {name: record for manifest in table.manifests for name, record in manifest.columns.items()}
    return {name: packs[name] for name, record in records.items() if name in packs and record.created == 1}
