import shutil
from dataclasses import dataclass

import numpy as np
import pytest

import lumen_store as ls


@dataclass
class Table:
    """What a conversion stored, as Python values with `None` for NaN and names for classes."""

    info: object
    values: dict
    skipped: int

    @property
    def types(self):
        return {
            name: getattr(column.dtype, "__name__", str(column.dtype))
            for name, column in self.info.columns.items()
        }

    @property
    def notes(self):
        return " ".join(self.info.notes)


def plain(value):
    if isinstance(value, list):
        return [plain(item) for item in value]
    return value if value == value else None


def values_of(cells, column):
    if isinstance(cells, ls.Ragged):
        return [plain(cell.tolist()) for cell in cells]
    if column.classes is not None:
        return [[*column.classes, None][code] for code in cells]
    if cells.dtype.kind in "Mm":
        return [None if np.isnat(cell) else str(cell) for cell in cells]
    return plain(cells.tolist())


@pytest.fixture
def drain(tmp_path_factory):
    """Convert a source, and read the store."""
    path = tmp_path_factory.mktemp("drained") / "t.zarr"

    def drain(source, **options):
        shutil.rmtree(path, ignore_errors=True)
        report = ls.convert(source, path, **options)
        with ls.open(path) as store:
            values = {name: values_of(cells, store.columns[name]) for name, cells in store[:].items()}
        return Table(report, values, sum(one.count for one in report.skipped))

    return drain


@pytest.fixture
def read(tmp_path, drain):
    """Convert text as the file `t.csv`."""

    def read(text, kind="csv", **options):
        path = tmp_path / "t.csv"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return drain(path, kind=kind, **options)

    return read


@pytest.fixture(params=["one block", "many blocks"])
def block_sizes(request, sizes):
    if request.param == "many blocks":
        sizes.text_block_bytes = 4
