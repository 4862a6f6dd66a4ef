"""Documents of 50 to 500 tokens. A score is real tokens a second, or the share of places that they fill."""

from collections.abc import Callable, Iterator
from functools import partial
from itertools import repeat
from pathlib import Path

import numpy as np

import lumen_store as ls
from benchmark import stores, timing
from benchmark.race import BATCH, MOST_MB, Bench, Case, Race, Rival, each

PACKED_LENGTH = 1024
MAX_TOKENS = 16_384
DOCUMENTS_A_BLOCK = 50_000


def write(path: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    with ls.Writer(path, {"tokens": ls.Column("int32", (None,))}) as writer:
        for left in range(count, 0, -DOCUMENTS_A_BLOCK):
            lengths = rng.integers(50, 501, min(left, DOCUMENTS_A_BLOCK))
            offsets = np.append(0, lengths.cumsum())
            writer.extend({"tokens": ls.Ragged(rng.integers(1, 50_000, offsets[-1], np.int32), offsets)})


def documents(bench: Bench) -> dict[str, Path]:
    count = bench.size(900_000)  # About 1 GB.
    return stores.in_each_format(bench, f"documents-{count}", partial(write, count=count))


def packed(path: Path, separator: int | None) -> Iterator[float]:
    view = ls.open(path).pack_sequences("tokens", PACKED_LENGTH, separator=separator)
    rates = timing.epochs(ls.DataLoader(view, BATCH, shuffle=True), "tokens")
    return (rate * PACKED_LENGTH for rate in rates)


def separated(bench: Bench) -> Race:
    paths = documents(bench)
    return Race(
        each(paths, packed, 0),
        [Rival("packing without one", each(paths, packed, None), 0.8)],
        MOST_MB,
        rounds=3,
    )


def real_share(dataset: ls.Dataset, view: ls.Dataset) -> float:
    tokens = sum(len(batch["tokens"].values) for batch in ls.DataLoader(dataset, 4096))
    return tokens / (len(view) * PACKED_LENGTH)


def packed_whole(path: Path) -> Iterator[float]:
    view = ls.open(path).pack_sequences("tokens", PACKED_LENGTH, whole=True)
    tokens_a_row = PACKED_LENGTH * real_share(ls.open(path), view)
    rates = timing.epochs(ls.DataLoader(view, BATCH, shuffle=True), "tokens")
    return (rate * tokens_a_row for rate in rates)


def whole(bench: Bench) -> Race:
    paths = documents(bench)
    rival = Rival("packing that cuts", each(paths, packed, None), 0.8)
    return Race(each(paths, packed_whole), [rival], MOST_MB, rounds=3)


def share_of_rows(path: Path) -> Iterator[float]:
    view = ls.open(path).pack_sequences("tokens", PACKED_LENGTH, whole=True)
    real = sum(np.count_nonzero(batch["tokens"]) for batch in ls.DataLoader(view, BATCH))  # No token is 0.
    return repeat(real / (len(view) * PACKED_LENGTH))


def share_of_batches(path: Path) -> Iterator[float]:
    loader = ls.DataLoader(ls.open(path), shuffle=True, bucket_by="tokens", max_tokens=MAX_TOKENS)
    return repeat(sum(len(batch["tokens"].values) for batch in loader) / (len(loader) * MAX_TOKENS))


def filled(share: Callable[[Path], Iterator[float]], at_least: float, bench: Bench) -> Race:
    rival = Rival("no padding", partial(repeat, 1.0), at_least)
    return Race(each(documents(bench), share), [rival], MOST_MB, rounds=1, warm_up=False)


CASES = [
    Case("separator", "`pack_sequences` with a separator", separated),
    Case("whole", "`pack_sequences` of whole documents", whole),
    Case("whole-fill", "Real tokens in rows of whole documents", partial(filled, share_of_rows, 0.98)),
    Case("max-tokens", "Real tokens in `max_tokens`", partial(filled, share_of_batches, 0.9)),
]
