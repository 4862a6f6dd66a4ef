"""A batcher that turns columns into model inputs."""

from __future__ import annotations

import copy
import functools
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, NoReturn

import numpy as np

from lumen_store.adapter.field import Field, options_of
from lumen_store.adapter.fitting import Measure, fit_parts, refuse_test_rows
from lumen_store.adapter.inverse import inverse
from lumen_store.adapter.new_data import as_batch, frame_columns, is_frame
from lumen_store.adapter.part import FieldPart
from lumen_store.adapter.ready import ColumnPlace, FieldBatcher, ReadyField
from lumen_store.adapter.times import TIME_PARTS
from lumen_store.core.errors import InputError
from lumen_store.core.joining import Schema, defining_attributes, join
from lumen_store.core.origins import Rows, coded_columns, with_origins
from lumen_store.core.schema import Batch, Bounds, Column, listing, meaning_of, require_columns, with_meaning
from lumen_store.core.spans import Array
from lumen_store.dataset.base import Dataset, View, node_of
from lumen_store.engine.batch import collate
from lumen_store.engine.node import Node
from lumen_store.engine.reading import take
from lumen_store.engine.transforms import Transform, Upstream
from lumen_store.storage.context import ONE_THREAD, ReadContext
from lumen_store.views.column import column_named
from lumen_store.views.schemas import refuse_nameless_classes, schema_of
from lumen_store.views.selection import select
from lumen_store.views.stats import Stats

_STATE_VERSION = 1


class _Overridden(Transform):
    """A user's subclass of `Adapter` that has a `__call__` of its own."""

    def __init__(self, adapter: Adapter, batcher: FieldBatcher) -> None:
        self.user_function = self._adapter = adapter
        self.inputs, self.outputs = batcher.inputs, batcher.outputs

    def apply(self, batch: object, context: ReadContext, draws: Array | None = None) -> Batch:
        return self._adapter(batch)


