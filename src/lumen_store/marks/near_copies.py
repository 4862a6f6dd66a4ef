"""Near copies on two sides of a mark, in the columns whose cells should each be one of a kind."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from lumen_store.core.ragged import Ragged
from lumen_store.core.schema import cell_bytes, element_dtype, is_string, is_variable
from lumen_store.engine.node import Node
from lumen_store.engine.reading import take
from lumen_store.marks.copies.search import FALSE_LINKS, measure_of, search
from lumen_store.marks.findings import Finding
from lumen_store.views.digests import are_missing, digests, stored_form
from lumen_store.views.keys import Keys
from lumen_store.views.leaks import LinkedRows, straddling

_FALSE_ALARMS = 0.01  # The wrong pairs that a whole honest column may be expected to give.
_SAMPLED_ROWS = 256
_SAMPLED_BYTES = 64 << 20
_FEWEST_ELEMENTS = 8  # Shorter vectors are often alike by chance, as are shorter texts.
_FEWEST_LETTERS = 20
_DISTINCT_SHARE = 0.4  # Fewer distinct cells are a kind of class.


def holds_content(source: Node, name: str) -> bool:
    """Say whether a column holds images, texts or arrays that only a copy would share."""
    column = source.columns[name]
    if not len(source) or column.classes or not (column.shape or is_string(column)):
        return False
    if element_dtype(column).kind not in "biufc" or (is_string(column) and column.shape):
        return False
    size = max(source.geometry((name,)).row_bytes, cell_bytes(column), 1)
    count = min(len(source), _SAMPLED_ROWS, max(2, int(_SAMPLED_BYTES / size)))
    cells = stored_form(take(source, np.linspace(0, len(source) - 1, count).astype(np.int64), (name,))[name])
    cells = cells[np.flatnonzero(~are_missing(cells))]
    if not len(cells) or len(np.unique(digests([cells]))) < _DISTINCT_SHARE * len(cells):
        return False
    if column.dtype is str:
        # Names, paths and ids are short, or have no spaces.
        texts = [
            text for text in cells if len(text) >= _FEWEST_LETTERS and (" " in text or not text.isascii())
        ]
        return len(texts) >= len(cells) / 2
    elements = (cells.values if isinstance(cells, Ragged) else cells).size / len(cells)
    is_measured = element_dtype(column).kind in "fc" or len(column.shape) > 1 or is_variable(column)
    return column.dtype is bytes or (elements >= _FEWEST_ELEMENTS and is_measured)


def near_copies(rows: LinkedRows, name: str, marks: list[str], *, progress: bool) -> Iterator[Finding]:
    """Yield, for each mark, the copies in a column that lie on two sides of it."""
    source = rows.source(name)
    false_links = min(FALSE_LINKS, _FALSE_ALARMS / len(source))
    pairs = search(measure_of(source, name, None), false_links=false_links, progress=progress)
    numbers = pairs.numbers(len(source))
    for mark in marks:
        sides = rows.sides(mark).codes
        is_divided = straddling(Keys(numbers, range(len(numbers))), sides)
        members = np.flatnonzero(is_divided[numbers] & (sides >= 0))
        if not len(members):
            continue
        members = members[np.argsort(numbers[members], kind="stable")]
        differs = (np.diff(numbers[members]) == 0) & (np.diff(sides[members]) != 0)
        examples = list(zip(members[:-1][differs].tolist(), members[1:][differs].tolist(), strict=True))
        yield Finding(
            name,
            members.tolist(),
            kind="near copies",
            mark=mark,
            problem=f"has {np.count_nonzero(is_divided):,} sets of near copies on two sides of {mark!r}",
            cure=f"Call find_copies(path, {name!r}) (`lumen-store copies`), and mark again with overwrite=True.",
            pairs=examples,
        )
