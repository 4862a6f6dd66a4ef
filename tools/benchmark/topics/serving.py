"""One new row through a fitted adapter. A score is calls a second."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import timing
from benchmark.race import Bench, Case, Race, Rival

NUMBERS, CLASSES = ["miles", "minutes", "seats"], ["zone", "payment"]
ROW = {"miles": [3.2], "minutes": [11.0], "seats": [2.0], "zone": ["z7"], "payment": ["p1"]}


def _training_rows() -> dict[str, object]:
    rng = np.random.default_rng(0)
    zones, payments = (
        [f"{letter}{row % count}" for row in range(1000)] for letter, count in [("z", 200), ("p", 4)]
    )
    return {name: rng.random(1000) for name in NUMBERS} | {"zone": zones, "payment": payments}


def by_adapter(path: Path) -> Iterator[float]:
    field = ls.Field(*NUMBERS, *CLASSES, one_hot=CLASSES, standardize="global", unknown="missing")
    fitted = ls.Adapter(x=field).fit(ls.open(path))
    return timing.repeated(lambda: len(fitted(ROW)["x"]))


def by_scikit_learn() -> Iterator[float]:
    """The row is a frame already."""
    import pandas as pd
    from sklearn.compose import make_column_transformer
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    codes = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    fitted = make_column_transformer((StandardScaler(), NUMBERS), (codes, CLASSES))
    fitted.fit(pd.DataFrame(_training_rows()))
    row = pd.DataFrame(ROW)
    return timing.repeated(lambda: len(fitted.transform(row)))


def one_row(bench: Bench) -> Race:
    ls.convert(_training_rows(), path := bench.scratch / "rides.zarr", categorical=CLASSES)
    peer = Rival("scikit-learn's `ColumnTransformer`", by_scikit_learn, 1.0, peer=True)
    return Race({"Zarr": partial(by_adapter, path)}, [peer], rounds=3)


CASES = [Case("one-row", "One new row through a fitted adapter", one_row, published=True)]
