"""The series in a view's tables: which row follows which, and where windows may start."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal, Protocol

import numpy as np

from lumen_store.core.errors import InputError
from lumen_store.core.marks import LinkChoice
from lumen_store.core.schema import Bounds, listing
from lumen_store.core.sizes import SIZES
from lumen_store.core.spans import Array, Index, group_edges
from lumen_store.engine.copies import row_numbers_in_store
from lumen_store.engine.node import Derived, Identity, Node
from lumen_store.engine.resolved import Names, Resolved
from lumen_store.engine.rowsets import RowMask, RowRange, RowSet
from lumen_store.plan.budget import Geometry
from lumen_store.views.keys import Keys, keys_of
from lumen_store.views.selection import scalars
from lumen_store.views.times import Gap, Ticks, Times, checked_gap, time_columns

_MOSTLY = 0.45
# Wide enough for calendar months, for the rounding of floats and for the jitter of a logger.
_STEP_TOLERANCE = 0.1


@dataclass(frozen=True)
class Series:
    """How rows form series: the arguments of `Dataset.windows`, with the store's defaults."""

    by: str | None
    order_by: str | None
    every: float | str | Literal[False] | None

    @classmethod
    def of(
        cls, node: Node, by: LinkChoice, order_by: LinkChoice, every: Gap | Literal[False] | None
    ) -> Series:
        """Check a user's arguments."""
        node.require_separate_rows()
        if by is None:
            by = _only("by", list(filter(node.reaches, node.links.groups)))
        if order_by is None:
            order_by = _only("order_by", list(filter(node.reaches, node.links.orders)) or time_columns(node))
        if every is None or every is False:
            return cls(by or None, order_by or None, every)
        if not order_by:
            raise InputError("every= is a distance in the column order_by=. Name that column.")
        return cls(by or None, order_by, checked_gap(every, "every"))


def _only(argument: str, names: list[str]) -> str | None:
    if len(names) > 1:
        raise InputError(
            f"The windows could follow any of {listing(names)}. Say which with {argument}=, or pass {argument}=False."
        )
    return names[0] if names else None


class _Steps:
    """Says where a series goes on after one step of time. Without a given step, it refuses any other."""

    def __init__(self, ticks: Ticks, every: float | str | None, view: Resolved) -> None:
        self._ticks, self._view, self._is_given = ticks, view, every is not None
        self._step = None if every is None else float(ticks.times.length_of(every, "every"))

    def are_even(self, rows: Index, goes_on: Array) -> Array:
        """Flag the rows that the next follows after one step. Only those for which `goes_on` is set matter."""
        steps = np.diff(self._ticks.values[rows])
        if not goes_on.any():
            return goes_on
        if self._step is None:
            self._step = float(np.quantile(steps[goes_on], 0.5, method="lower"))
        is_even: Array = np.abs(steps - self._step) <= _STEP_TOLERANCE * self._step
        odd = np.flatnonzero(goes_on & ~is_even)
        if len(odd) and not self._is_given:
            self._refuse(rows[odd[0] + 1], steps[odd[0]], self._step)
        return is_even

    def _refuse(self, row: int, step: float, usual_step: float) -> None:
        times, number = self._ticks.times, row_numbers_in_store(self._view.segments, np.array([row]))[0]
        usual = times.shown_distance(usual_step)
        raise InputError(
            f"{times.name!r} mostly goes in steps of {usual}, but by {times.shown_distance(step)} at row {number:,}. "
            f"Pass every={usual}, so that a window ends at a hole; or every=False, if the rows count as consecutive "
            "all the same, as trading days do."
        )


class SeriesListing(Protocol):
    """All rows of some tables, listed series by series. `stride` is about how far apart a series' rows lie."""

    @property
    def stride(self) -> int: ...

    def __len__(self) -> int: ...

    def rows_at(self, places: Index) -> Index: ...

    def places_of(self, rows: Index) -> Index: ...


