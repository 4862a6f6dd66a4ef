"""Datasets that are known by name: the bundled Iris, and downloads with pinned checksums."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from importlib import resources
from pathlib import Path
from typing import Annotated

import numpy as np

from lumen_store.converters.arrays.idx import IdxSource
from lumen_store.converters.driver import Driver
from lumen_store.converters.options import Flag, Options, Typed
from lumen_store.converters.source import SourceInfo
from lumen_store.core.errors import InputError, StorageError
from lumen_store.core.schema import Batch, Column

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


@dataclass(frozen=True)
class Download:
    """Where a dataset's `FILES` are, their MD5s, and what they hold."""

    address: str
    checksums: tuple[str, ...]
    classes: tuple[str, ...]
    credit: str


DOWNLOADS = {
    "mnist": Download(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
        tuple("0123456789"),
        "Yann LeCun and Corinna Cortes; CC BY-SA 3.0",
    ),
    "fashion-mnist": Download(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
        (
            "T-shirt/top",
            "Trouser",
            "Pullover",
            "Dress",
            "Coat",
            "Sandal",
            "Shirt",
            "Sneaker",
            "Bag",
            "Ankle boot",
        ),
        "Han Xiao, Kashif Rasul and Roland Vollgraf, Zalando Research; MIT",
    ),
}
NAMES = ("iris", *DOWNLOADS)


def cache_folder(cache_dir: str | os.PathLike[str] | None) -> Path:
    """Return the folder of downloads and cached stores."""
    if chosen := cache_dir or os.environ.get("LUMEN_STORE_CACHE"):
        return Path(chosen).expanduser()
    import pooch

    return Path(pooch.os_cache("lumen-store"))


def fetch(name: str, cache_dir: str | os.PathLike[str] | None) -> list[Path]:
    """Return a dataset's files, downloading those that the cache lacks."""
    import pooch

    download, folder = DOWNLOADS[name], cache_folder(cache_dir) / name
    for file, checksum in zip(FILES, download.checksums, strict=True):
        try:
            # pooch leaves the connection of a refused request open.
            with ExitStack() as replies:
                get = pooch.HTTPDownloader(
                    hooks={"response": lambda reply, **_: replies.enter_context(reply)}
                )
                pooch.retrieve(download.address + file, f"md5:{checksum}", file, folder, downloader=get)
        except (OSError, ValueError) as error:
            wrong = (
                "the reply was not that file: its checksum differs" if type(error) is ValueError else error
            )
            raise StorageError(
                f"{download.address}{file} could not be downloaded ({wrong}).\nTo work offline, put "
                f"{', '.join(FILES)} from that address into {folder}, or convert a folder that holds them."
            ) from error
    return [folder / file for file in FILES]


@dataclass(frozen=True, kw_only=True)
class KnownOptions(Options):
    cache_dir: Annotated[
        str | os.PathLike[str] | None, Flag(Typed.TEXT, "Known names: where downloads are kept.", "PATH")
    ] = None


class KnownSource(Driver):
    """A dataset of `NAMES`. `paths`, where given, are its IDX files or their folder."""

    def __init__(self, name: str, options: KnownOptions, paths: list[Path] | None = None) -> None:
        self._name = name
        self._idx = None if name == "iris" else IdxSource(paths or fetch(name, options.cache_dir))

    def describe(self) -> SourceInfo:
        if self._idx is None:
            label = Column("int64", classes=("setosa", "versicolor", "virginica"))
            provenance = {"name": "iris", "credit": "R. A. Fisher and Edgar Anderson"}
            return SourceInfo(
                {"features": Column("float32", (4,)), "label": label}, 150, provenance=provenance
            )
        info, download = self._idx.describe(), DOWNLOADS[self._name]
        found = info.columns.get("label")
        if found is None or not found.classes or len(found.classes) > len(download.classes):
            raise InputError(f"These files are not {self._name}: their columns are {info.columns}.")
        return replace(
            info,
            columns={**info.columns, "label": Column("int64", classes=download.classes)},
            provenance={"name": self._name, "credit": download.credit, **info.provenance},
        )

    def batches(self) -> Iterator[Batch]:
        if self._idx is not None:
            yield from self._idx.batches()
            return
        lines = resources.files(__package__).joinpath("iris.csv").read_text("utf-8").splitlines()
        table = np.loadtxt(lines, delimiter=",")
        yield {"features": table[:, :4].astype(np.float32), "label": table[:, 4].astype(np.int64)}
