"""Compiles kernels.c into this folder: `python src/lumen_store/native/build.py`.

An install runs this file before any dependency is there, so it imports only the standard library.
"""

import os
import shlex
import subprocess
import sys
import zlib
from pathlib import Path

SOURCE = Path(__file__).with_name("kernels.c")

# Floats must round as NumPy's do, so no two operations may be fused.
_FLAGS = ("-std=c11", "-O3", "-ffp-contract=off", "-fPIC", "-shared")


def library_path() -> Path:
    """Return where the library belongs. It is named after its source, so that a stale one is never loaded."""
    return SOURCE.with_name(f"kernels-{zlib.crc32(SOURCE.read_bytes()):08x}.so")


def compile_to(library: Path) -> bool:
    """Compile with `$CC` and `$CFLAGS`, and say whether that worked."""
    draft = library.with_name(f"draft-{os.getpid()}.so")
    compiler = shlex.split(os.environ.get("CC", "cc"))
    flags = shlex.split(os.environ.get("CFLAGS", ""))
    try:
        subprocess.run([*compiler, *_FLAGS, *flags, str(SOURCE), "-o", str(draft)], check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        print(
            f"lumen-store's compiled core was not built, so NumPy will do its work: {error}", file=sys.stderr
        )
        return False
    draft.replace(library)
    return True


def build_in_place() -> None:
    """Compile unless the library is up to date, and remove older ones."""
    library = library_path()
    for other in set(library.parent.glob("kernels-*.so")) - {library}:
        other.unlink(missing_ok=True)
    if not library.exists():
        compile_to(library)


if __name__ == "__main__":
    build_in_place()
