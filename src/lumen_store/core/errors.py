"""Errors and warnings. Each error also derives from the built-in that a caller would catch."""

import inspect
import os
import warnings
from types import FrameType

_GO_BETWEENS = ("contextlib", "functools", "numpy.lib.mixins")


class LumenStoreError(Exception):
    """Base of every error that lumen-store raises on purpose.

    Examples:
        >>> try:
        ...     ls.open("absent.zarr")
        ... except ls.LumenStoreError as error:
        ...     print(type(error).__name__)
        NotFoundError
    """


class InputError(LumenStoreError, ValueError):
    """An argument, a row or a source file can't be used as it is. It is also a `ValueError`.

    Examples:
        >>> ls.Column("float32", classes=["cat", "dog"])
        Traceback (most recent call last):
        lumen_store.core.errors.InputError: classes need an integer column, not float32.
    """


class ColumnNotFoundError(LumenStoreError, KeyError):
    """No column has the given name. It is also a `KeyError`.

    Examples:
        >>> ls.open("iris.zarr")["species"]
        Traceback (most recent call last):
        lumen_store.core.errors.ColumnNotFoundError: There is no column 'species'. The columns are 'features', 'label'.
    """

    def __str__(self) -> str:
        # KeyError would show the message's repr.
        return str(self.args[0])


class RowIndexError(LumenStoreError, IndexError):
    """There is no such row or fold, or what was given is not an index. It is also an `IndexError`.

    Examples:
        >>> ls.open("iris.zarr")[150]
        Traceback (most recent call last):
        lumen_store.core.errors.RowIndexError: Row 150 is out of range for 150 rows.
    """


class NotFoundError(LumenStoreError, FileNotFoundError):
    """There is no store or source at the path. It is also a `FileNotFoundError`.

    Examples:
        >>> ls.open("absent.zarr")
        Traceback (most recent call last):
        lumen_store.core.errors.NotFoundError: There is no store at absent.zarr. ...
    """


class ExistsError(LumenStoreError, FileExistsError, ValueError):
    """A path, column or mark exists, and replacing it was not asked for or is not allowed.

    It is also a `FileExistsError` and a `ValueError`.

    Examples:
        >>> ls.convert("iris", "iris.zarr")
        Traceback (most recent call last):
        lumen_store.core.errors.ExistsError: iris.zarr exists. Choose another path, or replace it: ...
    """


class FormatError(LumenStoreError, ValueError):
    """A file is of a kind, version or size that this release does not read. It is also a `ValueError`.

    Examples:
        >>> np.save("array.npy", np.arange(3))
        >>> ls.open("array.npy")
        Traceback (most recent call last):
        lumen_store.core.errors.FormatError: array.npy is neither a Zarr folder nor an HDF5 file, ...
    """


class StorageError(LumenStoreError, OSError):
    """A disk or a server failed, or does not allow the operation. It is also an `OSError`.

    Examples:
        >>> from pathlib import Path
        >>> Path("file").touch()
        >>> ls.convert("iris", "file/iris.zarr")
        Traceback (most recent call last):
        lumen_store.core.errors.StorageError: ...iris.zarr could not be written, and is as it was: ...
    """


class CorruptStoreError(StorageError):
    """A store's bytes are missing, or differ from those written. It is a `StorageError`.

    Examples:
        >>> import os
        >>> os.remove("iris.zarr/features/c.0.0")
        >>> ls.open("iris.zarr")[0]
        Traceback (most recent call last):
        lumen_store.core.errors.CorruptStoreError: iris.zarr: column 'features', rows 0-149: the file is missing ...
    """


class StoreChangedError(StorageError):
    """The rows that an open reader was reading have been replaced. It is a `StorageError`.

    Examples:
        >>> iris = ls.open("iris.zarr")
        >>> ls.delete_rows("iris.zarr", [0])
        >>> iris[0]
        Traceback (most recent call last):
        lumen_store.core.errors.StoreChangedError: iris.zarr was replaced or removed, or lost rows, ...
    """


class StoreLockedError(StorageError):
    """Another writer is changing the store. It is a `StorageError`.

    Examples:
        >>> with ls.Writer("iris.zarr", mode="append"):
        ...     ls.tag("iris.zarr", "first")
        Traceback (most recent call last):
        lumen_store.core.errors.StoreLockedError: ...iris.zarr is being changed by another writer. ...
    """


class MissingExtraError(LumenStoreError, ImportError):
    """An optional dependency is not installed. It is also an `ImportError`.

    Examples:
        >>> from unittest import mock
        >>> with mock.patch.dict("sys.modules", pandas=None):  # As if pandas were not installed.
        ...     ls.open("iris.zarr").to_pandas()
        Traceback (most recent call last):
        lumen_store.core.errors.MissingExtraError: to_pandas needs pandas, ...
    """


class LumenStoreWarning(UserWarning):
    """The call's result is right, but its caller may want to know more. It is a `UserWarning`.

    Examples:
        >>> import warnings
        >>> with warnings.catch_warnings(action="error", category=ls.LumenStoreWarning):
        ...     ls.delete_rows("iris.zarr", [])
        Traceback (most recent call last):
        lumen_store.core.errors.LumenStoreWarning: iris.zarr: no row was selected, so nothing was erased.
    """


def warn(message: str) -> None:
    """Issue a `LumenStoreWarning` at the nearest line of the user's own code."""
    frame: FrameType | None = inspect.currentframe()
    level, ours = 1, os.path.dirname(os.path.dirname(__file__)) + os.sep
    while frame and (
        frame.f_code.co_filename.startswith(ours) or frame.f_globals.get("__name__") in _GO_BETWEENS
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LumenStoreWarning, stacklevel=level)
