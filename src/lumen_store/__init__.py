"""Convert datasets to Zarr or HDF5, mark folds in place, and stream shuffled batches.

What `__all__` lists, `lumen_store.torch` and the command line are public. All else is internal.
"""

import importlib as _importlib
import typing as _typing

from lumen_store.core.errors import (
    ColumnNotFoundError,
    CorruptStoreError,
    ExistsError,
    FormatError,
    InputError,
    LumenStoreError,
    LumenStoreWarning,
    MissingExtraError,
    NotFoundError,
    RowIndexError,
    StorageError,
    StoreChangedError,
    StoreLockedError,
)
from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import Column
from lumen_store.dataset import Dataset, Reader, concat, open
from lumen_store.engine.batch import collate

if _typing.TYPE_CHECKING:
    from lumen_store.adapter import Adapter, Field
    from lumen_store.converters import Skipped, Source, SourceInfo, convert, load_dataset
    from lumen_store.dataset.exporting import export
    from lumen_store.images import ImageTransform
    from lumen_store.loader import Balanced, DataLoader, RandomPatches, Weighted
    from lumen_store.marks import audit, find_copies, mark_folds, mark_split, unlink
    from lumen_store.write import (
        Writer,
        add_column,
        compact,
        delete_rows,
        drop_column,
        drop_tag,
        rename_column,
        tag,
        update,
        verify,
    )

__version__ = "2.0.0"

__all__ = [
    "Adapter",
    "Balanced",
    "Column",
    "ColumnNotFoundError",
    "CorruptStoreError",
    "DataLoader",
    "Dataset",
    "ExistsError",
    "Field",
    "FormatError",
    "ImageTransform",
    "InputError",
    "LumenStoreError",
    "LumenStoreWarning",
    "MissingExtraError",
    "NotFoundError",
    "Ragged",
    "RandomPatches",
    "Reader",
    "RowIndexError",
    "Skipped",
    "Source",
    "SourceInfo",
    "StorageError",
    "StoreChangedError",
    "StoreLockedError",
    "Weighted",
    "Writer",
    "add_column",
    "audit",
    "collate",
    "compact",
    "concat",
    "convert",
    "delete_rows",
    "drop_column",
    "drop_tag",
    "export",
    "find_copies",
    "load_dataset",
    "mark_folds",
    "mark_split",
    "open",
    "rename_column",
    "tag",
    "unlink",
    "update",
    "verify",
]

# What reading doesn't need is imported on first use, which keeps this import close to NumPy's.
_LAZY = {
    "adapter": ["Adapter", "Field"],
    "converters": ["Skipped", "Source", "SourceInfo", "convert", "load_dataset"],
    "dataset.exporting": ["export"],
    "images": ["ImageTransform"],
    "loader": ["Balanced", "DataLoader", "RandomPatches", "Weighted"],
    "marks": ["audit", "find_copies", "mark_folds", "mark_split", "unlink"],
    "write": [
        "Writer",
        "add_column",
        "compact",
        "delete_rows",
        "drop_column",
        "drop_tag",
        "rename_column",
        "tag",
        "update",
        "verify",
    ],
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for package, names in _LAZY.items():
            if name in names:
                return globals().setdefault(
                    name, getattr(_importlib.import_module(f"{__name__}.{package}"), name)
                )
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
