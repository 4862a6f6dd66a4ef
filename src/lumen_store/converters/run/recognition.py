"""From what a user typed to paths, and from those paths to a kind of input."""

import glob
import json
import mmap
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from lumen_store.converters.arrays.cifar import has_cifar_name
from lumen_store.converters.arrays.idx import has_idx_magic, has_idx_name
from lumen_store.converters.datasets.known import NAMES
from lumen_store.converters.images.arrays import has_array_suffix
from lumen_store.converters.inputs import archives, files
from lumen_store.converters.options import spelled
from lumen_store.converters.run.kinds import KINDS
from lumen_store.core.errors import FormatError, InputError, NotFoundError
from lumen_store.core.schema import listing
from lumen_store.format import detect
from lumen_store.format.address import natural
from lumen_store.format.split_names import split_name

_BY_SUFFIX = {suffix: name for name, kind in KINDS.items() for suffix in kind.suffixes}
_COMPRESSED = re.compile(r"\.(gz|bz2|xz|zstd?|zip)$")
_DOCUMENTS = (".ods", ".xlsb", ".numbers", ".docx", ".pptx")  # Zip archives, which may hold pictures.
_UNREAD_SHEETS = (".xls", ".ods", ".xlsb", ".numbers")
_JSON_ROWS = re.compile(rb"\s*(\[\s*\{|\{.*\}\s*\n\s*\{)")  # An array of objects, or one on each line.
_COCO_START = re.compile(rb'(\xef\xbb\xbf)?\s*\{\s*"(info|licenses|images|annotations|categories|type)"')
_HEAD_BYTES = 1 << 16  # Enough for the header of a wide table.
_CENSUS = 250  # Files of a folder that vote on its kind.
_REFUSALS = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "is a pickle, and reading one can run any code. Get the data in another format: CIFAR-10 has a "
        "binary version"
    ),
    (b"\xd0\xcf\x11\xe0",): "is an old Excel workbook, or one with a password. Save it as .xlsx without one",
    (b"MATLAB 5",): (
        "is a MATLAB file from before version 7.3. Save it with `save(name, '-v7.3')`, or give `convert` a dict "
        "of the arrays that `scipy.io.loadmat` reads"
    ),
    (
        b"CDF\x01",
        b"CDF\x02",
        b"CDF\x05",
    ): "is a netCDF-3 file. Give `convert` what `xarray.open_dataset` makes of it",
    (b"7z\xbc\xaf", b"Rar!\x1a"): "is an archive of a kind that is not read. Unpack it",
}


def expand(names: Sequence[str | os.PathLike[str]]) -> list[Path]:
    """Return the paths that exist under these names or patterns."""
    paths: list[Path] = []
    for name in (os.path.expanduser(name) for name in names):
        matches = [name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True), key=natural)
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
    kind = next(iter(found))
    if kind == "npy" and _are_samples(files.files_in(paths)):
        return "arrays"
    return kind


def _are_samples(found: Sequence[Path]) -> bool:
    """Say whether .npy files are a row each, being in class folders or numbered. Otherwise each is a column."""
    arrays = [file for file in found if file.suffix.lower() == ".npy"]
    folders = {file.parent for file in arrays}
    are_in_classes = len(folders) > 1 and not all(split_name(folder.name) for folder in folders)
    return are_in_classes or (len(arrays) > 2 and all(re.search(r"\d", file.stem) for file in arrays))


def metadata_tables(folder: Path, kind: str) -> tuple[list[Path], int]:
    """Return the tables of a Hugging Face folder of images or arrays, and how many such files it holds."""
    found = [
        *folder.glob("metadata.*"),
        *sorted(folder.glob("*/metadata.*")),
        *sorted(folder.glob("data/*/metadata.*")),
    ]
    tables = [one for one in found if one.suffix in (".csv", ".jsonl") and b"file_name" in _text_head(one)]
    if not tables:
        return [], 0
    samples = [file for file in files.files_in([folder]) if _file_kind(file) == kind]
    described = {table.parent for table in tables}
    if other := next((file for file in samples if described.isdisjoint(file.parents)), None):
        raise InputError(
            f"{tables[0]} describes its folder, but {other} has no such table, and would be left out. Give each "
            f"folder one, convert them one by one, or go by the folders alone with {spelled('layout')}."
        )
    return tables, len(samples)


