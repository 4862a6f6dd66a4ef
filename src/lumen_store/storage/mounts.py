"""What kind of file system a path is on. Only Linux tells."""

import functools
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

TABLE = Path("/proc/self/mountinfo")

_NETWORK_KINDS = (
    "nfs",
    "lustre",
    "gpfs",
    "beegfs",
    "ceph",
    "cifs",
    "smb",
    "afs",
    "panfs",
    "wekafs",
    "9p",
    "fuse.",
)
_LOCAL_LOCKS = frozenset(("nolock", "local_lock=all", "local_lock=flock", "localflock", "nobrl"))


@dataclass(frozen=True)
class Mount:
    """A file system's type, and the options that it was mounted with."""

    kind: str = ""
    options: frozenset[str] = frozenset()

    @property
    def is_networked(self) -> bool:
        """Whether each read may wait for another machine."""
        return self.kind.startswith(_NETWORK_KINDS)

    @property
    def local_lock_options(self) -> list[str]:
        """The options under which other machines don't see this one's locks."""
        return sorted(self.options & _LOCAL_LOCKS) if self.is_networked else []


def mount_of(path: Path) -> Mount:
    """Return the file system that a path is on, or would be on."""
    for place in (path, *path.parents):
        with suppress(OSError):
            device = os.stat(place).st_dev
            return _mount(TABLE, device)
    return Mount()


@functools.cache
def _mount(table: Path, device: int) -> Mount:
    lines = table.read_text(errors="replace").splitlines() if table.exists() else []
    for fields in map(str.split, lines):
        if fields[2] == f"{os.major(device)}:{os.minor(device)}":
            return Mount(fields[fields.index("-") + 1], frozenset(fields[-1].split(",")))
    return Mount()
