"""What all drivers of tables share: the two passes over parts, whose blocks are worked on by a few threads."""

import re
import shutil
import tempfile
import weakref
from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from lumen_store.converters.driver import Driver
from lumen_store.converters.options import CHOOSE_COLUMNS, spelled
from lumen_store.converters.source import Output, Piece, Skipped, SourceInfo
from lumen_store.converters.tables.arrays import TableBlock, without
from lumen_store.converters.tables.cells import TablePlan
from lumen_store.converters.tables.choice import Wishes
from lumen_store.converters.tables.messages import Remarks, refusal
from lumen_store.converters.tables.options import TableOptions
from lumen_store.converters.tables.planning import Planner
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Summary, Survey
from lumen_store.core.errors import InputError, LumenStoreError, NotFoundError
from lumen_store.core.schema import Batch, listing
from lumen_store.core.threads import in_order
from lumen_store.format.split_names import JOIN_AS_ONE, split_column, split_name, splits_of
from lumen_store.storage.system import cores

T = TypeVar("T")
Chunk: TypeAlias = Iterable[
    TableBlock
]  # Lazy, so that it is parsed by the thread that takes its first block.

_LFS_POINTER = re.compile(rb"version \S+\s+oid sha256:")
_MAX_THREADS = 4  # Each holds a block several times over, so this bounds the memory.


@dataclass
class TablePart:
    """A file, or some of its rows.

    Attributes:
        chunks: Reads the rows, with at least the columns that it is given.
        names: Its columns, if they are known before it is read.
        unnamed: Those that the source gives no name, and that may prove to hold no data.
    """

    source: str
    chunks: Callable[[Collection[str]], Iterable[Chunk]]
    names: Sequence[str] = ()
    unnamed: Collection[str] = ()
    split: str | None = None
    classes: dict[str, list[str]] = field(default_factory=dict)