def files_of_kind(paths: list[Path], kind: str) -> tuple[list[Path], list[str]]:
    """Replace each folder by its files of `kind`, and say what that leaves out."""
    chosen, others, notes = [], [], []
    for path in paths:
        if not path.is_dir():
            chosen.append(path)
            continue
        found = files.files_in([path])
        wanted = [file for file in found if not _is_bookkeeping(file, path) and _is_data(file, kind)]
        if not wanted:
            raise InputError(
                f"{path} holds no {kind} files. To read files of any name, give a pattern for them."
            )
        keys = {
            name.split("=")[0] for f in wanted for name in f.relative_to(path).parent.parts if "=" in name
        }
        if keys and kind != "parquet":
            notes.append(f"The values of {listing(sorted(keys))} in folder names are not made into columns.")
        chosen += wanted
        others += sorted(set(found) - set(wanted))
    if len(chosen) > len(paths):
        notes.append(f"Read in this order: {listing(file.name for file in chosen)}.")
    return chosen, notes + files.unread(others, f"{kind} data")


def require_one_format(paths: list[Path], chosen: list[Path], kind: str) -> None:
    """Refuse a folder in which a file that is not among the `chosen` tables holds rows too."""
    read = set(chosen)
    header = _text_head(chosen[0]).splitlines()[:1] if kind == "csv" else []
    for folder in filter(Path.is_dir, paths):
        unread = (file for file in files.files_in([folder]) if file not in read)
        others = [
            file for file in unread if not _is_bookkeeping(file, folder) and _is_table(file, kind, header)
        ]
        if others:
            raise InputError(
                f"{folder} holds {kind} files, and also the table {listing(file.name for file in others)}, whose rows "
                f"would be left out. Pass {spelled('kind', kind)} to read only the first kind. Then add any "
                f"other file with {spelled('append', True)}."
            )


def _is_table(file: Path, kind: str, header: list[bytes]) -> bool:
    """Say whether a file is a table of another kind, or starts with the same header under another suffix."""
    if own := _file_kind(file):
        return own != kind and KINDS[own].is_table and _is_data(file, own)
    head = _text_head(file)
    has_header = bool(header) and head.splitlines()[:1] == header
    return has_header or _suffix(file) in _UNREAD_SHEETS or bool(_JSON_ROWS.match(head))


def _text_head(file: Path) -> bytes:
    try:
        with files.unpacked(file) as stream:
            return stream.read(_HEAD_BYTES).removeprefix(b"\xef\xbb\xbf")
    except (FormatError, FileNotFoundError):  # An archive of several files, or a broken link.
        return b""


def _is_bookkeeping(file: Path, folder: Path) -> bool:
    """Spark keeps its own, some of it Parquet, under names that start with `_`."""
    return any(name.startswith("_") for name in file.relative_to(folder).parts)


def _is_data(file: Path, kind: str) -> bool:
    """Say whether a file that lies in a folder is data of this kind."""
    if kind == "arrow" and (state := file.with_name("state.json")).is_file():
        # Beside its shards, Hugging Face's `save_to_disk` folder may hold older ones, and caches of `map`.
        return json.dumps(file.name) in state.read_text("utf-8", "replace")
    if kind in ("json", "jsonl") and _suffix(file) == ".json":
        return kind == "json" and not re.fullmatch(r"dataset_(infos?|dict)\.json|state\.json", file.name)
    return _file_kind(file) == kind and not re.fullmatch(r"cache-.*\.arrow|~\$.*", file.name)


def _suffix(file: Path) -> str:
    return os.path.splitext(_COMPRESSED.sub("", file.name.lower()))[1]


def _head(file: Path) -> bytes:
    with files.decompressed(file) as stream:
        return stream.read(files.HEAD_BYTES)


def _file_kind(file: Path) -> str | None:
    """Return the kind that a file's content shows, or else its name."""
    if not file.is_file():
        return _BY_SUFFIX.get(file.suffix.lower())
    if has_array_suffix(file.name) and file.suffix.lower() != ".npy":
        return "arrays"
    name, head = file.name.lower().removesuffix(".gz"), _head(file)
    by_name = "cifar10" if has_cifar_name(name) else _BY_SUFFIX.get(_suffix(file))
    if by_name in ("cw", "cifar10"):  # These start with data, which may look like anything.
        return by_name
    if has_idx_magic(head):
        return "idx"
    head = files.first_bytes(file)  # The others are read only as they are.
    if head.startswith(b"PAR1") and b"\0" in head:
        return "parquet"
    if head.startswith(b"ARROW1\0\0"):
        return "arrow"
    is_npz = head.startswith(b"PK\x03\x04") and b".npy" in head and not name.endswith(".zip")
    if head.startswith(b"\x93NUMPY") or is_npz:
        return "npy"
    return by_name or _sample_kind(file)


def _sample_kind(file: Path) -> str | None:
    if has_idx_name(file.name.lower().removesuffix(".gz")):
        return "idx"
    from lumen_store.images.pixels import is_image

    return "images" if is_image(str(file)) else None


