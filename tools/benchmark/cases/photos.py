"""Decoding and augmenting real photos."""

from benchmark.bench import Bench
from benchmark.stores import label
from benchmark.worker import Job

# Width and height, files, whether they stay encoded, the batch size, and the target.
WORKS = {
    "500 × 375 JPEG, random crop to 224": ((500, 375), 4096, True, 64, 2.5),
    "2000 × 1500 JPEG, the same": ((2000, 1500), 512, True, 64, 3),
    "32 × 32 × 3 decoded, `shift=4, flip=True`": ((32, 32), 50_000, False, 256, 10),
}


def photos(bench: Bench) -> None:
    bench.title = "`ImageTransform` / torch's loader with Pillow, cached"
    for work, (size, count, encoded, batch_size, target) in WORKS.items():
        count = max(int(count * bench.scale), 2 * batch_size)
        same = {"folder": bench.folder / f"photos-{size[0]}-{count}", "encoded": encoded}
        needs = [Job("photos:write", same | {"size": size, "count": count})]
        same |= {"batch_size": batch_size, "seconds": bench.seconds(2)}
        names = {label("Zarr", work): False, f"torch, {work}": True}
        bench.compare(
            {
                name: Job("photos:augment", same | {"by_torch": flag}, needs=needs)
                for name, flag in names.items()
            }
        )
        ours, theirs = map(bench, names)
        bench.find("Zarr", work, ours / theirs, at_least=target)
