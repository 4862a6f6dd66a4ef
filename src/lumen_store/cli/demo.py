"""`demo`: convert, mark folds, and stream each into a small classifier."""

import math
import tempfile
import time
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

import lumen_store as ls
from lumen_store.cli.options import class_column
from lumen_store.cli.output import say
from lumen_store.core.schema import Batch
from lumen_store.core.spans import Array

_FOLDS = 5
_BATCH = 128
_STEPS = 400


class _Softmax:
    """Multinomial logistic regression, trained with Adam at a rate that falls to zero."""

    def __init__(self, features: int, classes: int, steps: int) -> None:
        self._weights, self._mean, self._square = np.zeros((3, classes, features + 1), np.float32)
        self._rates = iter(np.linspace(min(0.1, 4 / features), 0, steps, endpoint=False).tolist())
        self._step = 0

    def scores(self, x: Array) -> Array:
        # Not `@`: on products this small, BLAS's threads mostly wait for cores that the loader is using.
        scores: Array = np.einsum("bf,cf->bc", x, self._weights[:, :-1]) + self._weights[:, -1]
        return scores

    def learn(self, x: Array, y: Array) -> None:
        scores = self.scores(x)
        error = np.exp(scores - scores.max(axis=1, keepdims=True))
        error /= error.sum(axis=1, keepdims=True)
        error[np.arange(len(y)), y] -= 1
        gradient = np.column_stack([np.einsum("bc,bf->cf", error, x), error.sum(axis=0)]) / len(y)
        self._step += 1
        self._mean += 0.1 * (gradient - self._mean)
        self._square += 0.01 * (gradient**2 - self._square)
        mean, square = self._mean / (1 - 0.9**self._step), self._square / (1 - 0.99**self._step)
        self._weights -= next(self._rates) * mean / (np.sqrt(square) + 1e-6)


def demo(
    source: Annotated[str, typer.Argument(help="Anything with classes that `convert` takes.")] = "iris",
    label: Annotated[str | None, typer.Option(metavar="COLUMN", help="A table's column of classes.")] = None,
) -> None:
    """Convert, mark five folds, and train a small classifier on each. Leaves no files."""
    with tempfile.TemporaryDirectory(prefix="lumen-store-") as folder:
        path = Path(folder, "demo.zarr")
        options: dict[str, Any] = {"label": label} if label else {}
        report = ls.convert(source, path, progress=True, **options)
        with ls.open(path) as dataset:
            target = class_column(dataset.describe(), None)
            if target is None:
                raise ls.InputError(f"{source} has no column of classes. For a table, name one with --label.")
            adapter = ls.Adapter(x=_inputs(dataset, source), y=ls.Field(target))
        say(f"Converted {source}: {report.rows:,} rows.")
        ls.mark_folds(path, _FOLDS, stratify=target, overwrite=True, progress=True)
        say(f"Marked {_FOLDS} folds, stratified by {target!r}.")
        with ls.open(path) as dataset:
            classes = list(dataset.columns[target].classes or ())
            accuracies = []
            for number, (train, valid) in enumerate(dataset.where(target, classes).folds()):
                accuracy, rate = _run_fold(train, valid, adapter.fit(train), len(classes))
                sizes = f"{len(train):,} train, {len(valid):,} valid"
                say(f"fold {number}: accuracy {accuracy:.1%}, {rate:,.0f} rows/s ({sizes})")
                accuracies.append(accuracy)
    say(f"mean accuracy {np.mean(accuracies):.1%}")


def _inputs(dataset: ls.Reader, source: str) -> ls.Field:
    marks = dataset.describe()["marks"]
    usable = [
        name
        for name, column in dataset.columns.items()
        if np.dtype(column.dtype).kind in "biuf"
        and not (column.classes or None in column.shape or name in marks)
    ]
    if not usable:
        raise ls.InputError(
            f"{source} has no numbers of a fixed shape to learn from. Convert images of mixed sizes with "
            "--size first, and give that store."
        )
    if "image" in usable:
        return ls.Field("image", standardize="global", flatten=True, dtype="float32")
    return ls.Field(*usable, standardize="element", fill="mean", flatten=True, dtype="float32")


def _run_fold(
    train: ls.Dataset[Batch], valid: ls.Dataset[Batch], fitted: ls.Adapter, classes: int
) -> tuple[float, float]:
    """Return the held-out accuracy, and the rows a second of training."""
    loader = ls.DataLoader(train, _BATCH, shuffle=True, batcher=fitted)
    epochs = math.ceil(_STEPS / len(loader))
    model = _Softmax(fitted.columns["x"].shape[0] or 0, classes, epochs * len(loader))
    start = time.perf_counter()
    for _ in range(epochs):
        for batch in loader:
            model.learn(batch["x"], batch["y"])
    rate = epochs * len(train) / (time.perf_counter() - start)
    batches = ls.DataLoader(valid, _BATCH, batcher=fitted)
    right = sum(int((model.scores(batch["x"]).argmax(axis=1) == batch["y"]).sum()) for batch in batches)
    return right / len(valid), rate
