"""The columns that belong to a store's images. Its provenance lists their names under each role."""

from collections.abc import Callable, Mapping
from typing import Any

ROLES = ("masks", "boxes", "box_columns")
"""A cell of `boxes` is n x 4: left, top, right and bottom. One of `box_columns` has a value for each box."""


def recorded(provenance: Mapping[str, Any], role: str) -> list[str]:
    """Return the columns that a provenance names for a role, or that of the store that was copied."""
    if role in provenance or not isinstance(provenance.get("from"), Mapping):
        return list(provenance.get(role, ()))
    return recorded(provenance["from"], role)


def following(provenance: Mapping[str, Any], new_name: Callable[[str], str | None]) -> dict[str, list[str]]:
    """Return the roles once each column has its new name, or has gone if that is `None`."""
    named = {role: recorded(provenance, role) for role in ROLES}
    return {role: list(filter(None, map(new_name, names))) for role, names in named.items() if names}