class TableDriver(Driver):
    """A driver whose subclass supplies the parts. The options: docs/tables.md."""

    def __init__(self, paths: Sequence[Path], options: TableOptions) -> None:
        self.wishes = Wishes(options)
        self.paths = list(map(Path, paths))
        self.where = f"{paths[0]} and {len(paths) - 1:,} more" if len(paths) > 1 else "".join(map(str, paths))
        self.remarks = Remarks()
        self.spelling = Spelling()
        self.splits = dict(zip(self.paths, splits_of(self.paths, options.splits), strict=True))
        self.skips = options.on_error == "skip"
        self._has_no_splits = options.splits is False
        self._stamps = list(map(_stamp, self.paths))

    @property
    def parsed_columns(self) -> Collection[str]:
        """After `describe`, the store's columns whose cells were parsed from text."""
        return ()

    @abstractmethod
    def open(self) -> list[TablePart]:
        """Return the parts in order."""

    def see(self, block: TableBlock) -> None:
        """Look at each block of the first pass, in order."""

    def measured(self, survey: Survey) -> Iterator[tuple[TableBlock, dict[str, Summary]]]:
        """Yield each block of the first pass with its summaries, in order."""
        return self._in_threads(survey.measure, self.parts)

    @abstractmethod
    def spare(self, survey: Survey) -> list[str]:
        """Check the outcome of the first pass, and return the columns that hold no data."""

    def describe(self) -> SourceInfo:
        """Read all rows, and return the columns that hold them."""
        self.parts = self.open()
        self.names = list(dict.fromkeys(name for part in self.parts for name in part.names))
        splits = set() if self._has_no_splits else {part.split for part in self.parts if part.split}
        self.wishes.added = {"split"} if splits else set()
        unnamed = {name for part in self.parts for name in part.unnamed}
        # Mistakes in the options are reported before the long read.
        self.used = set(unnamed)
        if self.names:
            choice = self.wishes.choose(self.names, self.where)
            self._require_columns(set(choice.inputs) - unnamed, choice.label)
            self.used.update(choice.inputs)
        survey = self._survey(set())
        if mixed := {name for name, column in survey.columns.items() if "mixed" in column.traits}:
            survey = self._survey(mixed)
        spare = self.spare(survey)
        choice = self.wishes.choose(self.names or list(survey.columns), self.where, spare)
        if self.names:
            self._require_columns(set(choice.inputs), choice.label)
        planner = Planner(survey, choice, self.where, self.remarks, self._classes())
        self.plan, info = planner.settle()
        if planner.faults:
            raise refusal(self._faults(planner.faults))
        self.split_values: dict[str | None, int] = {}
        if splits and "split" in info.columns:
            raise InputError(
                f"{self.where}: the files are of the splits {listing(sorted(splits))}, and the table has a column "
                f"'split' too. To go by the files, leave it out with {CHOOSE_COLUMNS}. To go by the column, pass "
                f"{spelled('categorical', ['split'])} and {JOIN_AS_ONE}."
            )
        if splits:
            column, values = split_column(splits)
            self.split_values.update(values.items())
            info = replace(info, columns={**info.columns, "split": column})
        missing = self.wishes.missing  # An append reads it from the store.
        return replace(info, provenance={"missing": missing} if missing else {}, notes=self.remarks.tell())

    def batches(self) -> Iterator[Output | Piece]:
        """Yield the rows. Threads parse them, which costs less than sending the text to an executor."""
        self.require_unchanged()
        skipped: Counter[tuple[str, str]] = Counter()
        try:
            for part in self.parts:
                for block, batch in self._in_threads(self.converter(part), [part]):
                    skipped.update({(part.source, reason): n for reason, n in block.skipped.items() if n})
                    if batch:
                        yield batch
        except InputError as error:
            faults = self._faults({})
            raise (refusal(faults) if faults else error) from None
        yield from (Skipped(source, reason, count) for (source, reason), count in skipped.items())
        self.require_unchanged()

    def converter(self, part: TablePart) -> Callable[[TableBlock], Batch]:
        """Return what turns a part's blocks into batches, which can be pickled."""
        return partial(_batch_of, self.plan, self.split_values.get(part.split))

    def scratch(self, name: str) -> Path:
        """Return a path for a file that lasts as long as this driver."""
        folder = tempfile.mkdtemp(prefix="lumen-store-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder, name)

    def require_unchanged(self) -> None:
        """Refuse files that differ from those whose types were worked out."""
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if _stamp(path) != stamp:
                raise InputError(f"{path} changed while it was read. Convert it again once it is complete.")

    def _survey(self, mixed: set[str]) -> Survey:
        survey = Survey(self.wishes, self.spelling, mixed, self.used)
        for block, summaries in self.measured(survey):
            self.see(block)
            survey.add(summaries, block)
        return survey

    def _faults(self, faults: dict[str, str]) -> dict[str, str]:
        """Return `faults`, and those of all other columns with a cell that can't be converted."""
        for _, found in self._in_threads(self.plan.faults, self.parts):
            faults |= {name: fault for name, fault in found.items() if name not in faults}
        return faults

    def _require_columns(self, names: set[str], label: str | None) -> None:
        """Refuse a file that lacks a column. One that is held out may lack the label, as a competition's does."""
        for part in self.parts:
            is_held_out = part.split is not None and split_name(part.split) != "train"
            lacking = sorted(names.difference(part.names, [label] if is_held_out else []))
            if not lacking:
                continue
            advice = f"Choose those that all files share with {CHOOSE_COLUMNS}."
            if is_held_out and len(lacking) == 1 and label is None:
                advice = f"If it is the label, pass {spelled('label', lacking[0])}. {advice}"
            raise InputError(
                f"{part.source} lacks the column {listing(lacking)}, which another file has. Its columns "
                f"are {listing(part.names)}. {advice}"
            )

    def _classes(self) -> dict[str, list[str]]:
        classes: dict[str, list[str]] = {}
        for part in self.parts:
            for name, found in part.classes.items():
                if name in self.used and classes.setdefault(name, found) != found:
                    raise InputError(
                        f"{part.source}: column {name!r} has the classes {listing(found)}, but an earlier "
                        f"file has {listing(classes[name])}. Convert each to its own store."
                    )
        return classes

    def _in_threads(
        self, work: Callable[[TableBlock], T], parts: list[TablePart]
    ) -> Iterator[tuple[TableBlock, T]]:
        def start(chunk: Chunk) -> Iterator[tuple[TableBlock, T]]:
            results = ((block, work(without(block, self.wishes.missing))) for block in chunk)
            return chain(list(islice(results, 1)), results)  # Any others wait, since they may be large.

        threads = min(cores(), _MAX_THREADS)
        with ThreadPoolExecutor(threads) as pool:
            started = (pool.submit(start, chunk) for part in parts for chunk in part.chunks(self.used))
            for results in in_order(started, threads):
                yield from results


def _batch_of(plan: TablePlan, split: int | None, block: TableBlock) -> Batch:
    count = len(block.place.rows)
    if not count:
        return {}
    return plan.batch(block) | ({} if split is None else {"split": np.full(count, split, np.int8)})


@contextmanager
def reading(source: object, *others: type[Exception]) -> Iterator[None]:
    """Turn a library's failure into an error that names the source."""
    try:
        yield
    except LumenStoreError:
        raise
    except (pa.ArrowException, OSError, ValueError, TypeError, OverflowError, *others) as error:
        raise InputError(f"{source} can't be read as a table: {error}") from error


def _stamp(path: Path) -> tuple[int, int]:
    if not path.is_file():
        raise NotFoundError(f"There is no file at {path}.")
    with path.open("rb") as file:
        if _LFS_POINTER.match(file.read(200)):
            raise InputError(
                f"{path} is a Git LFS pointer, and not the data. Run `git lfs pull` in its repository."
            )
    return path.stat().st_size, path.stat().st_mtime_ns
