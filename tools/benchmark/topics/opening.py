"""The waits before any work starts: importing the library, and opening many files."""

import os
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import machine, timing
from benchmark.race import Bench, Case, Race, Rival


def imported(statement: str, compiled: Path) -> Iterator[float]:
    """Yield runs a second of a new interpreter, which may keep its compiled modules as an installed one does."""
    environment = {**os.environ, "PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(compiled)}

    def start() -> int:
        subprocess.run([sys.executable, "-c", statement], env=environment, check=True)
        return 1

    return timing.repeated(start)


def importing(bench: Bench) -> Race:
    compiled = bench.folder / "compiled"
    # With names, in case the package puts off the import of each until it is asked for.
    ours = partial(imported, "from lumen_store import DataLoader, open", compiled)
    return Race(
        {"import": ours}, [Rival("`import numpy`", partial(imported, "import numpy", compiled))], rounds=9
    )


def write_files(folder: Path, count: int) -> None:
    import h5py

    folder.mkdir()
    for number in range(count):
        with h5py.File(folder / f"{number:05}.h5", "w") as file:
            file["data"] = np.full((100, 16), number, np.float32)
            file["label"] = np.arange(100) % 3


def opened(pattern: str, **options: Path) -> Iterator[float]:
    """Yield files a second."""

    def open_all() -> float:
        with ls.open(pattern, **options) as dataset:
            return len(dataset) / 100

    return timing.repeated(open_all)


def many_files(bench: Bench) -> Race:
    count = bench.size(1000, least=10)
    pattern = f"{machine.warm(bench.kept(f'files-{count}', partial(write_files, count=count)))}/*.h5"
    sidecar = bench.scratch / "marks.zarr"
    ls.mark_folds(pattern, 5, sidecar=sidecar)
    first = Rival("opening them with none", partial(opened, pattern), 10)
    return Race(
        {
            "a sidecar": partial(opened, pattern, sidecar=sidecar),
            "the cache": partial(opened, pattern, cache=bench.scratch / "cache"),
        },
        [first],
        rounds=3,
    )


CASES = [
    Case("import", "Starting Python and importing the library", importing),
    Case("many-files", "Opening 1,000 HDF5 files again, through a sidecar or the cache", many_files),
]
