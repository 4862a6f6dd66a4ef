"""The `split` column of a source that comes in parts."""

from collections.abc import Iterable

from lumen_store.converters.files import natural
from lumen_store.schema import Column

_ORDER = ("train", "dev", "val", "valid", "validation", "eval", "test")
_SPELLINGS = {"training": "train", "testing": "test", "t10k": "test"}


def split_name(word: str) -> str | None:
    """Return the part that `word` names, if it is a usual name for one."""
    word = word.strip().lower()
    return word if word in _ORDER else _SPELLINGS.get(word)


def split_column(parts: Iterable[str]) -> tuple[Column, dict[str, int]]:
    """Return the column for these parts, and each part's value in it: train first, unusual names last."""
    names = sorted(set(parts), key=lambda p: (_ORDER.index(p) if p in _ORDER else len(_ORDER), natural(p)))
    return Column("int8", classes=names), {name: value for value, name in enumerate(names)}
