"""`load_dataset`: known datasets, converted once into the user's cache."""

import hashlib
import os
from pathlib import Path

from lumen_store.converters.datasets.known import NAMES, KnownOptions, KnownSource, cache_folder
from lumen_store.converters.run.conversion import convert
from lumen_store.converters.run.recognition import expand
from lumen_store.core.errors import InputError, StorageError
from lumen_store.core.schema import Batch, listing
from lumen_store.dataset import Dataset
from lumen_store.dataset import open as open_store


def load_dataset(
    name: str,
    *,
    split: str | None = None,
    source: str | os.PathLike[str] | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
) -> Dataset[Batch]:
    """Open a known dataset, converting it into the cache the first time.

    Args:
        name: `"iris"`, `"mnist"` or `"fashion-mnist"`.
        split: One part, such as `"train"`. Left out, all rows.
        source: Your own copy of the dataset's files, read instead of the download. Each has its own store.
        cache_dir: By default `$LUMEN_STORE_CACHE`, or else the system's cache folder for this user.

    Examples:
        >>> ls.load_dataset("iris", cache_dir="cache")["features"].shape
        (150, 4)
    """
    from filelock import FileLock

    if name not in NAMES:
        raise InputError(f"name={name!r} must be one of {listing(NAMES)}. For other data, use `convert`.")
    tag = (
        "" if source is None else "-" + hashlib.sha256(os.fsencode(os.path.abspath(source))).hexdigest()[:12]
    )
    path = cache_folder(cache_dir) / f"{name}{tag}.zarr"
    if not path.exists():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise StorageError(
                f"The cache can't be made ({error}). Choose another with cache_dir=."
            ) from error
        # Jobs that start together wait for the first one's store, where a second writer would be refused.
        with FileLock(path.with_suffix(".wait")):
            if not path.exists():
                _convert(name, source, KnownOptions(cache_dir=cache_dir), path)
    dataset = open_store(path)
    return dataset if split is None else dataset.split(split)


def _convert(name: str, source: str | os.PathLike[str] | None, options: KnownOptions, path: Path) -> None:
    if source is None:
        convert(KnownSource(name, options), path)
    elif name == "iris":
        convert(source, path, kind="iris")
    else:
        convert(KnownSource(name, options, expand([source])), path)
