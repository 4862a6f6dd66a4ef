"""The kinds of input. A new one is a file with its driver and its options, and a line in `KINDS`."""

from collections.abc import Callable
from dataclasses import dataclass
from pkgutil import resolve_name

from lumen_store.converters.driver import Driver
from lumen_store.converters.images.options import NamedFileOptions
from lumen_store.converters.options import Flag, Options, flags_of
from lumen_store.converters.tables.options import TableOptions


@dataclass(frozen=True)
class Kind:
    """Where a driver and its options are, as `module:Class` below `converters`. Each is imported at its first use.

    Attributes:
        suffixes: What the names of its files end in. The driver is then given only such files, and no folders.
    """

    driver_at: str
    options_at: str = "options:Options"
    suffixes: tuple[str, ...] = ()

    @property
    def driver(self) -> Callable[[object, Options], Driver]:
        found: Callable[[object, Options], Driver] = resolve_name(f"lumen_store.converters.{self.driver_at}")
        return found

    @property
    def record(self) -> type[Options]:
        found: type[Options] = resolve_name(f"lumen_store.converters.{self.options_at}")
        return found

    @property
    def is_table(self) -> bool:
        return issubclass(self.record, TableOptions)

    @property
    def takes_only_files(self) -> bool:
        return self.is_table or bool(self.suffixes)

    @property
    def flags(self) -> dict[str, Flag]:
        """All options that it takes, by name."""
        return {**flags_of(self.record), **(flags_of(NamedFileOptions) if self.is_table else {})}


KINDS = {
    "csv": Kind("tables.csv:CsvSource", "tables.options:CsvOptions", (".csv", ".tsv", ".tab", ".data")),
    "parquet": Kind("tables.arrow:ParquetSource", "tables.options:TableOptions", (".parquet", ".pq")),
    "arrow": Kind("tables.arrow:ArrowSource", "tables.options:TableOptions", (".arrow", ".feather")),
    "jsonl": Kind("tables.json:JsonLinesSource", "tables.options:JsonOptions", (".jsonl", ".ndjson")),
    "json": Kind("tables.json:JsonLinesSource", "tables.options:JsonOptions"),
    "excel": Kind("tables.excel:ExcelSource", "tables.options:ExcelOptions", (".xlsx", ".xlsm")),
    "iris": Kind("tables.iris:IrisSource"),
    "images": Kind("images.source:ImageSource", "images.options:FolderOptions"),
    "arrays": Kind("images.source:ArraySource", "images.options:FolderOptions"),
    "coco": Kind("images.coco:CocoSource", "images.options:CocoOptions"),
    "webdataset": Kind("images.webdataset:WebDatasetSource", "images.options:ShardOptions"),
    "idx": Kind("arrays.idx:IdxSource"),
    "cifar10": Kind("arrays.cifar:CifarSource"),
    "npy": Kind("arrays.npy:NpySource", "arrays.npy:NpyOptions", (".npy", ".npz")),
    "cw": Kind("arrays.cw:CwSource", "options:SplitOptions", (".cw", ".ds")),
    "store": Kind("datasets.store:StoreSource", "datasets.store:StoreOptions"),
}
"""The kinds of files, by the name that `kind=` takes."""

ALL_KINDS = KINDS | {
    "known": Kind("datasets.known:KnownSource", "datasets.known:KnownOptions"),
    "dataset": Kind("datasets.dataset:DatasetSource"),
    "xarray": Kind("datasets.cubes:CubeSource", "datasets.cubes:CubeOptions"),
    "custom": Kind("driver:UserDriver"),
}
