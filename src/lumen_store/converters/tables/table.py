"""What all drivers of tables share: the two passes over parts, whose blocks are worked on by a few threads."""

import shutil
import tempfile
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

import numpy as np
import pyarrow as pa

from lumen_store.converters.source import Output, Piece, Skipped, SourceInfo
from lumen_store.converters.tables.arrays import Block, without
from lumen_store.converters.tables.cells import Plan
from lumen_store.converters.tables.messages import CHOOSE_COLUMNS, Remarks, option, refusal
from lumen_store.converters.tables.options import Options
from lumen_store.converters.tables.planning import Planner
from lumen_store.converters.tables.readings import Spelling
from lumen_store.converters.tables.survey import Summary, Survey
from lumen_store.core.errors import InputError, LumenStoreError, NotFoundError
from lumen_store.core.schema import Batch, listing
from lumen_store.format.split_names import JOIN_AS_ONE, Splits, split_column, splits_of
from lumen_store.storage.system import cores

T = TypeVar("T")
Chunk: TypeAlias = Iterable[Block]  # Lazy, so that it is parsed by the thread that takes its first block.

_MAX_THREADS = 4  # Each holds a block several times over, so this bounds the memory.


@dataclass
class Part:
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


class Table:
    """A driver whose subclass supplies the parts. The options: docs/tables.md."""

    OPTIONS: type[Any] = Options

    def __init__(self, paths: Sequence[Path], *, splits: Splits = None, **options: Any) -> None:
        self.options, self.paths = self.OPTIONS(**options), list(map(Path, paths))
        self.where = "".join(map(str, paths[:1])) + f" and {len(paths) - 1:,} more" * (len(paths) > 1)
        self.remarks, self.spelling = Remarks(), Spelling()
        self.splits = dict(zip(self.paths, splits_of(self.paths, splits), strict=True))
        self._has_no_splits = splits is False
        self._stamps = list(map(_stamp, self.paths))

    def open(self) -> list[Part]:
        """Return the parts in order."""
        raise NotImplementedError

    def see(self, block: Block) -> None:
        """Look at each block of the first pass, in order."""

    def measured(self, survey: Survey) -> Iterator[tuple[Block, dict[str, Summary]]]:
        """Yield each block of the first pass with its summaries, in order."""
        return self._in_threads(survey.measure, self.parts)

    def spare(self, survey: Survey) -> list[str]:
        """Check the outcome of the first pass, and return the columns that hold no data."""
        raise NotImplementedError

    def describe(self) -> SourceInfo:
        """Read all rows, and return the columns that hold them."""
        self.parts = self.open()
        self.names = list(dict.fromkeys(name for part in self.parts for name in part.names))
        splits = set() if self._has_no_splits else {part.split for part in self.parts if part.split}
        self.options.added = {"split"} if splits else set()
        unnamed = {name for part in self.parts for name in part.unnamed}
        # Mistakes in the options are reported before the long read.
        used = self.options.choose(self.names, self.where).inputs if self.names else []
        self._require_columns([name for name in used if name not in unnamed])
        self.used = {*used, *unnamed}
        survey = self._survey(set())
        if mixed := {name for name, column in survey.columns.items() if "mixed" in column.traits}:
            survey = self._survey(mixed)
        spare = self.spare(survey)
        choice = self.options.choose(self.names or list(survey.columns), self.where, spare)
        self._require_columns(choice.inputs)
        planner = Planner(survey, choice, self.where, self.remarks, self._classes())
        self.plan, info = planner.settle()
        if planner.faults:
            raise refusal(self._faults(planner.faults))
        self.split_values: dict[str | None, int] = {}
        if splits and "split" in info.columns:
            raise InputError(
                f"{self.where}: the files are of the splits {listing(sorted(splits))}, and the table has a column "
                f"'split' too. To go by the files, leave it out with {CHOOSE_COLUMNS}. To go by the column, pass "
                f"{option('categorical', ['split'])} and {JOIN_AS_ONE}."
            )
        if splits:
            column, values = split_column(splits)
            self.split_values.update(values.items())
            info = replace(info, columns={**info.columns, "split": column})
        missing = self.options.missing  # An append reads it from the store.
        return replace(info, provenance={"missing": missing} if missing else {}, notes=self.remarks.tell())

    def batches(self) -> Iterator[Output | Piece]:
        """Yield the rows. Threads parse them, which costs less than sending the text to an executor."""
        self.require_unchanged()
        skipped: Counter[tuple[str, str]] = Counter()
        try:
            for part in self.parts:
                for block, batch in self._in_threads(self.converter(part), [part]):
                    skipped.update({(part.source, reason): n for reason, n in block.skipped.items() if n})
                    yield from [batch] if batch else []
        except InputError as error:
            raise (refusal(faults) if (faults := self._faults({})) else error) from None
        yield from (Skipped(source, reason, count) for (source, reason), count in skipped.items())
        self.require_unchanged()

    def converter(self, part: Part) -> Callable[[Block], Batch]:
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
        survey = Survey(self.options, self.spelling, mixed, self.used)
        for block, summaries in self.measured(survey):
            self.see(block)
            survey.add(summaries, block)
        return survey

    def _faults(self, faults: dict[str, str]) -> dict[str, str]:
        """Return `faults`, and those of all other columns with a cell that can't be converted."""
        for _, found in self._in_threads(self.plan.faults, self.parts):
            faults |= {name: fault for name, fault in found.items() if name not in faults}
        return faults

    def _require_columns(self, names: list[str]) -> None:
        for part in self.parts if self.names else ():
            if lacking := sorted(set(names).difference(part.names)):
                raise InputError(
                    f"{part.source} lacks the column {listing(lacking)}, which another file has. Its columns "
                    f"are {listing(part.names)}. Choose those that all files share with {CHOOSE_COLUMNS}."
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

    def _in_threads(self, work: Callable[[Block], T], parts: list[Part]) -> Iterator[tuple[Block, T]]:
        def start(chunk: Chunk) -> Iterator[tuple[Block, T]]:
            results = ((block, work(without(block, self.options.missing))) for block in chunk)
            return chain(list(islice(results, 1)), results)  # Any others wait, since they may be large.

        threads = min(cores(), _MAX_THREADS)
        pending: deque[Future[Iterator[tuple[Block, T]]]] = deque()
        with ThreadPoolExecutor(threads) as pool:
            for chunk in (chunk for part in parts for chunk in part.chunks(self.used)):
                pending.append(pool.submit(start, chunk))
                if len(pending) > threads:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()


def _batch_of(plan: Plan, split: int | None, block: Block) -> Batch:
    if not (count := len(block.place.rows)):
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
    return path.stat().st_size, path.stat().st_mtime_ns
