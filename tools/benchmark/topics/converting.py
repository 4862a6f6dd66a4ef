"""Converting. Ours is timed until the store is synced to the disk."""

import json
import os
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import machine, pictures, timing
from benchmark.race import FORMATS, Bench, Case, Race, Rival, each
from benchmark.rows import CLASSES, Rows

TABLE_BLOCK_ROWS = 50_000
SAMPLE_RATE = 16_000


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


def by_pillow(file: Path) -> np.ndarray:
    from PIL import Image

    with Image.open(file) as image:
        return np.asarray(image)


def by_simplejpeg(file: Path) -> np.ndarray:
    import simplejpeg

    return simplejpeg.decode_jpeg(file.read_bytes())


def decoded(folder: Path, decode: Callable[[Path], np.ndarray]) -> Iterator[float]:
    """Decode each file to an array, on all cores, and keep nothing."""
    files = machine.files(folder)

    def work(core: int) -> int:
        return sum(decode(file).size > 0 for file in files[core :: machine.CORES])

    return timing.repeated(partial(timing.on_each_core, work))


def jpeg_to_pixels(bench: Bench) -> Race:
    count = bench.size(4000, least=24)
    folder = pictures.jpegs(bench, (224, 224), count)
    rivals = [
        Rival("Pillow decoding alone", partial(decoded, folder, by_pillow), 0.8),
        Rival("simplejpeg decoding alone", partial(decoded, folder, by_simplejpeg)),
    ]
    return Race(each(_destinations(bench), converted, folder, count), rivals, rounds=3)


def write_scans(folder: Path, count: int) -> None:
    """Write a noisy ball in a dark volume, as an MRI of a head is. Its first axis runs left, as most do."""
    import nibabel

    folder.mkdir()
    rng = np.random.default_rng(0)
    radius = np.sqrt(sum(axis**2 for axis in np.ogrid[-1:1:240j, -1:1:240j, -1:1:155j]))
    values = ((radius < 0.9) * (900 - 500 * radius + rng.normal(0, 20, radius.shape))).astype(np.int16)
    nibabel.Nifti1Image(values, np.diag([-1, 1, 1, 1])).to_filename(folder / "0.nii.gz")
    for number in range(1, count):
        shutil.copy(folder / "0.nii.gz", folder / f"{number}.nii.gz")


def write_sounds(folder: Path, count: int) -> None:
    """Write noisy tones of 2 to 8 seconds, at 44,100 Hz."""
    import soundfile

    folder.mkdir()
    rng = np.random.default_rng(0)
    wave = np.sin(np.arange(8 * 44_100) / 20) / 4 + rng.normal(0, 0.01, 8 * 44_100)
    for number in range(count):
        soundfile.write(folder / f"{number}.flac", wave[: rng.integers(2 * 44_100, len(wave))], 44_100)


def scan_of(file: Path) -> np.ndarray:
    import nibabel

    return np.asarray(nibabel.load(file).dataobj)


def sound_of(file: Path) -> np.ndarray:
    import soundfile
    import soxr

    return soxr.resample(*soundfile.read(file, dtype="float32"), SAMPLE_RATE)


def nifti(bench: Bench) -> Race:
    count = bench.size(32, least=4)
    folder = machine.warm(bench.kept(f"scans-{count}", partial(write_scans, count=count)))
    rival = Rival("nibabel decoding alone", partial(decoded, folder, scan_of), 0.8)
    return Race(each(_destinations(bench), converted, folder, count), [rival], rounds=3)


def flac(bench: Bench) -> Race:
    count = bench.size(400, least=8)
    folder = machine.warm(bench.kept(f"sounds-{count}", partial(write_sounds, count=count)))
    rival = Rival("soundfile and soxr alone", partial(decoded, folder, sound_of), 0.8)
    return Race(
        each(_destinations(bench), converted, folder, count, sample_rate=SAMPLE_RATE), [rival], rounds=3
    )


CASES = [
    Case("csv", "Converting CSV", csv, published=True),
    Case("json-array", "Converting a JSON array", json_array),
    Case("jpeg-to-pixels", "Converting JPEG to pixels", jpeg_to_pixels, published=True),
    Case("nifti", "Converting NIfTI", nifti),
    Case("flac", "Converting FLAC, with resampling", flac),
]
