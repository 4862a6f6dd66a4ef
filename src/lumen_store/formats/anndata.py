"""AnnData files, whose groups of arrays are columns."""

from collections.abc import Mapping
from typing import Any

from lumen_store.formats.foreign import ForeignArray
from lumen_store.formats.protocol import Format
from lumen_store.storage.volume import Volume


def composed(
    volume: Volume, format: Format, arrays: list[ForeignArray], attrs: Mapping[str, Any]
) -> list[ForeignArray]:
    """Return a file's arrays as its conventions mean them."""
    return arrays
