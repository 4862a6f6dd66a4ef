"""An HDF5 or Zarr file that has a group for each sample."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from lumen_store.converters.datasets.fetched import Fetched
from lumen_store.converters.options import CHOOSE_COLUMNS
from lumen_store.core.errors import ColumnNotFoundError, FormatError, InputError
from lumen_store.core.schema import (
    Batch,
    Column,
    Meaning,
    cell_bytes,
    is_string,
    listing,
    meaning_of,
    with_meaning,
)
from lumen_store.core.spans import Array, Index
from lumen_store.dataset.opening import open_volume
from lumen_store.engine.resolved import Names
from lumen_store.foreign.members import WholeArray, WholeArrays
from lumen_store.format.address import Address, natural
from lumen_store.format.snapshot import Snapshot
from lumen_store.format.split_names import JOIN_AS_ONE, Splits, split_column, splits_of
from lumen_store.plan.budget import Geometry

_PICK = f"Pick arrays with {CHOOSE_COLUMNS}."


class GroupRows(Fetched):
    """A row for each group. Its columns are its path, its arrays, and the attributes that all groups have."""

    def __init__(
        self,
        path: Address,
        names: Sequence[str] | None,
        storage_options: Mapping[str, object] | None,
        *,
        decode_cf: bool | None,
        splits: Splits,
    ) -> None:
        volume, format = open_volume(path, storage_options)
        self.address = address = volume.address
        if Snapshot.of(volume, format):
            raise InputError(f'{address} has rows already. rows="groups" is for the files of other tools.')
        self._file = WholeArrays(volume, format, decode_cf)
        members, attributes = self._file.arrays, self._file.attributes
        names = [names] if isinstance(names, str) else names
        samples, others = _by_group(members, names)
        if not samples:
            raise (FormatError if names is None else ColumnNotFoundError)(
                f"{address} has no group with {'arrays' if names is None else listing(names)} in it. "
                f"Its arrays are {listing(one.path for one in members)}."
            )
        groups = sorted(samples, key=natural)
        self._arrays = {
            name: _members_named(address, name, groups, samples)
            for name in names or dict.fromkeys(name for own in samples.values() for name in own)
        }
        self._row_bytes = 0
        columns = {name: self._column(name, own) for name, own in self._arrays.items()}

        shared, uneven = _shared_attributes([attributes.get(group, {}) for group in groups])
        self._values: dict[str, Array] = {}
        for name, values in (("group", np.array(groups, np.dtypes.StringDType())), *shared.items()):
            while name in columns or name in self._values:
                name += "_"
            self._values[name] = values
        listed = {name: Column(values.dtype, values.shape[1:]) for name, values in self._values.items()}
        self.columns, self.attrs, self._rows = columns | listed, attributes.get("", {}), len(groups)
        self._add_splits(splits_of([Path(group) for group in groups], splits))
        self.notes = [
            f"Left out, {why}: {listing(what)}."
            for why, what in (
                ("as they are in no sample's group", others),
                ("as not all groups have these attributes, with one type and shape", uneven),
            )
            if what
        ]

    def _add_splits(self, parts: Sequence[str | None]) -> None:
        if not any(parts):
            return
        if "split" in self.columns:
            raise InputError(
                f"{self.address}: the groups are named for splits, and have a 'split' of their own too. To keep "
                f"that, pass {JOIN_AS_ONE}."
            )
        column, values = split_column(filter(None, parts))
        self.columns = {**self.columns, "split": column}
        self._values["split"] = np.array([values[part] for part in parts if part], np.int8)

    def __len__(self) -> int:
        return self._rows

    def geometry(self, columns: Names) -> Geometry:
        return Geometry(self._row_bytes, 1, True, self._rows)

    def fetch(self, rows: Index, names: Sequence[str]) -> Batch:
        batch: Batch = {}
        for name in names:
            if name in self._values:
                batch[name] = self._values[name][rows]
                continue
            members, column = [self._arrays[name][row] for row in rows.tolist()], self.columns[name]
            batch[name] = [cell.item() if is_string(column) else cell for cell in self._file.read(members)]
        return batch

    def _column(self, name: str, members: Sequence[WholeArray]) -> Column:
        """Return the one column that holds an array of every group."""
        kinds: dict[Column, WholeArray] = {}
        paths: dict[str, str] = {}
        for member in members:
            own = self._own_column(member)
            kinds.setdefault(own, member)
            paths[meaning_of(own).units] = member.path
        first, *_ = kinds
        for column, member in kinds.items():
            if not _are_alike(first, column):
                raise FormatError(
                    f"{self.address}: {kinds[first].path!r} is {first} and {member.path!r} is {column}, so they "
                    f"can't be one column. {_PICK}"
                )
        self._row_bytes += max(map(cell_bytes, kinds))
        dtype = first.dtype if is_string(first) else np.result_type(*{column.dtype for column in kinds})
        sizes = zip(*(column.shape for column in kinds), strict=True)
        shape = [own[0] if len(set(own)) == 1 else None for own in sizes]
        return with_meaning(Column(dtype, shape, classes=first.classes), Meaning(units=self._units(paths)))

    def _units(self, paths: dict[str, str]) -> str:
        """Return the units that all arrays share, given an array of each."""
        paths.pop("", None)
        if len(paths) > 1:
            raise FormatError(
                f"{self.address}: {listing(paths.values())} are in {listing(paths)}, so they can't be one "
                f"column. {_PICK}"
            )
        return next(iter(paths), "")

    def _own_column(self, member: WholeArray) -> Column:
        column, label = member.column, f"{self.address}: {member.path!r}"
        if column is None:
            raise FormatError(f"{label} can't be a cell: {member.refusal.rstrip('.')}. {_PICK}")
        if is_string(column) and set(column.shape) - {1}:
            raise FormatError(f"{label} has several strings, and a cell holds one. {_PICK}")
        return Column(column.dtype) if is_string(column) else self._file.column(member)


def _by_group(
    members: Sequence[WholeArray], names: Sequence[str] | None
) -> tuple[dict[str, dict[str, WholeArray]], list[str]]:
    """Return each sample's arrays by name, and the paths of the arrays that belong to no sample.

    A sample is an outermost group that holds an array itself or, if arrays are named, a group that has one of those.
    """
    if names is None:
        holders = {one.path.rpartition("/")[0] for one in members}
    else:
        holders = {
            one.path[: -len(name) - 1] for one in members for name in names if one.path.endswith(f"/{name}")
        }
    samples: dict[str, dict[str, WholeArray]] = {}
    others = []
    for member in members:
        steps = member.path.split("/")
        above = ("/".join(steps[:depth]) for depth in range(1, len(steps)))
        if group := next((one for one in above if one in holders), None):
            samples.setdefault(group, {})[member.path[len(group) + 1 :]] = member
        else:
            others.append(member.path)
    return samples, others


def _members_named(
    address: str, name: str, groups: Sequence[str], samples: Mapping[str, Mapping[str, WholeArray]]
) -> list[WholeArray]:
    if lacking := [group for group in groups if name not in samples[group]]:
        raise FormatError(
            f"{address}: {len(lacking):,} of the {len(groups):,} groups have no array {name!r}: "
            f"{listing(lacking, most=3)}. Name those that every sample has with {CHOOSE_COLUMNS}."
        )
    return [samples[group][name] for group in groups]


def _are_alike(one: Column, other: Column) -> bool:
    """Say whether one column can hold the cells of two, with no value changed."""
    if len(one.shape) != len(other.shape) or one.classes != other.classes:
        return False
    if is_string(one) or is_string(other):
        return one.dtype is other.dtype
    kinds = {one.dtype.kind, other.dtype.kind}
    if len(kinds) == 1:
        return True
    has_long_integers = any(each.dtype.kind in "iu" and each.dtype.itemsize == 8 for each in (one, other))
    return kinds <= set("biufc") and (
        np.result_type(one.dtype, other.dtype).kind == "i" or not has_long_integers
    )


def _shared_attributes(groups: Sequence[Mapping[str, object]]) -> tuple[dict[str, Array], list[str]]:
    """Return the attributes that make columns, and the names of the others."""
    shared, uneven = {}, []
    for name in dict.fromkeys(name for own in groups for name in own):
        values = [own.get(name) for own in groups]
        if all(isinstance(value, str) for value in values):
            shared[name] = np.array(values, np.dtypes.StringDType())
            continue
        cells = np.array(values, object)
        if all(isinstance(value, int | float) for value in cells.flat) and np.array(values).dtype != object:
            shared[name] = np.array(values)
        else:
            uneven.append(name)
    return shared, uneven
