"""Random patches of scans. A score is patches a second."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import timing
from benchmark.machine import CORES
from benchmark.race import FORMATS, MOST_MB, Bench, Case, Race, Rival, each

SIDE, PER_ROW, BATCH = 64, 8, 8
PATCH = (SIDE,) * 3


def scans(count: int, varied: bool = True) -> Iterator[np.ndarray]:
    """Yield a smooth body with noise in empty space, which compresses to about half, as CT does."""
    rng = np.random.default_rng(0)
    for _ in range(count):
        shape = rng.integers(180, 221, 3) if varied else (200, 200, 200)
        x, y, z = np.meshgrid(
            *(np.linspace(-1, 1, size, dtype="f4") for size in shape), sparse=True, indexing="ij"
        )
        body = 300 * np.sin(5 * x) * np.cos(4 * y + z) + rng.integers(-30, 30, shape, "int16")
        yield np.where(x**2 + y**2 < 0.8, body, -1000).astype("int16")


def _write(path: Path, count: int, compression: str | None) -> None:
    with ls.Writer(path, {"scan": ls.Column("int16", (None,) * 3)}, compression=compression) as writer:
        for scan in scans(count):
            writer.append({"scan": scan})


def _stores(bench: Bench, count: int, compression: str | None) -> dict[str, Path]:
    write = partial(_write, count=count, compression=compression)
    return {form: bench.kept(f"scans-{count}-{compression}{end}", write) for form, end in FORMATS.items()}


def _write_h5py(path: Path, count: int, tile: tuple[int, ...] | None) -> None:
    import h5py

    with h5py.File(path, "w") as file:
        if tile:
            file.create_dataset("scan", data=np.stack(list(scans(count, varied=False))), chunks=tile)
            return
        for number, scan in enumerate(scans(count)):
            file[str(number)] = scan


def _write_nifti(folder: Path, count: int) -> None:
    import nibabel

    folder.mkdir()
    for number, scan in enumerate(scans(count)):
        nibabel.Nifti1Image(scan, np.eye(4)).to_filename(folder / f"{number}.nii.gz")


def ours(path: Path) -> Iterator[float]:
    patches = ls.RandomPatches("scan", PATCH, per_row=PER_ROW)
    return timing.epochs(ls.DataLoader(ls.open(path), BATCH, sampling=patches), "scan")


def by_h5py(path: Path) -> Iterator[float]:
    """Slice each patch straight into its batch. h5py has one lock, so more threads gain it nothing."""
    import h5py

    file, rng = h5py.File(path), np.random.default_rng(0)
    if "scan" in file:
        cells = [(array, (row,)) for array in [file["scan"]] for row in range(len(array))]
    else:
        cells = [(file[name], ()) for name in file]

    def epoch() -> int:
        for rows in rng.permutation(len(cells) * PER_ROW).reshape(-1, BATCH) // PER_ROW:
            batch = np.empty((BATCH, *PATCH), "int16")
            for place, row in enumerate(rows):
                array, index = cells[row]
                corner = rng.integers(np.array(array.shape[-3:]) - SIDE + 1)
                batch[place] = array[(*index, *(slice(start, start + SIDE) for start in corner))]
        return len(cells) * PER_ROW

    return timing.repeated(epoch)


def by_torchio(folder: Path) -> Iterator[float]:
    import torchio

    subjects = torchio.SubjectsDataset(
        [torchio.Subject(scan=torchio.ScalarImage(one)) for one in folder.iterdir()]
    )
    queue = torchio.Queue(subjects, 300, PER_ROW, torchio.UniformSampler(SIDE), num_workers=CORES)
    loader = torchio.SubjectsLoader(queue, batch_size=BATCH)
    return timing.repeated(lambda: sum(len(batch["scan"]["data"]) for batch in loader))


def raw(bench: Bench) -> Race:
    count = bench.size(32, 2)
    theirs = bench.kept(f"scans-{count}-h5py.h5", partial(_write_h5py, count=count, tile=None))
    rival = Rival("h5py's slicing", partial(by_h5py, theirs), 2.0)
    return Race(each(_stores(bench, count, None), ours), [rival], most_mb=MOST_MB)


def compressed(bench: Bench) -> Race:
    count = bench.size(32, 2)
    folder = bench.kept(f"scans-{count}-nifti", partial(_write_nifti, count=count))
    peer = Rival(
        "TorchIO's queue on .nii.gz", partial(by_torchio, folder), 3.0, peer=True, environment="torchio"
    )
    return Race(each(_stores(bench, count, "zstd"), ours), [peer], most_mb=MOST_MB, rounds=3)


def tiled(bench: Bench) -> Race:
    count = bench.size(16, 2)
    path = bench.kept(f"scans-{count}-tiled.h5", partial(_write_h5py, count=count, tile=(1, 32, 32, 32)))
    return Race({"HDF5": partial(ours, path)}, [Rival("h5py's slicing", partial(by_h5py, path), 1.2)])


CASES = [
    Case("patches-raw", "64³ patches of cached scans of about 200³", raw),
    Case("patches-zstd", "64³ patches of scans in zstd, 8 of each", compressed, published=True),
    Case("patches-tiled", "64³ patches of another tool's HDF5, in tiles of 32³", tiled),
]
