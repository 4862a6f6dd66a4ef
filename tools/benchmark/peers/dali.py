"""NVIDIA DALI's pipeline for the CPU, which decodes only the part of a JPEG that it crops."""

from collections.abc import Iterator
from pathlib import Path

from benchmark import machine, timing


def cropped(folder: Path, side: int, batch_size: int) -> Iterator[float]:
    from nvidia.dali import Pipeline, fn

    with Pipeline(batch_size, num_threads=machine.CORES, device_id=None, seed=0) as pipeline:
        files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files, random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
        )
        images = fn.resize(images, size=[side, side])
        pipeline.set_outputs(fn.flip(images, horizontal=fn.random.coin_flip()), labels)
    pipeline.build()
    steps = len(machine.files(folder)) // batch_size

    def epoch() -> int:
        for _ in range(steps):
            assert pipeline.run()[0].as_array().shape == (batch_size, side, side, 3)
        return steps * batch_size

    return timing.repeated(epoch)
