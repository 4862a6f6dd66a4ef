"""From what a user typed to paths, and from those paths to a kind of input."""

import glob
import os
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path

from lumen_store.converters import archives, files
from lumen_store.converters.cifar import has_cifar_name
from lumen_store.converters.idx import has_idx_magic, has_idx_name
from lumen_store.converters.known import NAMES
from lumen_store.converters.splits import split_name
from lumen_store.errors import FormatError, InputError, NotFoundError
from lumen_store.formats import detect
from lumen_store.schema import listing

_SUFFIXES = {
    "csv": (".csv", ".tsv", ".tab", ".data"),
    "parquet": (".parquet", ".pq"),
    "jsonl": (".jsonl", ".ndjson"),
    "npy": (".npy", ".npz"),
    "cw": (".cw", ".ds"),
}
_BY_SUFFIX = {suffix: kind for kind, suffixes in _SUFFIXES.items() for suffix in suffixes}
_DOCUMENTS = (
    ".xlsx",
    ".xlsm",
    ".ods",
    ".numbers",
    ".docx",
    ".pptx",
)  # Zip archives, which may hold pictures.
_CENSUS = 250  # Files of a folder that vote on its kind.
_REFUSALS = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "is a pickle, and reading one can run any code. Get the data in another format: CIFAR-10 has a "
        "binary version"
    ),
    (b"PK\x03\x04",): "is a spreadsheet, or a zip archive with no images. Unpack it, or export it as CSV",
    (b"BZh", b"\xfd7zXZ", b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "is compressed, and not with gzip. Unpack it",
}


def expand(names: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Return the paths that exist under these names or patterns."""
    paths: list[Path] = []
    for name in (os.path.expanduser(name) for name in names):
        matches = (
            [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True), key=files.natural)
        )
        if not matches:
            raise NotFoundError(
                f"There is no file or folder {name!r}, and it is not a known dataset ({listing(NAMES)})."
            )
        # `data/**` matches folders as well as what is in them.
        parents = {parent for match in matches for parent in Path(match).parents}
        paths += [Path(match) for match in matches if Path(match) not in parents]
    if not paths:
        raise InputError("The list of sources is empty.")
    real = Counter(path.resolve() for path in paths)
    for path, count in real.items():
        if count > 1 or any(parent in real for parent in path.parents):
            raise InputError(f"{path} is given twice, so its rows would be too. Give each source once.")
        if not (path.is_file() or path.is_dir()):
            raise InputError(f"{path} is a pipe or a device, which can't be read twice. Save it to a file.")
    return paths


def recognise(paths: list[Path]) -> str:
    """Return the one kind of these paths."""
    found = {_folder_kind(path) if path.is_dir() else _named_kind(path): path for path in paths[:_CENSUS]}
    if len(found) > 1:
        examples = ", ".join(f"{path} is {kind}" for kind, path in found.items())
        raise InputError(f"The sources must be of one kind, but {examples}.")
    return next(iter(found))


def files_of_kind(paths: list[Path], kind: str) -> tuple[list[Path], list[str]]:
    """Replace each folder by its files of `kind`, and say what that leaves out."""
    chosen, others, notes = [], [], []
    for path in paths:
        if not path.is_dir():
            chosen.append(path)
            continue
        # Spark and Delta keep their bookkeeping, some of it Parquet, under names that start with `_`.
        found = files.files_in([path])
        data = [f for f in found if not any(name.startswith("_") for name in f.relative_to(path).parts)]
        wanted = [file for file in data if _file_kind(file) == kind]
        if not wanted:
            raise InputError(
                f"{path} holds no {kind} files. To read files of any name, give a pattern for them."
            )
        if keys := {
            name.split("=")[0] for f in wanted for name in f.relative_to(path).parent.parts if "=" in name
        }:
            notes.append(f"The values of {listing(sorted(keys))} in folder names are not made into columns.")
        chosen += wanted
        others += sorted(set(found) - set(wanted))
    if len(chosen) > len(paths):
        notes.append(f"Read in this order: {listing(file.name for file in chosen)}.")
    if kind != "npy" and len({split_name(file.name.split(".")[0]) for file in chosen} - {None}) > 1:
        notes.append(
            "The files are named like splits, but were joined with no `split` column. To keep test rows "
            "out of training, convert each file to its own store."
        )
    return chosen, notes + files.unread(others, f"{kind} data")


def _head(file: Path) -> bytes:
    with files.unzipped(file) as stream:
        return stream.read(512)


def _file_kind(file: Path) -> str | None:
    """Return the kind that a file's content shows, or else its name."""
    if not file.is_file():
        return _BY_SUFFIX.get(file.suffix.lower())
    name, head = file.name.lower().removesuffix(".gz"), _head(file)
    by_name = "cifar10" if has_cifar_name(name) else _BY_SUFFIX.get(os.path.splitext(name)[1])
    if by_name in ("cw", "cifar10"):  # These start with data, which may look like anything.
        return by_name
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    if head.startswith(b"\x93NUMPY") or (head.startswith(b"PK\x03\x04") and b".npy" in head):
        return "npy"
    if has_idx_magic(head) or (has_idx_name(name) and not by_name):
        return "idx"
    if by_name:
        return by_name
    from lumen_store.pictures.pixels import is_image

    return "images" if is_image(str(file)) else None


def _archive_kind(file: Path) -> str | None:
    if not archives.is_archive(file) or file.suffix.lower() in _DOCUMENTS:
        return None
    from lumen_store.converters.images.webdataset import is_shard
    from lumen_store.pictures.pixels import has_image_suffix

    if is_shard(file):
        return "webdataset"
    with closing(archives.members(file)) as members:
        return "images" if any(has_image_suffix(one.path) and not one.is_hidden for one in members) else None


def _named_kind(file: Path) -> str:
    """Return the kind of a file that was asked for by name, and so must be data."""
    if detect(file):
        return "store"
    if kind := _file_kind(file):
        return kind
    if kind := _archive_kind(file):
        return kind
    head = _head(file)
    if head[257:262] == b"ustar":
        raise FormatError(f"{file} is a tar archive with no images. Unpack it, and convert the folder.")
    for magics, refusal in _REFUSALS.items():
        if head.startswith(magics):
            raise FormatError(f"{file} {refusal}.")
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"{") or file.name.lower().removesuffix(".gz").endswith(".json"):
        return "jsonl"
    if b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "csv"
    raise FormatError(f"{file} is not of a kind that can be recognised. Name its kind with kind= (--kind).")


def _folder_kind(folder: Path) -> str:
    if detect(folder):
        return "store"
    visible = list(
        islice((Path(one) for one in files.walk(folder) if not files.is_hidden(one.name)), _CENSUS)
    )
    votes = Counter(filter(None, map(_file_kind, visible))).most_common(2)
    if not votes and (kind := next(filter(None, map(_archive_kind, visible)), None)):
        return kind
    if not votes:
        raise InputError(
            f"{folder} holds no images, tables or other data that can be recognised. Unpack any archives, "
            "or name a file in it."
        )
    if len(votes) > 1 and votes[0][1] == votes[1][1]:
        raise InputError(
            f"{folder} holds both {votes[0][0]} and {votes[1][0]} files. Pick with kind= (--kind)."
        )
    return votes[0][0]
