"""Seals, which spare a reader from checking again a mark that nothing has happened to."""

import json
from collections.abc import Mapping, Sequence

from lumen_store.core.links import Links
from lumen_store.core.marks import Mark, nesting
from lumen_store.format.manifest import Manifest
from lumen_store.storage.codecs import checksum


def seal_of(name: str, marks: Mapping[str, Mark], links: Links, manifests: Sequence[Manifest]) -> int | None:
    """Return a number that changes with anything that decides whether a mark leaks.

    Only one store of ours, with or without a sidecar, records when each of its columns changed. Others get `None`.
    """
    is_data = [manifest.sidecar_of is None for manifest in manifests]
    if is_data not in ([True], [True, False]):
        return None
    around = nesting(marks, name)
    columns = [
        name,
        "split",
        *links.columns,
        *marks[name].roles(),
        *(one.split for one in around if one.split),
    ]
    versions = [
        [
            manifest.id,
            manifest.rows,
            [manifest.columns[one].since if one in manifest.columns else 0 for one in columns],
        ]
        for manifest in manifests
    ]
    records = [mark.to_json() for mark in (marks[name], *around)]
    return checksum(json.dumps([versions, records, links.to_json()], sort_keys=True).encode())
