"""Names of columns, as people type them."""

import unicodedata
from collections.abc import Iterable

from lumen_store.core.errors import InputError


def spaced(name: str) -> str:
    """Return `name` in one Unicode form, with single spaces inside and none around."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def folded(name: str) -> str:
    """Return what names have in common that differ only in case, spacing or Unicode form."""
    return spaced(name).casefold()


def names_of(argument: str, names: str | Iterable[str] | None) -> list[str]:
    """Return an argument that is one name or several as a list."""
    if names is None:
        return []
    found = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    if not all(isinstance(name, str) for name in found):
        raise InputError(f"{argument}={names!r} must be given as text: one name, or a list of names.")
    return found
