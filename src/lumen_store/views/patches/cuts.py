"""Which columns are cut into patches, and how large their cells are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.schema import Column, listing, meaning_of, require_columns, whole_number, with_meaning
from lumen_store.core.spans import Array, Index
from lumen_store.engine.conform import conform
from lumen_store.engine.node import Node
from lumen_store.views.column import columns_of
from lumen_store.views.lengths import cell_shapes

CORNER = "corner"


@dataclass(frozen=True)
class PatchSpec:
    """What a user asks to be cut. `None` in `shape` keeps a whole axis."""

    names: tuple[str, ...]
    shape: tuple[int | None, ...]
    pads: Mapping[str, object]

    @classmethod
    def of(cls, columns: str | Iterable[str], shape: int | Iterable[int | None], pad: object) -> PatchSpec:
        """Check what can be checked without a dataset."""
        names = (columns,) if isinstance(columns, str) else tuple(dict.fromkeys(columns))
        if not names:
            raise InputError("Patches need at least one column to cut.")
        given = tuple(shape) if isinstance(shape, Iterable) else (shape,)
        lengths = tuple(
            None if one is None else whole_number("Each length of shape", one, 1) for one in given
        )
        if not any(lengths):
            raise InputError(
                f"shape={shape!r} cuts no axis. Give a length for at least one, as in (128, 128)."
            )
        if not isinstance(pad, Mapping):
            return cls(names, lengths, dict.fromkeys(names, pad))
        if unknown := [name for name in pad if name not in names]:
            raise InputError(
                f"pad names {listing(unknown)}, but the columns that are cut are {listing(names)}."
            )
        return cls(names, lengths, {name: pad.get(name, 0) for name in names})

    @property
    def axes(self) -> list[int]:
        """The axes that are cut."""
        return [axis for axis, length in enumerate(self.shape) if length]

    @property
    def lengths(self) -> Index:
        """A patch's length along each of those."""
        return np.array([length for length in self.shape if length])

    def to_json(self) -> object:
        """Return what tells it from another."""
        return [self.names, self.shape, [repr(np.asarray(pad).tolist()) for pad in self.pads.values()]]


class Cuts:
    """A `PatchSpec` that was checked against a dataset.

    Attributes:
        cells: The dataset's columns.
        patches: The same, with the shapes of the patches.
        sizes: For each row, its cells' length along each axis that is cut.
        pads: For each column that is cut, a value of its type.
    """

    def __init__(self, parent: Node, spec: PatchSpec) -> None:
        self.parent, self.spec = parent, spec
        self.cells = columns_of(parent)
        require_columns(spec.names, self.cells)
        if CORNER in self.cells:
            raise InputError(
                f"Patches add the column {CORNER!r}, which the view has. Leave it out with select."
            )
        self.shapes = {name: self._shapes_of(name) for name in spec.names}
        self.sizes = self.shapes[spec.names[0]][:, spec.axes]
        for name in spec.names[1:]:
            self._require_agreement(name, self.shapes[name])
        self.patches = {**self.cells, **{name: self._patch_column(name) for name in spec.names}}
        self.pads = {name: self._pad_of(name) for name in spec.names}

    def require_mask(self, name: str) -> None:
        """Raise unless a column lines up with those that are cut."""
        require_columns(name, self.cells)
        self._require_agreement(name, self._shapes_of(name))

    def _shapes_of(self, name: str) -> Index:
        column, shape = self.cells[name], self.spec.shape
        if column.dtype is bytes:
            raise InputError(
                f"Column {name!r} holds encoded files, which can't be cut. Convert them to pixels or samples, "
                "or decode them in a map."
            )
        if column.dtype is str or column.sparse:
            raise InputError(f"Patches are cut from dense arrays, but column {name!r} is {column!r}.")
        shapes = cell_shapes(self.parent, name, column)
        if len(shape) > shapes.shape[1]:
            found = f"has the shape {tuple(shapes[0].tolist())} in row 0" if len(shapes) else f"is {column!r}"
            raise InputError(
                f"shape={shape} has {len(shape)} axes, but column {name!r} {found}. A patch's shape covers the "
                "first axes of a cell, so leave some out."
            )
        return shapes

    def _require_agreement(self, name: str, shapes: Index) -> None:
        differing = np.flatnonzero((shapes[:, self.spec.axes] != self.sizes).any(axis=1))
        if len(differing):
            row, first = differing[0], self.spec.names[0]
            raise InputError(
                f"In row {row:,}, column {name!r} has the shape {tuple(shapes[row].tolist())} and {first!r} has "
                f"{tuple(self.shapes[first][row].tolist())}. They get the same cut, so they must agree on the "
                f"axes {listing(self.spec.axes)}."
            )

    def _patch_column(self, name: str) -> Column:
        column, shapes = self.cells[name], self.shapes[name]
        patch = shapes.max(axis=0) if len(shapes) else np.array([length or 1 for length in column.shape])
        patch[self.spec.axes] = self.spec.lengths
        for axis in sorted(set(range(len(patch))) - set(self.spec.axes)):
            differing = np.flatnonzero(shapes[:, axis] != shapes[:1, axis])
            if len(differing):
                row = differing[0]
                raise InputError(
                    f"Axis {axis} of column {name!r} is kept whole, but is {shapes[0, axis]:,} long in row 0 and "
                    f"{shapes[row, axis]:,} in row {row:,}. Patches have one shape, so give that axis a length."
                )
        cut = Column(column.dtype, patch.tolist(), classes=column.classes, channel_axis=column.channel_axis)
        return with_meaning(cut, meaning_of(column))

    def _pad_of(self, name: str) -> Array:
        column = self.cells[name]
        element = Column(column.dtype, classes=column.classes)
        return np.asarray(conform(name, element, [self.spec.pads[name]], "pad=")).reshape(())
