"""Which kind of input a source is, and with which options its driver reads it."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Self

from lumen_store.converters.datasets.cubes import CubeRows, is_cube
from lumen_store.converters.datasets.known import NAMES
from lumen_store.converters.driver import Driver
from lumen_store.converters.images.options import NamedFileOptions
from lumen_store.converters.inputs.files import file_provenance
from lumen_store.converters.options import Options, flags_of
from lumen_store.converters.run.kinds import ALL_KINDS, KINDS
from lumen_store.converters.run.recognition import (
    coco_files,
    expand,
    files_of_kind,
    metadata_tables,
    recognise,
    require_one_format,
)
from lumen_store.converters.source import Source
from lumen_store.converters.tables.options import TableOptions
from lumen_store.core.errors import InputError
from lumen_store.core.schema import listing
from lumen_store.dataset import Dataset, Reader
from lumen_store.dataset.base import View, node_of
from lumen_store.format.address import is_remote
from lumen_store.write.destination import check_column_count


@dataclass(frozen=True)
class Request:
    """A source whose kind is known, and which has not been read yet.

    Attributes:
        data: What its driver is made from.
        paths: The local files and folders that the user named.
        files: Those that the driver is given.
        file_options: For the files that a table's rows name.
    """

    kind: str
    data: object
    paths: Sequence[Path] = ()
    files: Sequence[Path] = ()
    notes: Sequence[str] = ()
    options: Options = field(default_factory=Options)
    file_options: NamedFileOptions = field(default_factory=NamedFileOptions)

    @property
    def has_users_code(self) -> bool:
        """Whether reading the rows calls a function of the user's."""
        if isinstance(self.data, Dataset):
            return node_of(self.data).resolve(None).needs_one_thread
        return self.kind == "custom"

    def with_options(self, given: Mapping[str, object]) -> Self:
        """Return this with its records filled in, having refused any option that its kind does not take."""
        kind = ALL_KINDS[self.kind]
        taken = kind.flags
        if unknown := [name for name in given if name not in taken]:
            what = f"A source of kind {self.kind!r}" if self.kind in KINDS else "This source"
            raise InputError(
                f"{what} does not take the option {listing(unknown)}. "
                f"Its options are: {listing(taken, most=len(taken))}."
            )
        own_names = flags_of(kind.record)
        own = {name: value for name, value in given.items() if name in own_names}
        others = {name: value for name, value in given.items() if name not in own}
        return replace(self, options=kind.record.of(own), file_options=NamedFileOptions.of(others))

    def driver(self) -> Driver:
        """Make the driver."""
        make = partial(ALL_KINDS[self.kind].driver, self.data)
        if isinstance(self.options, TableOptions) and self.file_options.given():
            from lumen_store.converters.images.table import TableFiles  # Pillow is slow to import.

            return TableFiles(
                make, self.options, self.files, replace(self.file_options, on_error=self.options.on_error)
            )
        return make(self.options)

    def provenance(self) -> dict[str, object]:
        """Return the names of what was given, and the sizes of those that are files."""
        return file_provenance(self.files) if self.files else {}


def identify(source: object, kind: str | None, options: Mapping[str, object]) -> Request:
    """Work out what `source` is."""
    if kind is not None and kind not in KINDS:
        raise InputError(f"kind={kind!r} must be one of {listing(KINDS, most=len(KINDS))}.")
    names = [source] if isinstance(source, str | os.PathLike) else source
    if isinstance(names, list | tuple) and all(isinstance(name, str | os.PathLike) for name in names):
        request = _of_names(list(map(os.fspath, names)), kind, options)
        return _by_metadata(request, options) or request.with_options(options)
    if kind is not None:
        raise InputError(f"kind={kind!r} applies to paths, not to a {type(source).__name__}.")
    return _of_object(source, options).with_options(options)


def _by_metadata(request: Request, options: Mapping[str, object]) -> Request | None:
    """Return the request for a folder whose tables name its files, as those of Hugging Face do."""
    role, paths = request.kind, request.paths
    if role not in ("images", "arrays") or "layout" in options or len(paths) > 1 or not paths[0].is_dir():
        return None
    tables, count = metadata_tables(paths[0], role)
    if not tables:
        return None
    note = f"The folder holds {count:,} {role}. Its rows are those that {tables[0].name} lists."
    by_tables = Request(recognise(tables), tables, paths, tables, [note])
    return by_tables.with_options({role: {role.removesuffix("s"): "{file_name}"}, **options})


def _of_object(source: object, options: Mapping[str, object]) -> Request:
    if isinstance(source, Dataset):  # Before Arrow, since datasets export Arrow streams too.
        path = source.path if isinstance(source, Reader) else None
        paths = [path] if isinstance(path, Path) else []
        return Request("dataset", source, paths, paths)
    if isinstance(source, Source):
        return Request("custom", source)
    datasets = sys.modules.get("datasets")  # Hugging Face's, if the source is theirs.
    if isinstance(source, tuple(getattr(datasets, name, ()) for name in ("Dataset", "DatasetDict"))):
        return Request("arrow", source)
    # Only the table options need Arrow, whose two passes cost a copy on disk.
    kind_of_arrays = "arrow" if options.keys() - {"on_error"} else "dataset"
    if is_cube(source):
        if "decode_cf" in options:
            return Request("xarray", source)
        return Request(kind_of_arrays, View(CubeRows(source)))
    if isinstance(source, Mapping):
        check_column_count(len(source), "The dict")
        return Request(kind_of_arrays, Dataset.from_arrays(source))
    if hasattr(source, "__arrow_c_stream__"):
        return Request("arrow", source)
    raise InputError(
        f"A {type(source).__name__} can't be converted. Give a path, a list of paths, a known name, a dict "
        "of arrays, a data frame, a Dataset, or a Source with `describe` and `batches`."
    )


def _of_names(names: list[str], kind: str | None, options: Mapping[str, object]) -> Request:
    if len(names) == 1 and not os.path.exists(names[0]):
        name = names[0]
        if name.lower() in NAMES and kind in (None, "iris" if name.lower() == "iris" else "idx"):
            return Request("known", name.lower())
        if is_remote(name):
            if name.startswith(("http:", "https:")) and ".zarr" not in name and kind != "store":
                raise InputError(
                    f"{name}: only Zarr stores are read from an address. Download the file first."
                )
            return Request("store", names)
    return _of_paths(expand(names), kind, options)


def _of_paths(paths: list[Path], kind: str | None, options: Mapping[str, object]) -> Request:
    found = kind or recognise(paths)
    may_be_coco = not kind and "layout" not in options and found in ("images", "json") and paths[0].is_dir()
    if found == "coco" or may_be_coco:
        if chosen := coco_files(paths):
            notes = [f"Read as COCO: {listing(file.name for file in chosen)}."] if chosen != paths else []
            return Request("coco", chosen, paths, chosen, notes)
        if kind:
            raise InputError(f"{paths[0]} holds no COCO file of instances. Name the file.")
    if "images" in options and not kind and found == "images" and len(paths) == 1 and paths[0].is_dir():
        raise InputError(
            f"images= is for a table that names files. Convert that table, and not the folder {paths[0]}."
        )
    if not KINDS[found].takes_only_files:
        return Request(found, paths, paths, paths)
    files, notes = files_of_kind(paths, found)
    if KINDS[found].is_table and not kind:
        require_one_format(paths, files, found)
    return Request(found, files, paths, files, notes)
