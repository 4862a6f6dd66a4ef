"""The split that a file or a folder is named for. All sources follow this one rule."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal, TypeAlias

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, listing
from lumen_store.format.address import natural

Splits: TypeAlias = Mapping[str, str | Sequence[str]] | Literal[False] | None
"""The option `splits`: the files of each part; `False` for no parts; `None` to go by the files' names."""

JOIN_AS_ONE = "splits=False (--no-splits)"

_ORDER = ("train", "dev", "val", "valid", "validation", "eval", "evaluation", "holdout", "test")
_SPELLINGS = {
    **{name: name for name in _ORDER},
    "training": "train",
    "devel": "dev",
    "development": "dev",
    "validate": "validation",
    "heldout": "holdout",
    "testing": "test",
    "t10k": "test",
}
_SPLIT_WORD = re.compile(f"[xy]?({'|'.join(_SPELLINGS)})(?:set|data)?")  # Also `Xtrain` and `testset`.
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_HUB_SHARD = re.compile(r"(\w+)-\d{5}-of-\d{5}")
_THE_REST = "*"


def words_of(name: str) -> list[str]:
    """Return the words and numbers in a name, in lower case: `TrainImages_2` has three."""
    text = re.sub(
        r"\b(h[eo]ld) out\b", r"\1out", " ".join(re.split(r"[\W_]", _WORD_BREAK.sub(" ", name))).lower()
    )
    return re.findall(r"t10k|[^\W\d]+|\d+", text)


def split_name(word: str) -> str | None:
    """Return the part that `word` names, if it is a usual name for one."""
    found = _SPLIT_WORD.fullmatch(word.strip().lower())
    return _SPELLINGS[found[1]] if found else None


def split_in(name: str) -> str | None:
    """Return the part that the words of a name agree on, as `cars_test2` has one."""
    return _only(_split_words(name))


def named_splits(paths: Sequence[Path]) -> list[str | None]:
    """Return the part that each file is named for, by itself or by a folder.

    A word that all of them have, as in `test_run_1` and `test_run_2`, tells none apart and does not count.
    """
    found = [_split_words(name) for name in _below_common_folder(paths)]
    shared = Counter(found[0] if found else ())
    for words in found:
        shared &= words
    parts = [_hub_split(path) or _only(words - shared) for path, words in zip(paths, found, strict=True)]
    return parts if len(set(parts)) > 1 else [None] * len(paths)


def splits_of(paths: Sequence[Path], given: Splits) -> list[str | None]:
    """Return the part of each file, or `None` for all. Files that can't all be placed are refused."""
    if given is False:
        return [None] * len(paths)
    if given is None:
        _require_one_dataset(paths)
    parts = named_splits(paths) if given is None else _given_splits(paths, given)
    unplaced = [name for name, part in zip(_below_common_folder(paths), parts, strict=True) if not part]
    if unplaced and any(parts):
        raise InputError(
            f"Some files are of the split {listing(sorted(set(filter(None, parts))))}, but it is not clear which "
            f'split {listing(unplaced, most=3)} is of. If those are for training, pass splits={{"train": "*"}} '
            f"(--splits 'train=*'). If no file is held out, pass {JOIN_AS_ONE}."
        )
    return parts


def split_column(parts: Iterable[str]) -> tuple[Column, dict[str, int]]:
    """Return the column for these parts, and each part's value in it: train first, unusual names last."""
    names = sorted(set(parts), key=lambda p: (_ORDER.index(p) if p in _ORDER else len(_ORDER), natural(p)))
    return Column("int8", classes=names), {name: value for value, name in enumerate(names)}


def _split_words(name: str) -> Counter[str]:
    return Counter(filter(None, map(split_name, words_of(name))))


def _only(parts: Counter[str]) -> str | None:
    return next(iter(parts)) if len(parts) == 1 else None


def _below_common_folder(paths: Sequence[Path]) -> list[str]:
    whole = [Path(os.path.abspath(path)) for path in paths]
    folder = os.path.commonpath([path.parent for path in whole]) if whole else ""
    return [path.relative_to(folder).as_posix() for path in whole]


def _hub_split(path: Path) -> str | None:
    """Return the split of a file from Hugging Face, where any name may be one."""
    folder = path.absolute().parent
    # As in `train-00000-of-00002.parquet`, or `imdb-train-00000-of-00002.arrow` in its cache.
    shard = _HUB_SHARD.search(path.name)
    if shard and shard[1] not in ("data", "part", "shard"):
        return split_name(shard[1]) or shard[1]
    if path.suffix != ".arrow":
        return None
    if (folder.parent / "dataset_dict.json").exists():
        return folder.name
    return path.stem.rpartition("-")[2] if not shard and (folder / "dataset_info.json").exists() else None


def _require_one_dataset(paths: Sequence[Path]) -> None:
    """Refuse files that are divided in several ways, as the configurations of a dataset and its folds are."""
    divisions: dict[str, set[str]] = {}
    for path, name, named in zip(paths, _below_common_folder(paths), named_splits(paths), strict=True):
        part = _hub_split(path) or named
        folders = [one for one in name.split("/")[:-1] if one != part and not split_in(one)]
        fold = re.findall(r"(?i)fold[\W_]?\d+", path.name)
        if part:
            divisions.setdefault("/".join(folders + fold) or ".", set()).add(part)
    is_from_hub = all(map(_hub_split, paths))
    uses = Counter(part for parts in divisions.values() if is_from_hub or len(parts) > 1 for part in parts)
    if max(uses.values(), default=0) > 1:
        raise InputError(
            f"{listing(divisions, most=3)} each have splits of their own, as the configurations of a dataset do. "
            "One's training rows may be another's test rows, so convert only one of them. If they share no rows, "
            'pass splits={"train": "*"} (--splits \'train=*\'), which keeps each file in the split of its name.'
        )


def _given_splits(paths: Sequence[Path], given: Mapping[str, str | Sequence[str]]) -> list[str | None]:
    if not isinstance(given, Mapping) or not given:
        raise InputError(f'splits={given!r:.80} must be False, or a dict such as {{"test": "late-*.csv"}}.')
    names, placed, rest = _below_common_folder(paths), dict[str, str](), None
    for part, patterns in given.items():
        for pattern in map(os.fspath, [patterns] if isinstance(patterns, str | os.PathLike) else patterns):
            if pattern == _THE_REST and paths:
                rest = part
                continue
            for name in _matching(pattern, paths, names):
                if placed.setdefault(name, part) != part:
                    raise InputError(f"splits= puts {name!r} in both {placed[name]!r} and {part!r}.")
    return [placed.get(name) or part or rest for name, part in zip(names, named_splits(paths), strict=True)]


def _matching(pattern: str, paths: Sequence[Path], names: Sequence[str]) -> list[str]:
    found = [
        name
        for path, name in zip(paths, names, strict=True)
        if pattern in (path.name, str(path)) or fnmatchcase(name, pattern) or fnmatchcase(path.name, pattern)
    ]
    if not found:
        raise InputError(f"splits= names {json.dumps(pattern)}, but the files are {listing(names)}.")
    return found
