"""An xarray Dataset as a source. Its variables are read a block at a time, so they may be larger than memory."""

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lumen_store.converters.datasets.dataset import DatasetSource
from lumen_store.converters.datasets.fetched import Fetched
from lumen_store.converters.options import ColumnsOption, DecodeCfOption, Options
from lumen_store.core.errors import InputError
from lumen_store.core.schema import Batch, Column, cell_bytes, listing, require_columns
from lumen_store.core.spans import Index
from lumen_store.dataset.base import View
from lumen_store.engine.conform import infer_column
from lumen_store.engine.resolved import Names
from lumen_store.foreign import cf
from lumen_store.plan.budget import Geometry


def is_cube(source: object) -> bool:
    """Say whether something is an xarray Dataset or DataArray, without importing xarray."""
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(source, xarray.Dataset | xarray.DataArray)


class CubeRows(Fetched):
    """The variables and coordinates along one axis: the first of the variable that has the most axes."""

    address = "The xarray Dataset"

    def __init__(
        self, cube: Any, names: Sequence[str] | None = None, *, decode_cf: bool | None = None
    ) -> None:
        import xarray

        if isinstance(cube, xarray.DataArray):
            cube = cube.to_dataset(name="data" if cube.name in (None, *cube.coords) else cube.name)
        cube = cf.decoded_cube(cube, decode_cf)
        variables = {str(name): cube.variables[name] for name in (*cube.data_vars, *cube.coords)}
        if names is not None:
            variables = {name: variables[name] for name in require_columns(names, variables, self.address)}
        data = {name: one for name, one in variables.items() if name not in cube.coords} or variables
        widest = max(data.values(), key=lambda one: (one.ndim, one.size), default=None)
        if widest is None or not widest.ndim:
            raise InputError(f"{self.address} has no variable with an axis to make rows of.")
        axis, self._rows = widest.dims[0], widest.shape[0]
        # Variables of one length are a table even if their axes are named apart.
        is_table = all(one.shape[:1] == (self._rows,) for one in data.values())
        self._variables: dict[str, tuple[Any, Any]] = {}
        self._as_text: set[str] = set()
        self.notes: list[str] = []
        columns = {}
        for name, variable in variables.items():
            if axis not in variable.dims and not (is_table and name in data):
                self.notes.append(
                    f"Left out: {name}: it doesn't have the axis {axis!r}, along which the rows lie"
                )
                continue
            self._variables[name] = variable, axis if axis in variable.dims else variable.dims[0]
            try:
                columns[name] = cf.with_units(self._column(name), variable.attrs)
            except InputError as error:
                if name in data:
                    raise
                self.notes.append(f"Left out: {name}: {error}")
        self.columns = columns
        if self._as_text:
            self.notes.append(
                f"Stored as text, as NumPy lacks their calendar: {listing(sorted(self._as_text))}."
            )
        chunks = (
            widest.chunks[0] if widest.chunks else widest.encoding.get("preferred_chunks", {}).get(axis, 1)
        )
        self._chunk_rows = max(int(np.max(chunks)), 1)

    def __len__(self) -> int:
        return int(self._rows)

    def geometry(self, columns: Names) -> Geometry:
        row_bytes = sum(cell_bytes(self.columns[name]) for name in self.named(columns))
        return Geometry(row_bytes, self._chunk_rows, True, self._rows)

    def fetch(self, rows: Index, names: Sequence[str]) -> Batch:
        is_run = len(rows) and (np.diff(rows) == 1).all()
        return {name: self._cells(name, slice(rows[0], rows[-1] + 1) if is_run else rows) for name in names}

    def _cells(self, name: str, rows: slice | Index) -> Any:
        variable, axis = self._variables[name]
        cells = np.moveaxis(variable.isel({axis: rows}).values, variable.dims.index(axis), 0)
        return [time.isoformat() for time in cells] if name in self._as_text else cells

    def _column(self, name: str) -> Column:
        variable, axis = self._variables[name]
        if isinstance(variable.dtype, np.dtype) and variable.dtype != object:
            return Column(variable.dtype, [size for dim, size in variable.sizes.items() if dim != axis])
        first = self._cells(name, slice(1))
        if first.size and hasattr(first.flat[0], "calendar"):
            if first.ndim > 1:
                raise InputError(f"{name!r} has several dates in a row, of a calendar that NumPy lacks")
            self._as_text.add(name)
        if name in self._as_text or (first.ndim == 1 and all(isinstance(cell, str) for cell in first)):
            return Column(str)
        return infer_column(name, self._cells(name, slice(None)))


@dataclass(frozen=True, kw_only=True)
class CubeOptions(Options):
    columns: ColumnsOption = None
    decode_cf: DecodeCfOption = None


class CubeSource(DatasetSource):
    """An xarray Dataset with the option `decode_cf`."""

    def __init__(self, cube: object, options: CubeOptions) -> None:
        super().__init__(View(CubeRows(cube, options.columns, decode_cf=options.decode_cf)))
