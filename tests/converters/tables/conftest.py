import pickle
from dataclasses import dataclass

import numpy as np
import pytest

from lumen_store.converters.source import Skipped, SourceInfo
from lumen_store.converters.tables import CsvSource, blocks
from lumen_store.core.ragged import Ragged, to_strings
from lumen_store.core.schema import dtype_name, is_string


@dataclass
class Table:
    """What a driver gave, as Python values with `None` for NaN and names for classes."""

    info: SourceInfo
    values: dict
    skipped: int

    @property
    def types(self):
        return {name: dtype_name(column) for name, column in self.info.columns.items()}

    @property
    def notes(self):
        return " ".join(self.info.notes)


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value if value == value else None


def values_of(cells, column):
    if is_string(column):
        return to_strings(cells, text=column.dtype is str).tolist()
    assert cells.dtype == column.dtype
    if isinstance(cells, Ragged):
        return [plain(cell.tolist()) for cell in cells]
    assert cells.shape[1:] == column.shape
    if column.classes is not None:
        return [[*column.classes, None][code] for code in cells]
    if cells.dtype.kind in "Mm":
        return [None if np.isnat(cell) else str(cell) for cell in cells]
    return plain(cells.tolist())


@pytest.fixture(scope="session")
def drain():
    def drain(source):
        info = source.describe()
        table = Table(info, {name: [] for name in info.columns}, 0)
        for item in source.batches():
            for output in pickle.loads(pickle.dumps(item))() if callable(item) else [item]:
                if isinstance(output, Skipped):
                    table.skipped += output.count
                    continue
                assert list(output) == list(info.columns)
                for name, cells in output.items():
                    table.values[name] += values_of(cells, info.columns[name])
        assert {len(cells) + table.skipped for cells in table.values.values()} == {info.inputs}
        return table

    return drain


@pytest.fixture
def read(tmp_path, drain):
    """Read text as the file `t.csv`."""

    def read(text, source=CsvSource, **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return drain(source([path], **options))

    return read


@pytest.fixture(params=["one block", "many blocks"])
def block_sizes(request, monkeypatch):
    if request.param == "many blocks":
        monkeypatch.setattr(blocks, "BLOCK_BYTES", 4)
