"""Marking five folds, and serving one: at random, by a group, and by time. A score is rows a second."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import timing
from benchmark.race import BATCH, FORMATS, Bench, Case, Race, Rival, each
from benchmark.rows import labels

FOLDS = 5
ROWS = 5_000_000
ROWS_A_PATIENT = 50
OPTIONS = {
    "random": {"stratify": "label"},
    "group": {"group": "patient"},
    "order": {"order_by": "time", "gap": np.timedelta64(10, "s")},
}


def _columns(count: int) -> dict[str, np.ndarray]:
    """Return rows whose patients and times are scattered, which is the hard case."""
    rng = np.random.default_rng(0)
    return {
        "label": labels(np.arange(count)),
        "patient": rng.integers(count // ROWS_A_PATIENT, size=count),
        "time": rng.permutation(count).astype("datetime64[s]"),
    }


def _new_stores(bench: Bench) -> dict[str, Path]:
    """Return stores that no run has marked, since a store remembers its groups and orders."""
    columns = _columns(bench.size(ROWS))
    paths = {form: bench.scratch / f"rows{suffix}" for form, suffix in FORMATS.items()}
    for path in paths.values():
        with ls.Writer(path) as writer:
            writer.extend(columns)
    return paths


def marked(path: Path, way: str, count: int) -> Iterator[float]:
    def mark() -> int:
        ls.mark_folds(path, FOLDS, overwrite=True, **OPTIONS[way])
        return count

    return timing.repeated(mark)


def by_scikit_learn(way: str, count: int) -> Iterator[float]:
    """Divide columns that are in memory, and store nothing."""
    from sklearn.model_selection import GroupKFold, StratifiedKFold, TimeSeriesSplit

    columns = _columns(count)
    label = columns["label"]

    def divide() -> int:
        if way == "random":
            folds = StratifiedKFold(FOLDS, shuffle=True, random_state=0).split(label, label)
        elif way == "group":
            folds = GroupKFold(FOLDS).split(label, groups=columns["patient"])
        else:
            order = np.argsort(columns["time"].view(np.int64))
            folds = ((order[train], order[valid]) for train, valid in TimeSeriesSplit(FOLDS - 1).split(order))
        assert all(len(valid) for _, valid in folds)
        return count

    return timing.repeated(divide)


def marking(bench: Bench, way: str) -> Race:
    count = bench.size(ROWS)
    peer = Rival("scikit-learn in memory", partial(by_scikit_learn, way, count), peer=True)
    return Race(each(_new_stores(bench), marked, way, count), [peer], rounds=3)


def opened_and_served(path: Path, fold: bool) -> Iterator[float]:
    """Time `open`, taking the last fold with any checks that this makes, and an epoch of its training side."""

    def epoch() -> int:
        with ls.open(path) as dataset:
            view = dataset.fold(FOLDS - 1)[0] if fold else dataset
            return timing.count(ls.DataLoader(view, BATCH, shuffle=True))

    return timing.repeated(epoch)


def serving(bench: Bench, way: str) -> Race:
    paths = _new_stores(bench)
    for path in paths.values():
        ls.mark_folds(path, FOLDS, **OPTIONS[way])
    whole = Rival("the whole store", each(paths, opened_and_served, fold=False))
    return Race(each(paths, opened_and_served, fold=True), [whole], rounds=3)


CASES = [
    Case("mark-random", "Marking stratified folds", partial(marking, way="random")),
    Case("mark-group", "Marking folds by a group", partial(marking, way="group"), published=True),
    Case("mark-order", "Marking folds by time", partial(marking, way="order")),
    Case("fold-random", "The first epoch of a stratified fold", partial(serving, way="random")),
    Case("fold-group", "The first epoch of a fold by a group", partial(serving, way="group")),
    Case("fold-order", "The first epoch of a fold by time", partial(serving, way="order")),
]