def _archive_kind(file: Path) -> str | None:
    if not archives.is_archive(file) or _suffix(file) in (*_DOCUMENTS, *KINDS["excel"].suffixes):
        return None
    from lumen_store.converters.images.webdataset import is_shard
    from lumen_store.images.pixels import has_image_suffix

    if is_shard(file):
        return "webdataset"
    with closing(archives.members(file)) as members:
        named = (one.path for one in members if not one.is_hidden)
        first = list(
            islice((one for one in named if has_image_suffix(one) or has_array_suffix(one)), _CENSUS)
        )
    arrays = [Path(one) for one in first if has_array_suffix(one)]
    if 2 * len(arrays) <= len(first):
        return "images" if first else None
    are_columns = all(one.suffix == ".npy" for one in arrays) and not _are_samples(arrays)
    return "npy" if are_columns and files.is_zip(file) else "arrays"


def _is_coco(file: Path) -> bool:
    if file.suffix.lower() != ".json" or not _COCO_START.match(files.first_bytes(file)):
        return False
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as text:
        return all(text.find(key) >= 0 for key in (b'"images"', b'"file_name"', b'"categories"'))


def coco_files(paths: Sequence[Path]) -> list[Path]:
    """Return `paths` with each folder replaced by its COCO files. Files of keypoints repeat those of instances."""
    chosen = [path for path in paths if not path.is_dir()]
    for folder in filter(Path.is_dir, paths):
        near = islice(chain(folder.glob("*.json"), folder.glob("*/*.json")), _CENSUS)
        found = sorted(file for file in near if not files.is_hidden(file.name) and _is_coco(file))
        chosen += [file for file in found if file.name.startswith("instances")] or found
    return chosen


def _named_kind(file: Path) -> str:
    """Return the kind of a file that was asked for by name, and so must be data."""
    if detect(file):
        return "store"
    if _is_coco(file):
        return "coco"
    return _file_kind(file) or _archive_kind(file) or _text_kind(file)


def _text_kind(file: Path) -> str:
    """Return the kind of text in a file that nothing else has claimed, or say why it can't be read."""
    if _suffix(file) in _DOCUMENTS:
        raise FormatError(f"{file} is a document that is not read. Save its table as .xlsx or CSV.")
    with files.unpacked(file) as stream:
        head = stream.read(files.HEAD_BYTES)
    if archives.is_tar(head):
        raise FormatError(f"{file} is a tar archive with no images. Unpack it, and convert the folder.")
    for magics, refusal in _REFUSALS.items():
        if head.startswith(magics):
            raise FormatError(f"{file} {refusal}.")
    start = head.removeprefix(b"\xef\xbb\xbf").lstrip()
    if start.startswith(b"{"):
        return "jsonl"
    if re.match(rb"\[\s*\{", start) or _suffix(file) == ".json":
        return "json"
    if b"\0" not in head or head.startswith((b"\xff\xfe", b"\xfe\xff")):
        return "csv"
    if files.is_compressed(file) or files.is_zip(file):
        raise FormatError(f"{file} is compressed, and is no table of text. Unpack it.")
    raise FormatError(
        f"{file} is not of a kind that can be recognised. Name its kind with {spelled('kind')}."
    )


def _folder_kind(folder: Path) -> str:
    if detect(folder):
        return "store"
    visible = list(
        islice((Path(one) for one in files.walk(folder) if not files.is_hidden(one.name)), _CENSUS)
    )
    kinds = {file: _file_kind(file) for file in visible}
    voters = [kind for file, kind in kinds.items() if kind and file.stem != "metadata"]
    votes = Counter(voters or filter(None, kinds.values())).most_common(2)
    if not votes or votes[0][0] not in ("images", "arrays"):
        packed = ((file, _archive_kind(file)) for file, kind in kinds.items() if not kind)
        archive, kind = next(((file, kind) for file, kind in packed if kind), (None, None))
        if archive and votes:
            raise InputError(
                f"{folder} holds both {votes[0][0]} files and archives of images, such as {archive.name}. "
                f"Pick with {spelled('kind', kind)} or {spelled('kind', votes[0][0])}, or name the files."
            )
        if kind:
            return kind
    if not votes and any(_is_data(file, "json") for file in visible):
        return "json"
    if not votes:
        raise InputError(
            f"{folder} holds no images, tables or other data that can be recognised. Unpack any archives, "
            "or name a file in it."
        )
    if len(votes) > 1 and votes[0][1] == votes[1][1]:
        raise InputError(
            f"{folder} holds both {votes[0][0]} and {votes[1][0]} files. Pick with {spelled('kind')}."
        )
    return votes[0][0]
