"""The arrays of another tool's file, each taken whole as one cell."""

from collections.abc import Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any, Protocol

import numpy as np

from lumen_store.core.errors import warn
from lumen_store.core.schema import Column
from lumen_store.core.spans import Array
from lumen_store.foreign import cf
from lumen_store.foreign.columns import Encoding, as_json
from lumen_store.format.protocol import Format
from lumen_store.storage.volume import Volume


@dataclass(frozen=True, slots=True)
class WholeArray:
    """An array, or a field of one. One with no `column` can't be read, because of `refusal`.

    Attributes:
        column: Its shape is that of the whole array.
        link: What its format needs to find it again.
        field: See `ForeignArray`.
    """

    path: str
    column: Column | None = None
    refusal: str = ""
    link: Any = None
    field: tuple[str, ...] = ()
    encoding: Encoding | None = None


class WholeReader(Protocol):
    """A module that reads one format's arrays whole."""

    def survey(self, volume: Volume) -> tuple[list[WholeArray], dict[str, dict[str, object]]]:
        """Return all arrays, scalars too, and the attributes of each group."""

    def read(self, volume: Volume, version: bytes, members: Sequence[WholeArray]) -> list[Array]:
        """Return the values of some arrays, as of the root's `version`."""


class WholeArrays:
    """A file's `arrays`, as the values that they stand for, and the `attributes` of each of its groups."""

    def __init__(self, volume: Volume, format: Format, decode_cf: bool | None) -> None:
        self._volume, self._decode_cf = volume, decode_cf
        self._version = volume.version(format.ROOT)
        self._reader: WholeReader = resolve_name(f"lumen_store.foreign.{format.NAME}_members")
        self._decoders: dict[str, cf.Decoder] = {}
        self._has_warned = False
        self.arrays, self.attributes = self._reader.survey(volume)
        self.attributes[""] = as_json(self.attributes.get("", {}))

    def column(self, array: WholeArray) -> Column:
        """Return the type, the shape and the units in which `read` gives an array of numbers from now on."""
        column, encoding = array.column, array.encoding or {}
        assert column is not None
        is_wanted = cf.is_coded(encoding) if self._decode_cf is None else self._decode_cf
        if is_wanted and cf.applies(column, encoding):
            values = np.zeros(1, column.dtype)
            if cf.has_times(encoding):
                (values,) = self._reader.read(self._volume, self._version, [array])
            decoder = cf.Decoder.fitted(f"{self._volume.address}: {array.path!r}", encoding, values)
            if decoder.caution and not self._has_warned:
                self._has_warned = True
                warn(decoder.caution)
            self._decoders[array.path] = decoder
            column = Column(decoder.dtype, column.shape)
        return cf.with_units(column, encoding)

    def read(self, arrays: Sequence[WholeArray]) -> list[Array]:
        """Return the values of some arrays."""
        cells = self._reader.read(self._volume, self._version, arrays)
        return [
            self._decoders.get(one.path, np.asarray)(cell) for one, cell in zip(arrays, cells, strict=True)
        ]