@dataclass(frozen=True)
class _InTurn:
    """`stride` series take turns; with one, they lie end to end. The list may name rows past the last."""

    rows: int
    stride: int

    @property
    def _each(self) -> int:
        return -(-self.rows // self.stride)

    def __len__(self) -> int:
        return self._each * self.stride

    def rows_at(self, places: Index) -> Index:
        return places if self.stride == 1 else places % self._each * self.stride + places // self._each

    def places_of(self, rows: Index) -> Index:
        return rows if self.stride == 1 else rows % self.stride * self._each + rows // self.stride


class _Listed:
    """Any order, kept in full."""

    def __init__(self, rows: Index) -> None:
        self._rows = rows.astype(np.min_scalar_type(len(rows)))
        self._places = np.empty_like(self._rows)
        self._places[rows] = np.arange(len(rows))
        self.stride = max(1, int(np.median(np.abs(np.diff(rows[: SIZES.series_block_rows], append=0)))))

    def __len__(self) -> int:
        return len(self._rows)

    def rows_at(self, places: Index) -> Index:
        return self._rows[places].astype(np.int64)

    def places_of(self, rows: Index) -> Index:
        return self._places[rows].astype(np.int64)


class WholeTables(Derived):
    """Every row of the tables under a view, selected or not, with the view's columns."""

    def __init__(self, parent: Node) -> None:
        super().__init__(parent)
        self.columns, self.is_plain = parent.columns, parent.is_plain
        self._rows = int(parent.resolve(None).segments.edges[-1])

    def __len__(self) -> int:
        return self._rows

    def resolve(self, columns: Names) -> Resolved:
        return replace(self.parent.resolve(columns), rows=RowRange(range(self._rows)))

    def geometry(self, columns: Names) -> Geometry:
        return replace(self.parent.geometry(columns), gap_factor=1)

    def identity(self, columns: Names) -> Identity:
        return self.parent.identity(columns)

    def bounds(self, column: str) -> Bounds:
        return self.parent.bounds(column)


@dataclass(frozen=True)
class Starts:
    """The first rows of all windows, in rising order, and how many rows those windows hold between them."""

    rows: RowSet
    listing: SeriesListing
    covered_rows: int


def window_starts(node: Node, span: int, step: int, how: Series) -> Starts:
    """Find every `step`-th run of `span` rows that follow each other in a series, and are all in the view."""
    view, total = node.resolve(None), len(WholeTables(node))
    by, order_by = how.by, how.order_by
    series = keys_of(_whole_column(node, by), by) if by else None
    if order_by:
        _check_order(Times.of(node.holding(order_by), order_by), view, series, by)
    selected, order = _selected(view, total), _listing(node, view, total, series, order_by)
    passed = (
        _passed_in_time(node, order_by, selected, series) if order_by and len(view.rows) < total else None
    )
    steps = None
    if order_by and how.every is not False:
        steps = _Steps(Times.of(_whole_column(node, order_by), order_by).read(), how.every, view)
    stretches = [one for one in _stretches(view, selected, order, series, passed, steps) if one[1] >= span]
    counts = [(length - span) // step + 1 for _, length in stretches]
    covered = sum((count - 1) * min(step, span) + span for count in counts)
    if len(stretches) == 1 and order.stride == 1 and isinstance(order, _InTurn):
        return Starts(
            RowRange(range(stretches[0][0], stretches[0][0] + counts[0] * step, step)), order, covered
        )
    is_start = np.zeros(total, bool)
    for (first, _), count in zip(stretches, counts, strict=True):
        for done in range(0, count, SIZES.series_block_rows):
            is_start[
                order.rows_at(first + np.arange(done, min(done + SIZES.series_block_rows, count)) * step)
            ] = True
    return Starts(RowMask([is_start]), order, covered)


def _blocks(count: int) -> Iterator[Index]:
    return (
        np.arange(start, min(start + SIZES.series_block_rows, count))
        for start in range(0, count, SIZES.series_block_rows)
    )


def _whole_column(node: Node, name: str) -> Node:
    """Return a column for all rows. One that a map passes through is read as stored, so it meets no left-out row."""
    own = node.holding(name)
    if not own.is_plain and node.reaches(name) and (stored := node.with_column(name)).is_plain:
        made, kept = (np.concatenate([*scalars(one, name)] or [np.empty(0)]) for one in (own, stored))
        own = stored if np.array_equal(made, kept) else own
    return WholeTables(own)


def _passed_in_time(node: Node, order_by: str, selected: Array, series: Keys | None) -> Array | None:
    """Count the left-out rows before each row in time, unless the store's own order is that of time."""
    times = Times.of(_whole_column(node, order_by), order_by)
    if next(_out_of_order(times, RowRange(range(len(selected) - 1)), series, Counter()), None) is None:
        return None
    ticks = times.read().values
    codes = np.zeros(len(ticks), np.int8) if series is None else series.codes
    order = np.lexsort((ticks, codes))
    moments = np.cumsum(np.append(0, (ticks[order][1:] != ticks[order][:-1]) | (np.diff(codes[order]) != 0)))
    passed = np.empty(len(order), np.int64)
    passed[order] = np.cumsum(np.bincount(moments, selected[order]) == 0)[moments]
    return passed


def _selected(view: Resolved, total: int) -> Array:
    """Flag the view's rows. One more flag, which is off, stands for any row past the last."""
    flags = np.zeros(total + 1, bool)
    for positions in _blocks(len(view.rows)):
        flags[view.rows.lookup(positions)] = True
    if np.count_nonzero(flags) < len(view.rows):
        raise InputError(
            "This view has some rows twice, so it is unclear which row follows which. Select each once."
        )
    return flags


def _listing(
    node: Node, view: Resolved, total: int, series: Keys | None, order_by: str | None
) -> SeriesListing:
    codes = None if series is None else series.codes
    if not view.rows.rising:
        if order_by:
            order = np.argsort(Times.of(_whole_column(node, order_by), order_by).read().values, kind="stable")
        elif len(view.rows) == total:
            order = view.rows.lookup(np.arange(total))
        else:
            raise InputError(
                "This view has its rows in another order than the store, and leaves some out, so it is unclear "
                "where those belong. Pass order_by= with the column of times."
            )
        return _Listed(order if codes is None else order[np.argsort(codes[order], kind="stable")])
    if series is None or codes is None or not total:
        return _InTurn(total, 1)
    count = int(np.count_nonzero(series.counts())) + bool(codes.min() < 0)
    if np.count_nonzero(codes[1:] != codes[:-1]) < count:
        return _InTurn(total, 1)
    if np.array_equal(codes[count:], codes[:-count]):
        return _InTurn(total, count)
    return _Listed(np.argsort(codes, kind="stable"))


def _stretches(
    view: Resolved,
    selected: Array,
    listing: SeriesListing,
    series: Keys | None,
    passed: Array | None,
    steps: _Steps | None,
) -> Iterator[tuple[int, int]]:
    """Yield the first place and the length of each longest stretch of the list that a window may lie in."""
    origins, total = [segment.table.origin for segment in view.segments], len(selected) - 1
    # The same store a second time does not go on from the table before it.
    rounds = np.cumsum([origin in origins[:number] for number, origin in enumerate(origins)])
    excerpts, first = np.array([segment.table.is_excerpt for segment in view.segments]), 0
    for places in _blocks(len(listing)):
        rows = np.minimum(listing.rows_at(np.append(places, min(places[-1] + 1, len(listing) - 1))), total)
        usable, rows = selected[rows], np.minimum(rows, total - 1)
        owners = view.segments.owners(rows)
        goes_on = (
            usable[:-1]
            & usable[1:]
            & (rounds[owners[:-1]] == rounds[owners[1:]])
            & (places + 1 < len(listing))
        )
        if series is not None:
            usable &= series.codes[rows] >= 0
            goes_on &= usable[:-1] & (series.codes[rows[:-1]] == series.codes[rows[1:]])
        if passed is not None:
            goes_on &= passed[rows[:-1]] == passed[rows[1:]]
        if excerpts.any():  # A view that was loaded no longer has the rows that it left out.
            unbroken = np.diff(row_numbers_in_store(view.segments, rows) - rows) == 0
            goes_on &= unbroken | ~(excerpts[owners[:-1]] | excerpts[owners[1:]])
        if steps is not None:
            goes_on &= steps.are_even(rows, goes_on)
        ends = np.flatnonzero(~goes_on)
        firsts = np.append(first, places[ends] + 1)
        yield from zip(
            firsts[:-1][usable[ends]].tolist(), np.diff(firsts)[usable[ends]].tolist(), strict=True
        )
        first = int(firsts[-1])


def _out_of_order(times: Times, rows: RowSet, series: Keys | None, seen: Counter[str]) -> Iterator[int]:
    """Yield rows whose time is missing, or before the last of their series. `seen` counts the "ties"."""
    latest: dict[int, Array] = {}
    start = 0
    for ticks, known in times.blocks():
        block, start = rows.lookup(np.arange(start, start + len(ticks))), start + len(ticks)
        codes = np.zeros(len(block), np.int8) if series is None else series.codes[block]
        order = np.argsort(codes, kind="stable")
        edges = group_edges(np.diff(codes[order]) != 0).tolist()
        for mine in (order[a:b] for a, b in pairwise(edges) if codes[order[a]] >= 0):
            code = int(codes[mine[0]])
            own = np.concatenate((latest.get(code, ticks[:0]), ticks[mine]))
            wrong = ~known[mine]
            wrong[len(mine) + 1 - len(own) :] |= own[1:] < own[:-1]
            yield from block[mine[wrong]][:1].tolist()
            latest[code] = own[-1:].copy()
            seen["ties"] += int(np.count_nonzero(own[1:] == own[:-1]))


def _check_order(times: Times, view: Resolved, series: Keys | None, by: str | None) -> None:
    """Refuse a series whose times go back, or stand still so often that it must be several."""
    seen = Counter[str]()
    for row in _out_of_order(times, view.rows, series, seen):
        which = "" if series is None else f" within {by} {series.labels[series.codes[row]]!r}"
        number = row_numbers_in_store(view.segments, np.array([row]))[0]
        raise InputError(
            f"{times.name!r} must ascend{which}, but is missing or goes back at row {number:,}. {_advice(by)}"
        )
    if (ties := seen["ties"]) > _MOSTLY * len(view.rows):
        raise InputError(
            f"{times.name!r} must ascend, but {ties:,} of {len(view.rows):,} rows repeat the value before. "
            f"{_advice(by)}"
        )


def _advice(by: str | None) -> str:
    sort = "sort the rows with select(np.argsort(...))"
    return (
        f"Correct it, or {sort}."
        if by
        else f"If there are several series, name their column with by=; or {sort}. If that column does not order the "
        "rows, pass order_by=False."
    )
