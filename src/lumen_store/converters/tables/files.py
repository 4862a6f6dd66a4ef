"""Open a table's files, and work through them on a few threads."""

import codecs
import gzip
import os
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, TypeVar

from lumen_store.converters.tables.messages import option
from lumen_store.errors import InputError, NotFoundError

T = TypeVar("T")
R = TypeVar("R")

BLOCK_BYTES = 4 << 20
MAX_ROW_BYTES = 128 << 20
_MAX_THREADS = 4  # Each holds a block several times over, so this bounds the memory.


class Files:
    """The files of one table, which must not change between the two passes over them."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = [Path(path) for path in ([paths] if isinstance(paths, str | Path) else paths)]
        if not self.paths:
            raise InputError("There is no file to convert.")
        self._stamps = [_stamp(path) for path in self.paths]
        others = len(self.paths) - 1
        self.name = f"{self.paths[0]} and {others:,} more" if others else str(self.paths[0])

    def require_unchanged(self) -> None:
        """Refuse files that differ from those whose types were worked out."""
        for path, stamp in zip(self.paths, self._stamps, strict=True):
            if _stamp(path) != stamp:
                raise InputError(f"{path} changed while it was read. Convert it again once it is complete.")


def _stamp(path: Path) -> tuple[int, int]:
    if not path.is_file():
        raise NotFoundError(f"There is no file at {path}.")
    status = path.stat()
    return status.st_size, status.st_mtime_ns


@contextmanager
def open_text(path: Path, encoding: str | None, advice: str | None = None) -> Iterator[IO[str]]:
    """Open a text file, gzipped or not, with its line ends as they are."""
    with path.open("rb") as raw:
        opener = gzip.open if raw.read(2) == b"\x1f\x8b" else open
    try:
        name = codecs.lookup(encoding or "utf-8").name
        "".encode(name)  # Some codecs, such as hex, are not for text.
    except LookupError as error:
        raise InputError(f"{option('encoding', encoding)} is not an encoding that Python knows.") from error
    try:
        with opener(path, "rt", encoding="utf-8-sig" if name == "utf-8" else name, newline="") as file:
            yield file
    except UnicodeError as error:
        near = ""
        if isinstance(error, UnicodeDecodeError):
            near = f" near {error.object[max(error.start - 20, 0) : error.end + 10]!r}"
        advice = advice or (
            f"Name its encoding, such as {option('encoding', 'cp1252')} for Excel's CSV, "
            f"or {option('encoding', 'utf-16')} for its Unicode text."
        )
        raise InputError(f"{path} is not {name.upper()} text{near}. {advice}") from error
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{path} is cut short or damaged ({error}). Get the file again.") from error


def utf8_reader(file: Any, start: int) -> Callable[[int], bytes]:
    """Return a function that reads on from character `start` of a file from `open_text`, as UTF-8."""
    skipped = sum(
        len(file.read(min(BLOCK_BYTES, start - at)).encode()) for at in range(0, start, BLOCK_BYTES)
    )
    if file.encoding != "utf-8-sig":
        return lambda size: file.read(size).encode()
    # Decoding only to encode again would cost a tenth of a conversion.
    file.buffer.seek(0)
    file.buffer.seek(skipped + 3 * (file.buffer.read(3) == codecs.BOM_UTF8))
    return lambda size: file.buffer.read(size)


def in_threads(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `function` of each item in order, working a few items ahead."""
    threads = min(os.cpu_count() or 1, _MAX_THREADS)
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
