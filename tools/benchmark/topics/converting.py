"""Converting. Ours is timed until the store is synced to the disk."""

import json
import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import machine, pictures, timing
from benchmark.race import FORMATS, Bench, Case, Race, Rival, each
from benchmark.rows import CLASSES, Rows

TABLE_BLOCK_ROWS = 50_000


def _destinations(bench: Bench) -> dict[str, Path]:
    return {form: bench.scratch / form / f"store{suffix}" for form, suffix in FORMATS.items()}


def converted(path: Path, source: Path, count: int, **options) -> Iterator[float]:
    def convert() -> int:
        ls.convert(source, path, **options)
        return count

    while True:
        shutil.rmtree(path.parent, ignore_errors=True)
        path.parent.mkdir()
        os.sync()  # Or this turn would pay for the last one's deletion.
        rate = timing.once(convert)
        with ls.open(path) as dataset:
            assert len(dataset) == count, f"{len(dataset):,} rows came of {count:,}."
        yield rate


def write_table(path: Path, count: int) -> None:
    """Write rows of a number, 15 measurements and a class name, as the suffix says."""
    import pyarrow as pa
    import pyarrow.csv

    blocks = []
    for block in Rows("narrow", count).blocks(TABLE_BLOCK_ROWS):
        measurements = {f"x{i}": block["data"][:, i].astype(np.float64).round(4) for i in range(1, 16)}
        blocks.append(pa.table({**measurements, "kind": np.array(CLASSES)[block["label"]]}))
    table = pa.concat_tables(blocks).add_column(0, "id", [np.arange(count)])
    if path.suffix == ".csv":
        pyarrow.csv.write_csv(table, path)
    elif path.suffix == ".json":
        path.write_text(json.dumps(table.to_pylist()))
    else:
        path.write_text("".join(f"{json.dumps(row)}\n" for row in table.to_pylist()))


def _table(bench: Bench, count: int, suffix: str) -> Path:
    return machine.warm(bench.kept(f"table-{count}{suffix}", partial(write_table, count=count)))


def read_by_pyarrow(path: Path) -> Iterator[float]:
    import pyarrow.csv

    return timing.repeated(lambda: len(pyarrow.csv.read_csv(path)))


def csv(bench: Bench) -> Race:
    count = bench.size(3_000_000)
    source = _table(bench, count, ".csv")
    limit = Rival("pyarrow reading it", partial(read_by_pyarrow, source), 0.6)
    return Race(each(_destinations(bench), converted, source, count, label="kind"), [limit], rounds=3)


def json_array(bench: Bench) -> Race:
    count = bench.size(100_000)
    paths = {"Zarr": _destinations(bench)["Zarr"]}  # Parsing takes the time, and not the format.
    lines = Rival(
        "JSON Lines", each(paths, converted, _table(bench, count, ".jsonl"), count, label="kind"), 0.5
    )
    return Race(each(paths, converted, _table(bench, count, ".json"), count, label="kind"), [lines], rounds=2)


def decoded(folder: Path, library: str) -> Iterator[float]:
    """Decode each file to an array, on all cores, and keep nothing."""
    import simplejpeg
    from PIL import Image

    def by_pillow(file: Path) -> np.ndarray:
        with Image.open(file) as image:
            return np.asarray(image)

    def by_simplejpeg(file: Path) -> np.ndarray:
        return simplejpeg.decode_jpeg(file.read_bytes())

    decode = by_pillow if library == "Pillow" else by_simplejpeg
    files = machine.files(folder)

    def work(core: int) -> int:
        return sum(decode(file).size > 0 for file in files[core :: machine.CORES])

    return timing.repeated(partial(timing.on_each_core, work))


def jpeg_to_pixels(bench: Bench) -> Race:
    count = bench.size(4000, least=24)
    folder = pictures.jpegs(bench, (224, 224), count)
    rivals = [
        Rival("Pillow decoding alone", partial(decoded, folder, "Pillow"), 0.8),
        Rival("simplejpeg decoding alone", partial(decoded, folder, "simplejpeg")),
    ]
    return Race(each(_destinations(bench), converted, folder, count), rivals, rounds=3)


CASES = [
    Case("csv", "Converting CSV", csv, published=True),
    Case("json-array", "Converting a JSON array", json_array),
    Case("jpeg-to-pixels", "Converting JPEG to pixels", jpeg_to_pixels, published=True),
]
