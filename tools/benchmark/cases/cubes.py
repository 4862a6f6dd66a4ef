"""Other tools' tiled arrays, read where they lie."""

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label
from benchmark.worker import Job

LIBRARIES = {"Zarr": "zarr", "HDF5": "h5py"}
VOLUMES = {"uncompressed": None, "gzip": "gzip"}


def cube(bench: Bench) -> None:
    steps = max(int(4000 * bench.scale), 64)
    bench.title = f"A cached cube of {steps:,} × 180 × 360 floats, in compressed tiles of 4 × 90 × 90"
    for form in bench.formats:
        path, rival = bench.folder / f"cube-{steps}{FORMATS[form]}", f"{LIBRARIES[form]}, in order"
        needs = [Job("cubes:write_cube", {"path": path, "steps": steps})]
        bench.compare(
            {
                label(form): Job("cubes:shuffled", {"path": path}, needs=needs),
                rival: Job("cubes:in_order", {"path": path}, needs=needs),
            }
        )
        ratio = bench(label(form)) / bench(rival)
        bench.find(form, "`shuffle=True` / its library reading it in order", ratio, at_least=0.7)
        bench.clear()


def patch(bench: Bench) -> None:
    count = max(int(8 * bench.scale), 1)
    bench.title = f"Patches of 32³ anywhere in {count} cached volumes of 256³ floats, in tiles of 32³"
    for name, compression in VOLUMES.items():
        paths = {form: bench.folder / f"volumes-{count}-{name}{suffix}" for form, suffix in FORMATS.items()}
        readers = {label(form, name): (paths[form], False) for form in bench.formats}
        readers[rival := f"h5py, {name}"] = paths["HDF5"], True
        bench.compare(
            {
                reader: Job(
                    "cubes:patches",
                    {"path": path, "by_library": by_library, "seconds": bench.seconds(2)},
                    needs=[
                        Job("cubes:write_volumes", {"path": path, "count": count, "compression": compression})
                    ],
                )
                for reader, (path, by_library) in readers.items()
            }
        )
        for form in bench.formats:
            bench.find(form, f"a patch, {name} / h5py", bench(label(form, name)) / bench(rival), at_least=0.7)
        bench.clear()
