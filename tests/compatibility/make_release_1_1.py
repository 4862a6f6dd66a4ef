"""The generator of the committed stores, marks, sidecars and adapter of release 1.1.

Run once, by that release: `python tests/compatibility/make_release_1_1.py`. Never run it over them.
"""

import json
import tarfile
import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np

import lumen_store as ls

ARCHIVE = Path(__file__).with_name("release-1.1.tar.xz")
PARTS = {"train": 0.8, "test": 0.2}
HALVES = {"train": 0.5, "valid": 0.5}


def visits(start=0, stop=120):
    rows = np.arange(start, stop)
    return {
        "x": np.stack([rows / 7, rows % 5], axis=1),
        "patient": rows // 3,
        "time": np.datetime64("2026-01-01T00", "s") + rows * 3600,
        "price": 1000 + 37 * rows,
        "label": [("cat", "dog", "eel")[row % 3] for row in rows],
    }


def plain(path):
    ls.mark_split(path, PARTS, stratify=["label", "price"])
    ls.mark_folds(path, 3, stratify="label")
    ls.mark_folds(path, 2, name="inner", split="fold", within=[1, 2])
    ls.mark_folds(path, 3, name="runs", method="runs")
    ls.mark_folds(path, 3, name="stored", method="ordered")


def grouped(path):
    ls.mark_split(path, PARTS, group="patient")
    ls.mark_split(path, HALVES, within="train")
    ls.mark_split(path, {"train": 0.75, "tune": 0.25}, within="train")
    ls.mark_folds(path, 3)
    ls.tag(path, "marked")


def timed(path):
    ls.mark_split(path, PARTS, order_by="time", gap="2h")
    ls.mark_folds(path, 3, order_by="time", gap="2h")


def leaking(path):
    """Release 1.1 dealt the folds inside a split by time at random."""
    ls.mark_split(path, PARTS, order_by="time", gap="2h")
    ls.mark_folds(path, 3)


def official(path):
    parts = ["train"] * 90 + ["test"] * 30
    ls.convert(visits() | {"split": parts}, path, label="label", categorical=["split"], overwrite=True)


def values(store):
    return {name: cells.astype(str).tolist() for name, cells in store[:].items()}


def make(folder):
    expected = {}
    for mark in (plain, grouped, timed, leaking, official):
        for suffix in (".zarr", ".h5"):
            path = folder / (mark.__name__ + suffix)
            ls.convert(visits(), path, label="label")
            mark(path)
            expected[path.name] = values(ls.open(path))
    with h5py.File(folder / "lab.h5", "w") as file:
        file["x"], file["patient"] = visits()["x"], visits()["patient"]
    for data, sidecar in (("lab.h5", "lab-marks.zarr"), ("official.zarr", "official-marks.h5")):
        ls.mark_folds(folder / data, 3, group="patient", sidecar=folder / sidecar)
        expected[sidecar] = values(ls.open(folder / data, sidecar=folder / sidecar))
    train = ls.open(folder / "grouped.zarr").split("train")
    fitted = ls.Adapter(x=ls.Field("x", standardize="element"), y=ls.Field("label", one_hot=True)).fit(train)
    (folder / "adapter.json").write_text(json.dumps(fitted.state_dict()))
    expected["adapter"] = {name: cells.tolist() for name, cells in fitted(train[:]).items()}
    (folder / "expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    assert ls.__version__ == "1.1.0"
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(ARCHIVE, "x:xz") as archive:
        make(Path(scratch))
        for made in sorted(Path(scratch).iterdir()):
            archive.add(made, made.name)
