"""A case is a race between lumen-store and its rivals, and a result is a ratio of their scores."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

FORMATS = {"Zarr": ".zarr", "HDF5": ".h5"}
BATCH = 256
MOST_MB = 512 + 150  # A loader's default `memory`, and the allowance for all else in the process.

# A `partial` of a generator function. It runs in a process of its own, and yields a score for each round.
# More is better: most scores are rows a second.
Contender = Callable[[], Iterator[float]]
ByFormat = Mapping[str, Contender]


@dataclass(frozen=True)
class Rival:
    """A yardstick, or with `peer` another library.

    Attributes:
        name: What a table prints after the ratio, such as "a flat map".
        contender: One for all formats, or one for each.
        at_least: The target for our score over this rival's.
        environment: Its name in `environments.STEPS`. Such a rival runs only with `--peers`.
    """

    name: str
    contender: Contender | ByFormat
    at_least: float | None = None
    peer: bool = False
    environment: str | None = None


@dataclass(frozen=True)
class Race:
    """Contenders take turns for some rounds, after one that doesn't count if `warm_up`."""

    ours: ByFormat
    rivals: Sequence[Rival]
    most_mb: float | None = None
    rounds: int = 5
    warm_up: bool = True


@dataclass(frozen=True)
class Case:
    """`prepare` makes the data. A `published` case is in the manual, and an `optional` one runs only by name."""

    name: str
    work: str
    prepare: Callable[[Bench], Race]
    published: bool = False
    optional: bool = False


@dataclass(frozen=True)
class Bench:
    """What a case prepares with. `folder` is kept between runs, while `scratch` and `stack` end with the case."""

    folder: Path
    scratch: Path
    quick: bool
    stack: ExitStack = field(default_factory=ExitStack)

    def size(self, full: int, least: int = 2 * BATCH) -> int:
        """Return a count, which a quick run cuts to a thousandth."""
        return max(full // 1000, least) if self.quick else full

    def kept(self, name: str, make: Callable[[Path], object]) -> Path:
        """Return a file or folder that `make` writes once. Its name must say all that it depends on."""
        return kept(self.folder / name, make)


def kept(path: Path, make: Callable[[Path], object]) -> Path:
    if not path.exists():
        draft = path.parent / "draft" / path.name
        shutil.rmtree(draft.parent, ignore_errors=True)
        draft.parent.mkdir(parents=True)
        make(draft)
        draft.rename(path)
    return path


def each(paths: Mapping[str, Path], function: Callable[..., Iterator[float]], *values, **options) -> ByFormat:
    """Return a contender for each format, which is `function` of that format's path."""
    return {form: partial(function, path, *values, **options) for form, path in paths.items()}
