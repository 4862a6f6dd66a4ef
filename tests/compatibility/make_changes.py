"""The generator of the committed stores that have tags, or have been changed in place.

Run once, by the release that added tags: `python tests/compatibility/make_changes.py`. Never run it over them.
"""

import tarfile
import tempfile
from pathlib import Path

import lumen_store as ls

ARCHIVE = Path(__file__).with_name("changes-1.tar.xz")
VERSIONS = {
    "first": {"x": [0, 1, 2], "note": ["a", "", "é"], "label": [0, 1, 0]},
    "second": {"x": [0, 1, 2, 3], "note": ["a", "b", "é", "d"], "label": [0, 1, 0, 2]},
    None: {"y": [0, 1, 2, 3], "label": [2, 1, 0, 2]},
}


def make(path):
    first = {"x": [0, 1, 2], "note": ["a", "", "é"], "label": ["cat", "dog", "cat"]}
    ls.convert(first, path, classes={"label": ["cat", "dog"]}, compression={"note": "zstd"})
    ls.tag(path, "first")
    ls.convert({"x": [3], "note": ["d"], "label": ["ant"]}, path, append=True)
    ls.update(path, [1], {"note": ["b"]})
    ls.tag(path, "second")
    ls.update(path, [0], {"label": ["ant"]})
    ls.rename_column(path, "x", "y")
    ls.drop_column(path, "note")
    ls.compact(path)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, tarfile.open(ARCHIVE, "x:xz") as archive:
        for name in ("store.zarr", "store.h5"):
            make(Path(folder, name))
            archive.add(Path(folder, name), name)
