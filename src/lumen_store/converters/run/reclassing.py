"""The option `classes`: the user's own classes, in the user's order, for the columns of any source."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lumen_store.converters.source import Rows, SourceInfo
from lumen_store.core.errors import InputError
from lumen_store.core.joining import recoded
from lumen_store.core.schema import Column, dtype_name, element_dtype, require_columns
from lumen_store.write.matching import named

Classes = Mapping[str, Sequence[object]]


def checked(classes: Classes | None, label: object) -> Classes:
    """Return the user's argument by the store's columns, in which the one that `label=` names is `label`."""
    if not isinstance(classes, Mapping | None):
        raise InputError(
            f"classes={classes!r:.80} must be a dict by column, such as {{'grade': ['low', 'high']}}."
        )
    return {"label" if name == label else name: own for name, own in (classes or {}).items()}


def with_classes(info: SourceInfo, classes: Classes) -> SourceInfo:
    """Return what a source holds once it has the given classes."""
    columns = dict(info.columns)
    for name in require_columns(list(classes), columns, "classes="):
        old = columns[name]
        if old.dtype is bytes or element_dtype(old).kind not in "biuf":
            raise InputError(
                f"classes=: column {name!r} is {dtype_name(old)}, and not text or whole numbers."
            )
        dtype = old.dtype if old.classes is not None else np.int64
        columns[name] = Column(dtype, old.shape, classes=classes[name], channel_axis=old.channel_axis)
    return replace(info, columns=columns)


def reclassed(batch: Rows, source: SourceInfo, wanted: SourceInfo, classes: Classes) -> Rows:
    """Return a batch of `source` in the numbering of `wanted`."""
    renumbered = {
        name: recoded(name, *named(name, batch[name], source.columns[name]), wanted.columns[name])
        for name in classes
    }
    return {**batch, **renumbered}
