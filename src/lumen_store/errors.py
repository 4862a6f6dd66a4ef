"""Errors and warnings. Each error also derives from the built-in that a caller would catch."""

import os
import sys
import warnings
from types import FrameType

_GO_BETWEENS = ("contextlib", "functools", "numpy.lib.mixins")


class LumenStoreError(Exception):
    """Base of every error that lumen-store raises on purpose."""


class InputError(LumenStoreError, ValueError):
    """An argument, a row or a source file can't be used as it is."""


class ColumnNotFoundError(LumenStoreError, KeyError):
    """No column has the given name."""

    def __str__(self) -> str:
        # KeyError would show the message's repr.
        return str(self.args[0])


class RowIndexError(LumenStoreError, IndexError):
    """A row index is out of range, or is not an index."""


class NotFoundError(LumenStoreError, FileNotFoundError):
    """There is no store or source at the path."""


class ExistsError(LumenStoreError, FileExistsError, ValueError):
    """A path, column or mark exists, and replacing it was not asked for or is not allowed."""


class FormatError(LumenStoreError, ValueError):
    """A file is of a kind, version or size that this release does not read."""


class StorageError(LumenStoreError, OSError):
    """A disk or a server failed, or does not allow the operation."""


class CorruptStoreError(StorageError):
    """A store's bytes are missing, or differ from those written."""


class StoreChangedError(StorageError):
    """The rows that an open reader was reading have been replaced."""


class StoreLockedError(StorageError):
    """Another writer is changing the store."""


class MissingExtraError(LumenStoreError, ImportError):
    """An optional dependency is not installed."""


class LumenStoreWarning(UserWarning):
    """The call works, but probably not as its caller wants."""


def warn(message: str) -> None:
    """Issue a `LumenStoreWarning` at the nearest line of the user's own code."""
    frame: FrameType | None = sys._getframe()
    level, ours = 1, os.path.dirname(__file__) + os.sep
    while frame and (
        frame.f_code.co_filename.startswith(ours) or frame.f_globals.get("__name__") in _GO_BETWEENS
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, LumenStoreWarning, stacklevel=level)
