"""Iris, from whichever layout it was saved in."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from lumen_store.converters.files import unpacked
from lumen_store.converters.source import Output, Piece, Skipped, SourceInfo
from lumen_store.converters.tables.csv import CsvSource
from lumen_store.core.errors import FormatError, InputError
from lumen_store.core.ragged import Ragged, to_strings
from lumen_store.core.schema import Batch, Column, listing

_SPECIES = ("setosa", "versicolor", "virginica")
_MEASURES = ("sepal.*len", "sepal.*wid", "petal.*len", "petal.*wid")
_COLUMNS = {"features": Column(np.float32, (4,)), "label": Column(np.int64, classes=_SPECIES)}
_MAX_BYTES = 1 << 20


class IrisSource:
    """Iris as `features` (sepal length and width, petal length and width) and `label`."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._paths = paths

    def describe(self) -> SourceInfo:
        """Read the files, and return the standard columns."""
        self._outputs: list[Output] = []
        inputs = missing = 0
        for path in self._paths:
            source = _source(path)
            info = source.describe()
            inputs += info.inputs or 0
            for output in source.batches():
                if isinstance(output, dict):
                    self._outputs.append(batch := _standard(path, output))
                    missing += int(np.isnan(batch["features"]).sum())
                elif isinstance(output, Skipped):
                    self._outputs.append(output)
        return SourceInfo(_COLUMNS, inputs, missing={"features": missing} if missing else {})

    def batches(self) -> Iterator[Output | Piece]:
        """Yield the rows."""
        yield from self._outputs


def _source(path: Path) -> CsvSource:
    with unpacked(path) as file:
        text = file.read(_MAX_BYTES + 1)
    if len(text) > _MAX_BYTES:
        raise FormatError(f"{path} is over {_MAX_BYTES:,} bytes, so it is not Iris. Convert it as CSV.")
    # In place of a header, scikit-learn's file has the counts of rows and features, and the species.
    if re.match(r"\W*\d+\W+4\W+" + r"\W+".join(_SPECIES), text.decode(errors="replace")):
        return CsvSource([path], skip_rows=1, header=False)
    return CsvSource([path])


def _standard(path: Path, columns: Batch) -> Batch:
    numbers = [name for name, cells in columns.items() if not isinstance(cells, Ragged)]
    named = [[name for name in numbers if re.search(pattern, name, re.IGNORECASE)] for pattern in _MEASURES]
    measures = [name for names in named for name in names]
    if len(measures) != 4:
        measures = [name for name in numbers if columns[name].dtype.kind == "f"]
    others = [name for name in columns if name not in measures]
    by_name = [
        name for name in others if re.search("species|class|variety|target|label", name, re.IGNORECASE)
    ]
    if len(measures) != 4 or not others:
        raise InputError(
            f"{path} is not Iris, which has four measurements and a species. "
            f"Its columns are {listing(columns)}."
        )
    name = (by_name or [name for name in others if name not in numbers] or others)[-1]
    cells = to_strings(columns[name], text=True) if name not in numbers else columns[name]
    codes = {key: code for code, species in enumerate(_SPECIES) for key in (species, code)}
    labels = []
    for index, cell in enumerate(cells.tolist()):
        key = re.sub(r"^i(ris)?[-_. ]+", "", cell.lower()) if isinstance(cell, str) else cell
        if key not in codes:
            raise InputError(
                f"{path}: column {name!r}, flower {index + 1}: {cell!r} is not one of {listing(_SPECIES)}, "
                "or their numbers 0, 1 and 2. Correct it, or convert the file as CSV."
            )
        labels.append(codes[key])
    features = np.stack([columns[name] for name in measures], axis=1).astype(np.float32)
    return {"features": features, "label": np.array(labels, np.int64)}
