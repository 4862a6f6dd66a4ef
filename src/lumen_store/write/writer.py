"""`Writer`, which creates a store or appends rows to one."""

import os
import threading
import warnings
import weakref
from collections.abc import Mapping
from typing import Literal, Self

from lumen_store.core.errors import InputError, LumenStoreWarning
from lumen_store.core.schema import Column
from lumen_store.format.address import Address
from lumen_store.write.row_writer import Compression as Compression
from lumen_store.write.row_writer import Compressions, RowWriter


class Writer:
    """Writes rows as one transaction, which a clean end of its `with` block, or `close`, commits.

    Threads may share a writer; their calls take turns.

    Args:
        path: Its suffix picks the format: `.zarr`, `.h5` or `.hdf5`.
        columns: The `Column` of each name. Without them, the first row fixes them.
        mode: "create" refuses an existing path, "overwrite" replaces a store of ours and nothing else, and
            "append" adds rows to one. Appended rows may leave out the store's splits and folds.
        compression: `None`, "lz4", "zstd" or "gzip", for all columns or in a dict by column. Only uncompressed
            columns can be mapped.
        chunk_rows: The rows in a chunk; by default about 256 kB of the widest column.
        attrs: The user's JSON metadata. When appending, they update the store's.

    Examples:
        >>> columns = {"weight": ls.Column("float32"), "pet": ls.Column("int8", classes=["cat", "dog"])}
        >>> with ls.Writer("pets.h5", columns, attrs={"unit": "kg"}) as writer:
        ...     writer.append({"weight": 4.5, "pet": "cat"})
        ...     writer.extend({"weight": [30, 12], "pet": ["dog", "dog"]})
        >>> pets = ls.open("pets.h5")
        >>> pets["pet"][:], pets.attrs["unit"]
        (array([0, 1, 1], dtype=int8), 'kg')
    """

    def __init__(
        self,
        path: Address,
        columns: Mapping[str, Column] | None = None,
        *,
        mode: Literal["create", "overwrite", "append"] = "create",
        compression: Compressions = None,
        chunk_rows: int | None = None,
        attrs: Mapping[str, object] | None = None,
    ) -> None:
        if mode not in ("create", "overwrite", "append"):
            raise InputError(f'mode={mode!r} must be "create", "overwrite" or "append".')
        self._rows = RowWriter(
            path, columns, mode=mode, compression=compression, chunk_rows=chunk_rows, attrs=attrs
        )
        weakref.finalize(self, _forgotten, self._rows, os.getpid())
        self._turn = threading.RLock()

    def append(self, row: Mapping[str, object]) -> None:
        """Add one row, as a dict by column. A class may be given by its name.

        In a store that is appended to, an integer that could be the name of a class is refused.

        A missing, unknown or misshapen column is refused, as is a value that the column's type can't hold. Only
        floats are ever rounded, to a narrower float that the column declares. A refused row leaves the writer usable.

        Examples:
            >>> with ls.Writer("iris.zarr", mode="append") as writer:
            ...     writer.append({"features": [5.0, 3.1, 1.5, 0.2], "label": "setosa"})
            >>> len(ls.open("iris.zarr").where("label", "setosa"))
            51
        """
        with self._turn:
            self._rows.append(row)

    def extend(self, columns: object) -> None:
        """Add many rows, which are checked as in `append`. A refused call adds none, and leaves the writer usable.

        Args:
            columns: A dict with an array for each column; or a `Dataset` or a data frame. The classes of those two
                are matched by name, new ones go at the end, and a column that they lack is missing in their rows.
                Arrays that a dataset gave are matched by name too, but bring no new classes.
                A dataset that is refused after its first block of rows ends the writer, which saves nothing.

        Examples:
            >>> with ls.Writer("images.zarr") as writer:
            ...     writer.extend({"image": np.zeros((100, 8, 8), np.uint8)})
            >>> ls.open("images.zarr")["image"]
            <column 'image': (100, 8, 8) uint8>
        """
        with self._turn:
            self._rows.extend(columns)

    def close(self) -> None:
        """Commit the rows. Closing again does nothing.

        Examples:
            >>> writer = ls.Writer("iris.zarr", mode="append")
            >>> writer.extend(ls.open("iris.zarr").head(10))
            >>> len(ls.open("iris.zarr"))
            150
            >>> writer.close()
            >>> len(ls.open("iris.zarr"))
            160
        """
        with self._turn:
            self._rows.commit()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
        else:
            with self._turn:
                self._rows.abandon()


def _forgotten(rows: RowWriter, process: int) -> None:
    is_lost = rows.is_open and process == os.getpid()
    rows.abandon()
    if is_lost:
        message = f"The writer of {rows.address} was never closed, so its rows were not saved. Use `with`."
        warnings.warn(message, LumenStoreWarning, stacklevel=1)