class Adapter:
    """A batcher that turns columns into model inputs: a dict with an entry for each `Field`.

    A loader with an adapter reads only the columns that the fields name.

    If a field needs statistics, as `standardize="global"` and `fill="mean"` do, call `adapter.fit(train)` and use
    the copy that it returns; a loader refuses the unfitted one. Other adapters can go straight to a loader.

    A class has one number in all that an adapter gives: its number in the dataset that the adapter was fitted to, or
    first used on. Other datasets' classes, and the members of their packs, are matched by name.

    An adapter is ready once it is fitted, or has loaded a state. Only a ready one can be called directly, and has
    `columns`, `column_map` and `state_dict`.

    Args:
        fields: A `Field` for each entry, by its name.

    Examples:
        >>> adapter = ls.Adapter(x=ls.Field("features"), y=ls.Field("label", one_hot=True))
        >>> batch = next(iter(ls.DataLoader(ls.open("iris.zarr"), 32, batcher=adapter)))
        >>> batch["x"].shape, batch["y"][0]
        ((32, 4), array([1., 0., 0.], dtype=float32))
    """

    def __init__(self, /, **fields: Field) -> None:
        for name, field in fields.items():
            if not isinstance(field, Field):
                raise InputError(
                    f"Adapter({name}=...) needs a Field, such as Field({field!r}), not {field!r}."
                )
        self._fields = fields
        self._batcher: FieldBatcher | None = None
        self._attrs: dict[str, object] = {}
        # What an adapter that is not fitted keeps of the first dataset that it is used on.
        self._first_columns: dict[str, Column] = {}
        self._first_bounds: dict[str, Bounds] = {}

    def fit(self, dataset: Dataset[Any], *, stats: Mapping[str, Stats] | None = None) -> Adapter:
        """Return a ready copy, with the statistics of `dataset`'s rows.

        Args:
            dataset: The training rows. Use the same copy for the validation rows. Statistics are never taken
                from a split's test part.
            stats: By column, what `Dataset.stats` returned for it, to use in place of a pass over the rows.

        Examples:
            >>> train = ls.Dataset.from_arrays({"age": [20.0, 40.0]})
            >>> fitted = ls.Adapter(x=ls.Field("age", standardize="global")).fit(train)
            >>> fitted({"age": np.array([30.0, 50.0])})
            {'x': array([0., 2.], dtype=float32)}
            >>> fitted.columns
            {'x': Column('float32')}
        """
        if not isinstance(dataset, Dataset):
            raise InputError(
                f"fit needs one dataset, such as a fold's training rows, not a {type(dataset).__name__}."
            )
        given = stats or {}
        if not isinstance(given, Mapping) or not all(isinstance(one, Stats) for one in given.values()):
            raise InputError(
                "stats= must be a dict from a column's name to what `Dataset.stats` returns for it."
            )
        require_columns(given, self._inputs(), "stats")
        node = node_of(dataset)
        scan = dataset.stats if callable(dataset.stats) else functools.partial(Dataset.stats, dataset)
        check_rows = functools.cache(lambda: refuse_test_rows(node))

        @functools.cache
        def measure(name: str, time_part: str | None, axes: tuple[int, ...]) -> Stats:
            if name in given:
                return given[name]
            check_rows()
            if time_part is None:
                return scan(name, axis=axes)
            times, part = View[Batch](select(node, None, [name])), TIME_PARTS[time_part]
            return times.map(lambda batch: {name: part.of(batch[name])}, batched=True).stats(name, axis=axes)

        return self._fitted(self._schema_in(node), measure, node.bounds)

    @property
    def columns(self) -> dict[str, Column]:
        """The type and shape of each output."""
        return dict(self._ready().outputs)

    def __call__(self, data: object, *, fields: Iterable[str] | None = None) -> Batch:
        """Convert a batch, a dataset, a data frame, a dict of lists, a list of rows or one row. It needs no store.

        Classes may come as their names, times as ISO text, and a pack as its members. Arrays that a dataset gave, and
        slices of them, are matched by their own class names. Other integers in a dict are the adapter's class numbers.

        Args:
            fields: The fields to make, so that new data needs no target. By default all.

        Examples:
            >>> iris = ls.open("iris.zarr")
            >>> fitted = ls.Adapter(x=ls.Field("features"), y=ls.Field("label", one_hot=True)).fit(iris)
            >>> fitted({"label": ["virginica"]}, fields=["y"])
            {'y': array([[0., 0., 1.]], dtype=float32)}
        """
        batcher = self._ready()
        if fields is not None:
            names = [fields] if isinstance(fields, str) else fields
            batcher = FieldBatcher({name: self._field(name) for name in names}, batcher.matching)
        if isinstance(data, Dataset):
            data = self._read(data, batcher.fitted)
        elif is_frame(data):
            data = frame_columns(data, batcher.fitted)
        elif isinstance(data, list) and data:
            data = with_origins(collate(data), data.columns if isinstance(data, Rows) else {})
        return batcher.apply(
            as_batch(data, batcher.fitted) if isinstance(data, Mapping) else data, ONE_THREAD
        )

    def inverse(self, field: str, output: object) -> Any:
        """Return a model's output for a field in the units of its column, undoing `scale`, `standardize` and `layout`.

        For classes it takes their numbers, or a score for each, and gives their names. A label of whole numbers gives
        those. Numbers from a tensor come as a tensor. A field of several columns with classes gives a dict by column.

        Examples:
            >>> iris = ls.open("iris.zarr")
            >>> fitted = ls.Adapter(y=ls.Field("label")).fit(iris)
            >>> fitted.inverse("y", [[0.1, 0.2, 0.7], [0.8, 0.1, 0.1]]).tolist()
            ['virginica', 'setosa']
        """
        return inverse(self._field(field), output)

    def column_map(self, field: str, batch: object) -> dict[str, ColumnPlace]:
        """Return where each column is in each row of a field, given the batch that goes into the adapter.

        The result is a dict with a `ColumnPlace` for each column.

        Examples:
            >>> iris = ls.open("iris.zarr")
            >>> fitted = ls.Adapter(x=ls.Field("features", "label", one_hot=["label"])).fit(iris)
            >>> place = fitted.column_map("x", iris[:2])["label"]
            >>> place.offset.tolist(), place.count.tolist()
            ([4, 4], [3, 3])
        """
        ready, columns = self._field(field), collate(batch)
        require_columns(ready.fitted, columns, "column_map needs the batch that goes into the adapter")
        return ready.places(columns)

    def state_dict(self) -> dict[str, Any]:
        """Return the fields and all that was fitted as JSON, to keep with a model.

        Examples:
            >>> import json
            >>> fitted = ls.Adapter(x=ls.Field("features", standardize="element")).fit(ls.open("iris.zarr"))
            >>> saved = json.dumps(fitted.state_dict())
            >>> json.loads(saved) == fitted.state_dict()
            True
        """
        fields = [
            {
                "name": name,
                "options": _saved_options(ready.field),
                "parts": [part.to_json() for part in ready.parts],
            }
            for name, ready in self._ready().fields.items()
        ]
        return {"version": _STATE_VERSION, "fields": fields, "attrs": dict(self._attrs)}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Become the ready adapter that `state` came from. This one must have the same fields, or none.

        Examples:
            >>> train = ls.Dataset.from_arrays({"age": [20.0, 40.0]})
            >>> state = ls.Adapter(x=ls.Field("age", standardize="global")).fit(train).state_dict()
            >>> restored = ls.Adapter()
            >>> restored.load_state_dict(state)
            >>> restored({"age": np.array([50.0])})
            {'x': array([2.], dtype=float32)}
        """
        ready = {}
        try:
            if state["version"] != _STATE_VERSION:
                raise InputError(f"The adapter's state has version {state['version']}: upgrade lumen-store.")
            for entry in state["fields"]:
                parts = [FieldPart.from_json(part) for part in entry["parts"]]
                options = dict(entry["options"])
                if isinstance(options["pad_value"], str):
                    options["pad_value"] = float(options["pad_value"])
                ready[entry["name"]] = ReadyField(
                    entry["name"], Field(*dict.fromkeys(part.name for part in parts), **options), parts
                )
        except (LookupError, TypeError) as error:
            raise InputError(f"This is not an adapter's state_dict ({error!r}).") from error
        fields = {name: one.field for name, one in ready.items()}
        if self._fields and self._fields != fields:
            raise InputError(
                f"The state is of Adapter({fields}), not of {self!r}. Load it into an empty Adapter()."
            )
        self._fields = fields
        self._become_ready(ready, state.get("attrs", {}))

    def __repr__(self) -> str:
        return f"Adapter({', '.join(f'{name}={field!r}' for name, field in self._fields.items())})"

    def _field(self, name: str) -> ReadyField:
        if name not in self._ready().fields:
            raise InputError(f"There is no field {name!r}. The fields are {listing(self._fields)}.")
        return self._ready().fields[name]

    def _read(self, dataset: Dataset[object], fitted: Mapping[str, Column]) -> object:
        """Return the rows of a dataset, with the columns that may be needed."""
        node = node_of(dataset)
        shown = {name: column for name, column in fitted.items() if name in node.columns}
        self._require_same_meaning(node, shown or fitted)
        members = [
            one for name, column in fitted.items() if name not in shown for one in meaning_of(column).members
        ]
        names = tuple(name for name in (*fitted, *members) if name in node.columns)
        is_complete = all(name in shown or meaning_of(column).members for name, column in fitted.items())
        batch = take(node, np.arange(len(node)), names if names and is_complete else None)
        return with_origins(collate(batch), coded_columns(schema_of(node, "this dataset").columns))

    def _require_same_meaning(self, node: Node, fitted: Mapping[str, Column]) -> None:
        refuse_nameless_classes(node, fitted)
        unnamed = {name: column for name, column in fitted.items() if column.classes is None}
        join(Schema("the adapter's training data", unnamed, self._attrs), [schema_of(node, "this dataset")])

    def _inputs(self) -> dict[str, None]:
        return dict.fromkeys(name for field in self._fields.values() for name in field.columns)

    def _schema_in(self, node: Node) -> Schema:
        """Return the inputs as a view has them. A model may well be used on another grid."""
        schema = schema_of(node, "this dataset")
        columns = {}
        for name in self._inputs():
            column = schema.columns.get(name) or column_named(node, name)
            columns[name] = with_meaning(column, replace(meaning_of(column), grid=""))
        return replace(schema, columns=columns)

    def _become_ready(self, ready: dict[str, ReadyField], attrs: Mapping[str, object]) -> None:
        self._batcher = FieldBatcher(ready, {name: field.matching(None) for name, field in ready.items()})
        self._attrs = dict(attrs)

    def _fitted(self, schema: Schema, measure: Measure, bounds: Callable[[str], Bounds]) -> Adapter:
        if not self._fields:
            raise InputError('The adapter has no fields. Give some, as in Adapter(x=Field("image")).')
        other = Adapter(**self._fields)
        ready = {
            name: ReadyField(name, field, fit_parts(field, schema.columns, measure, bounds))
            for name, field in self._fields.items()
        }
        other._become_ready(ready, {} if schema.is_mapped else defining_attributes(schema.attrs))
        if len(other.columns) < sum(len(field.columns) for field in ready.values()):
            raise InputError(
                "A padded field adds `<field>_shape`, and another field has that name. Rename one."
            )
        return other

    def _ready(self) -> FieldBatcher:
        if self._batcher is None:
            raise InputError("The adapter is not ready. Use the copy that `adapter.fit(dataset)` returns.")
        return self._batcher

    def __transform__(self, upstream: Upstream) -> Transform:
        """Ready the adapter for a loader or a map, which never fit statistics."""
        ready: Adapter = copy.copy(self) if self._batcher else self._readied_for(upstream.node)
        batcher = ready._match(upstream.node)
        return batcher if type(ready).__call__ is Adapter.__call__ else _Overridden(ready, batcher)

    def _match(self, node: Node) -> FieldBatcher:
        """Check a view against the training data, and take all batches to come from it."""
        fields, fitted = self._ready().fields, self._ready().fitted
        self._require_same_meaning(node, fitted)
        source = schema_of(node, "this dataset")
        self._batcher = FieldBatcher(
            fields, {name: field.matching(source.columns) for name, field in fields.items()}
        )
        return self._batcher

    def _readied_for(self, node: Node) -> Adapter:
        """Return a copy that is ready without statistics, and that gives each class the number that it first had."""

        def refuse(name: str, *_: object) -> NoReturn:
            raise InputError(
                f"The adapter needs statistics of column {name!r}. Fit it to the training rows with "
                "`fitted = adapter.fit(train)`, and use `fitted` for training and validation alike."
            )

        def bounds(name: str) -> Bounds:
            if not node.is_plain:  # Behind a map they are only those of this view, and differ by fold.
                refuse(name)
            return self._first_bounds.setdefault(name, node.bounds(name))

        schema = self._schema_in(node)
        columns = dict(schema.columns)
        for name, first in self._first_columns.items():
            if first.shape == columns[name].shape:
                columns[name] = first
        ready = self._fitted(replace(schema, columns=columns), refuse, bounds)
        self._first_columns = coded_columns(columns) | self._first_columns
        return ready


def _saved_options(field: Field) -> dict[str, object]:
    options = {
        key: list(value) if isinstance(value, tuple) else value for key, value in options_of(field).items()
    }
    if not math.isfinite(field.pad_value or 0):
        options["pad_value"] = str(field.pad_value)  # Strict JSON has no NaN.
    return options
