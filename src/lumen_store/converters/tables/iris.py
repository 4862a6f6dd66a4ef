"""Iris, from whichever layout it was saved in."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lumen_store.converters.options import Options
from lumen_store.converters.source import Output, Piece, SourceInfo
from lumen_store.converters.tables.blocks import TextFile
from lumen_store.converters.tables.choice import Wishes
from lumen_store.converters.tables.csv import CsvSource
from lumen_store.converters.tables.layout import CsvLayout, find_layout
from lumen_store.converters.tables.options import CsvOptions
from lumen_store.converters.tables.table import TablePart
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, listing

_SPECIES = ("setosa", "versicolor", "virginica")
_PATTERNS = {
    "sepal length": "sepal.*len",
    "sepal width": "sepal.*wid",
    "petal length": "petal.*len",
    "petal width": "petal.*wid",
    "species": "species|class|variety|target|label",
}
_COLUMNS = {"features": Column(np.float32, (4,)), "label": Column(np.int64, classes=_SPECIES)}
_NUMBERS = {key: number for number, name in enumerate(_SPECIES) for key in (name, str(number), f"{number}.0")}
# In place of a header, scikit-learn's file has the counts of rows and features, and the species.
_COUNTS = re.compile(rb"\W*\d+\W+4\W+setosa\W+versicolor")


class IrisSource(CsvSource):
    """A CSV file, with the options that give `features` (sepal length and width, then the petal's) and `label`."""

    def __init__(self, paths: Sequence[Path], options: Options) -> None:
        super().__init__(paths, CsvOptions(splits=False))

    def open(self) -> list[TablePart]:
        pack = {"features": list(_PATTERNS)[:4]}
        dtypes = {"features": "float32", "label": "str"}
        self.wishes = Wishes(CsvOptions(label="species", pack=pack, columns=["features"], dtypes=dtypes))
        return self.parts_of([self._layout(TextFile(path, str(path))) for path in self.paths])

    def _layout(self, file: TextFile) -> CsvLayout:
        """Return a file's layout, with standard names for its measurements and its species."""
        with file.open() as stream:
            has_counts = _COUNTS.match(stream.read(100))
        layout = find_layout(
            file, CsvOptions(skip_rows=1, header=False) if has_counts else CsvOptions(), self.remarks
        )
        names = layout.names
        found = [_last_fitting(pattern, names) for pattern in _PATTERNS.values()]
        # Columns whose names say nothing are in the usual order, after any that number the rows.
        columns = [name or usual for name, usual in zip(found, names[-5:], strict=False)]
        if len(set(columns)) != 5:
            raise InputError(
                f"{file.name} is not Iris, which has four measurements and a species. Its columns are {listing(names)}."
            )
        standard = dict(zip(columns, _PATTERNS, strict=True))
        return layout._replace(names=[standard.get(name, f"({name})") for name in names], unnamed=[])

    def describe(self) -> SourceInfo:
        info = super().describe()
        given = info.columns["label"].classes or ()
        keys = [re.sub(r"^i(ris)?[-_. ]+", "", name.lower()) for name in given]
        odd = [name for name, key in zip(given, keys, strict=True) if key not in _NUMBERS]
        if odd or "label" in info.missing:
            raise InputError(
                f"{self.where}: the species {listing(odd or [''])} is not one of {listing(_SPECIES)}, "
                "or their numbers 0, 1 and 2. Correct it, or convert the file as CSV."
            )
        self._numbers = np.array([_NUMBERS[key] for key in keys])
        return replace(info, columns=_COLUMNS, notes=())

    def batches(self) -> Iterator[Output | Piece]:
        for item in super().batches():
            if isinstance(item, dict):
                item = {"features": item["features"], "label": self._numbers[item["label"]]}
            yield item


def _last_fitting(pattern: str, names: list[str]) -> str | None:
    return next((name for name in reversed(names) if re.search(pattern, name, re.IGNORECASE)), None)
