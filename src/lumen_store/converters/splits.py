"""The `split` column of a source that comes in parts."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from lumen_store.formats.address import natural
from lumen_store.schema import Column

_ORDER = ("train", "dev", "val", "valid", "validation", "eval", "test")
_SPELLINGS = {"training": "train", "testing": "test", "t10k": "test"}


def split_name(word: str) -> str | None:
    """Return the part that `word` names, if it is a usual name for one."""
    word = word.strip().lower()
    return word if word in _ORDER else _SPELLINGS.get(word)


def splits_of(paths: Sequence[Path]) -> list[str | None]:
    """Return the split that each of a table's files is named for, by itself or by its folder."""
    found = [[_split_of_file(path) for path in paths], [_split_of_folder(path) for path in paths]]
    # Every file in `dev/` or called `test_run_1` has a name too, but one that tells nothing apart.
    return max(found, key=lambda names: len(set(names) - {None}))


def _split_of_file(path: Path) -> str | None:
    words = {split_name(word) for word in re.split(r"[-._ \d]+", path.name)} - {None}
    # Hugging Face's shards: `train-00000-of-00002.parquet`, or `imdb-train-00000-of-00002.arrow` in its cache.
    if (shard := re.search(r"(\w+)-\d{5}-of-\d{5}", path.name)) and shard[1] not in ("data", "part", "shard"):
        return split_name(shard[1]) or shard[1]
    if path.suffix == ".arrow" and (path.parent / "dataset_info.json").exists() and "-of-" not in path.name:
        return path.stem.rpartition("-")[2]
    return words.pop() if len(words) == 1 else None


def _split_of_folder(path: Path) -> str | None:
    folder = path.absolute().parent
    return folder.name if (folder.parent / "dataset_dict.json").exists() else split_name(folder.name)


def split_column(parts: Iterable[str]) -> tuple[Column, dict[str, int]]:
    """Return the column for these parts, and each part's value in it: train first, unusual names last."""
    names = sorted(set(parts), key=lambda p: (_ORDER.index(p) if p in _ORDER else len(_ORDER), natural(p)))
    return Column("int8", classes=names), {name: value for value, name in enumerate(names)}
