"""What the page of an audit shows a reviewer besides its findings: copies side by side, the data and each mark."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice

import numpy as np

from lumen_store.core.marks import Cut, Folds, Mark, Split
from lumen_store.core.schema import listing
from lumen_store.core.spans import Array
from lumen_store.dataset.fingerprint import fingerprint
from lumen_store.dataset.store import StoreNode
from lumen_store.marks.findings import Finding
from lumen_store.marks.report import balance_report
from lumen_store.output import markup
from lumen_store.output.display import cell_html, is_small
from lumen_store.output.markup import Html, element
from lumen_store.views.column import ColumnArray
from lumen_store.views.dividing.strata import read_stratum
from lumen_store.views.leaks import LinkedRows

_SHOWN_PAIRS = 12
_SHOWN_COLUMNS = 3


def examples(rows: LinkedRows, findings: Sequence[Finding], compared: Sequence[str]) -> dict[str, list[Html]]:
    """Return, by kind of finding, tables of copies side by side."""
    tables = {
        "near copies": [
            _side_by_side(rows, [one], [one.column]) for one in findings if one.kind == "near copies"
        ]
    }
    identical = [one for one in findings if one.kind == "identical rows"]
    return tables | {"identical rows": [_side_by_side(rows, identical, compared[:_SHOWN_COLUMNS])]}


def _side_by_side(rows: LinkedRows, findings: Sequence[Finding], names: Sequence[str]) -> Html:
    names = [name for name in names if is_small(rows.source(name), name, rows.source(name).columns[name])]
    columns = [ColumnArray(rows.source(name), name) for name in names]

    def half(mark: str, row: int) -> list[object]:
        sides = rows.sides(mark)
        return [
            row,
            f"{mark} {sides.labels[sides.codes[row]]}",
            *(cell_html(one[row], one.column) for one in columns),
        ]

    pairs = islice(((str(one.mark), pair) for one in findings for pair in one.pairs), _SHOWN_PAIRS)
    lines = [[*half(mark, one), *reversed(half(mark, other))] for mark, (one, other) in pairs]
    return markup.table(["row", "side", *names, *reversed(names), "side", "row"], lines)


def design(data: StoreNode, rows: LinkedRows, marks: Sequence[str]) -> Iterator[Html]:
    """Yield what the data is, and how each mark was made and came out."""
    links = rows.links
    facts = {
        "Rows": f"{len(data):,}",
        "Fingerprint": fingerprint(data),
        "Sources": listing(_sources(data.table.provenance)),
        "Groups": listing(links.groups),
        "Orders": listing(links.orders),
        "Searched for copies": listing(search.column for search in links.copies.values()),
    }
    yield element("h4", "The data")
    yield markup.bullets([f"{what}: {value}" for what, value in facts.items()])
    for name in marks:
        mark = rows.marks.get(name)
        yield element("h4", f"The mark {name}")
        yield markup.bullets(list(_calls(mark)))
        yield from _balance(data, rows, name, mark)


def _sources(provenance: object) -> Iterator[str]:
    if not isinstance(provenance, Mapping):
        return
    yield from _sources(provenance.get("from"))
    yield from (str(file.get("name")) for file in provenance.get("files", ()) if isinstance(file, Mapping))
    for appended in provenance.get("appended", ()):
        yield from _sources(appended)


def _calls(mark: Mark | None) -> Iterator[str]:
    if mark is None or mark.cut.method == "source":
        yield "It came with the data."
    if mark is None:
        return
    cover = (
        f" within {listing(mark.within)} of {mark.split!r}" if isinstance(mark, Folds) and mark.split else ""
    )
    yield f"{f'{mark.k} folds' if isinstance(mark, Folds) else 'A split'}{cover}: {_settings(mark.cut)}"
    for part, cuts in mark.divisions.items() if isinstance(mark, Split) else ():
        yield from (f"Within {part!r}: {_settings(cut)}" for cut in cuts)


def _settings(cut: Cut) -> str:
    entry = cut.to_json()
    keys = ("fractions", "method", "seed", "stratify", "group", "order_by", "gap")
    opted_out = [key for key in keys if entry.get(key) is False]
    text = ", ".join(f"{key}={entry[key]!r}" for key in keys if entry.get(key) is not None)
    return f"{text}. It opted out of the store's {' and '.join(opted_out)}." if opted_out else text


def _balance(data: StoreNode, rows: LinkedRows, name: str, mark: Mark | None) -> Iterator[Html]:
    sides = rows.sides(name)
    chosen: Array = np.asarray(sides.codes >= 0)
    names = [one for one in (mark.cut.design.stratify if mark else ()) if rows.has(one)]
    label = data.table.columns.get("label")
    if not names and label and label.facts.column.classes and not label.facts.column.shape:
        names = ["label"]
    binned = mark.cut.binned if mark else ()
    strata = {
        one: read_stratum(data, one, chosen, len(sides.labels), as_number=one in binned)[0] for one in names
    }
    yield from balance_report(name, rows, strata).__html_tables__()
