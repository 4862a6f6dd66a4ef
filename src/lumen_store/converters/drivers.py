"""Which driver reads a source, and with which options."""

import inspect
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from lumen_store.converters.cubes import CubeRows, is_cube
from lumen_store.converters.files import file_provenance
from lumen_store.converters.known import NAMES
from lumen_store.converters.recognition import TABLES, expand, files_of_kind, recognise, require_one_format
from lumen_store.converters.source import Source
from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.dataset import Dataset, Reader
from lumen_store.dataset.base import View, node_of
from lumen_store.format.address import is_remote
from lumen_store.write.destination import check_column_count

KINDS = {
    "csv": "tables:CsvSource",
    "parquet": "tables:ParquetSource",
    "arrow": "tables:ArrowSource",
    "jsonl": "tables:JsonLinesSource",
    "json": "tables:JsonLinesSource",
    "excel": "tables:ExcelSource",
    "iris": "tables:IrisSource",
    "images": "images:ImageSource",
    "webdataset": "images:WebDatasetSource",
    "idx": "idx:IdxSource",
    "cifar10": "cifar:CifarSource",
    "npy": "npy:NpySource",
    "cw": "cw:CwSource",
    "store": "store:StoreSource",
}
OBJECTS = {
    "known": "known:KnownSource",
    "dataset": "store:DatasetSource",
    "xarray": "cubes:CubeSource",
}
_TABLE_FILES = "lumen_store.converters.images.table:TableFiles"
_TAKE_ONLY_FILES = (*TABLES, "npy", "cw")


@dataclass(frozen=True)
class Request:
    """A source whose kind is known, and which has not been read yet."""

    kind: str
    data: Any
    paths: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def has_users_code(self) -> bool:
        """Whether reading the rows calls a function of the user's."""
        if self.kind == "dataset":
            return node_of(self.data).resolve(None).needs_one_thread
        return self.kind == "custom"

    def driver(self, options: Mapping[str, Any]) -> Any:
        """Return the driver, having refused any option that it does not take."""
        taken = options_of(self.kind)
        if unknown := [name for name in options if name not in taken]:
            what = f"A source of kind {self.kind!r}" if self.kind in KINDS else "This source"
            raise InputError(
                f"{what} does not take the option {listing(unknown)}. "
                f"Its options are: {listing(taken, most=len(taken))}."
            )
        if self.kind == "custom":
            return self.data
        driver = partial(_class_of(self.kind), self.data)
        own = {name: value for name, value in options.items() if name in _own_options(self.kind)}
        if len(own) == len(options):
            return driver(**options)
        for_files = {name: value for name, value in options.items() if name not in own}
        return resolve_name(_TABLE_FILES)(driver, own, self.data if self.paths else [], **for_files)

    def provenance(self) -> dict[str, Any]:
        """Return the names of what was given, and the sizes of those that are files."""
        return (
            file_provenance(self.data if self.kind in _TAKE_ONLY_FILES else self.paths) if self.paths else {}
        )


def _class_of(kind: str) -> Any:
    return resolve_name(f"lumen_store.converters.{(KINDS | OBJECTS)[kind]}")


def options_of(kind: str) -> list[str]:
    """Return the options of a kind: the keyword-only arguments of its driver."""
    own = [] if kind == "custom" else _own_options(kind)
    return own + _keywords(resolve_name(_TABLE_FILES)) if kind in TABLES else own


def _own_options(kind: str) -> list[str]:
    driver = _class_of(kind)
    return [*_keywords(driver.OPTIONS), "splits"] if kind in TABLES else _keywords(driver)


def _keywords(driver: Any) -> list[str]:
    parameters = inspect.signature(driver).parameters.values()
    return [one.name for one in parameters if one.kind is one.KEYWORD_ONLY]


def identify(source: Any, kind: str | None, options: Mapping[str, Any]) -> Request:
    """Work out what `source` is."""
    if kind is not None and kind not in KINDS:
        raise InputError(f"kind={kind!r} must be one of {listing(KINDS, most=len(KINDS))}.")
    names = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(names, list | tuple) and all(isinstance(name, str | os.PathLike) for name in names):
        return _of_paths(list(map(os.fspath, names)), kind, options)
    if kind is not None:
        raise InputError(f"kind={kind!r} applies to paths, not to a {type(source).__name__}.")
    if isinstance(source, Dataset):  # Before Arrow, since datasets export Arrow streams too.
        path = source.path if isinstance(source, Reader) else None
        return Request("dataset", source, [path] if isinstance(path, Path) else [])
    if isinstance(source, Source):
        return Request("custom", source)
    datasets = sys.modules.get("datasets")  # Hugging Face's, if the source is theirs.
    if isinstance(source, tuple(getattr(datasets, name, ()) for name in ("Dataset", "DatasetDict"))):
        return Request("arrow", source)
    if is_cube(source):
        if "decode_cf" in options:
            return Request("xarray", source)
        return Request("arrow" if options else "dataset", View(CubeRows(source)))
    if isinstance(source, Mapping):
        check_column_count(len(source), "The dict")
        # Only the table options need Arrow, whose two passes cost a copy on disk.
        return Request("arrow" if options else "dataset", Dataset.from_arrays(source))
    if hasattr(source, "__arrow_c_stream__"):
        return Request("arrow", source)
    raise InputError(
        f"A {type(source).__name__} can't be converted. Give a path, a list of paths, a known name, a dict "
        "of arrays, a data frame, a Dataset, or a Source with `describe` and `batches`."
    )


def _of_paths(names: list[str], kind: str | None, options: Mapping[str, Any]) -> Request:
    if len(names) == 1 and not os.path.exists(name := names[0]):
        if name.lower() in NAMES and kind in (None, "iris" if name.lower() == "iris" else "idx"):
            return Request("known", name.lower())
        if is_remote(name):
            if name.startswith(("http:", "https:")) and ".zarr" not in name and kind != "store":
                raise InputError(
                    f"{name}: only Zarr stores are read from an address. Download the file first."
                )
            return Request("store", names)
    paths = expand(names)
    if (
        "images" in options
        and not kind
        and len(paths) == 1
        and paths[0].is_dir()
        and recognise(paths) == "images"
    ):
        raise InputError(
            f"images= is for a table that names files. Convert that table, and not the folder {paths[0]}."
        )
    is_given, kind = kind is not None, kind or recognise(paths)
    data, notes = files_of_kind(paths, kind) if kind in _TAKE_ONLY_FILES else (paths, [])
    if kind in TABLES and not is_given:
        require_one_format(paths, data, kind)
    return Request(kind, data, paths, notes)
