"""The arrays of another tool's file, each taken whole as one cell."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from lumen_store.core.schema import Column
from lumen_store.core.spans import Array
from lumen_store.storage.volume import Volume


@dataclass(frozen=True, slots=True)
class Member:
    """An array, or a field of one. One with no `column` can't be read, because of `refusal`.

    Attributes:
        column: Its shape is that of the whole array.
        link: What its format needs to find it again.
        field: See `ForeignArray`; so too for `encoding`.
    """

    path: str
    column: Column | None = None
    refusal: str = ""
    link: Any = None
    field: tuple[str, ...] = ()
    encoding: Mapping[str, Any] | None = None


class Members(Protocol):
    """A module that reads one format's arrays whole."""

    def survey(self, volume: Volume) -> tuple[list[Member], dict[str, dict[str, Any]]]:
        """Return all arrays, scalars too, and the attributes of each group."""

    def read(self, volume: Volume, version: bytes, members: Sequence[Member]) -> list[Array]:
        """Return the values of some arrays, as of the root's `version`."""
