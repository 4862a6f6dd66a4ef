"""Watches, fails and replays the calls of the layer through which all file changes pass."""

import os
import shutil
import signal
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

from lumen_store.storage import disk

CALLS = ("write", "resize", "sync", "make_folder", "rename", "remove")


@contextmanager
def intercepted(hook):
    """Call `hook(number, name, real, arguments)` in place of each file change."""
    count = iter(range(1 << 30))

    def wrapper(name, real):
        return lambda *arguments: hook(next(count), name, real, arguments)

    with ExitStack() as stack:
        for name in CALLS:
            stack.enter_context(mock.patch.object(disk, name, wrapper(name, getattr(disk, name))))
        yield


def killed_at(call, action):
    if (child := os.fork()) == 0:
        try:
            with intercepted(
                lambda n, _, real, args: os.kill(os.getpid(), signal.SIGKILL) if n == call else real(*args)
            ):
                action()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


class PowerLoss:
    """A file system in which a change is sure to last only once its file or folder has been synced."""

    def __init__(self, root):
        self.root = root
        self.nodes = {root: 0}  # The live path of each file and folder, and its number.
        self.folders = {0}
        self.log = []  # [change, the number whose sync makes it last, the length of the log at that sync]
        self.made = 1
        for path in sorted(root.rglob("*")):
            self._create(path, path.is_dir())
            if path.is_file():
                self.log.append([("write", self.nodes[path], 0, path.read_bytes()), None, 0])
        for entry in self.log:
            entry[2] = 0
        self.start = len(self.log)

    def _create(self, path, folder):
        number, self.made = self.made, self.made + 1
        self.nodes[path] = number
        self.folders |= {number} if folder else set()
        self._add(("link", number, None, (self.nodes[path.parent], path.name)), self.nodes[path.parent])

    def _add(self, change, owner):
        self.log.append([change, owner, None])

    def hook(self, _, name, real, arguments):
        real(*arguments)
        path = Path(arguments[0])
        if name in ("write", "make_folder") and path not in self.nodes:
            self._create(path, name == "make_folder")
        if path not in self.nodes:
            return  # The lock file.
        number = self.nodes[path]
        if name == "write":
            # In two halves, since a write can be torn.
            offset, data = arguments[1], bytes(arguments[2])
            half = len(data) // 2
            self._add(("write", number, offset, data[:half]), number)
            self._add(("write", number, offset + half, data[half:]), number)
        elif name == "resize":
            self._add(("resize", number, arguments[1], None), number)
        elif name == "sync":
            self._add(("sync", number, None, None), number)
            for entry in self.log:
                if entry[1] == number and entry[2] is None:
                    entry[2] = len(self.log)
        elif name in ("rename", "remove"):
            source, target = (self.nodes[path.parent], path.name), None
            moved = {old: self.nodes.pop(old) for old in list(self.nodes) if old.is_relative_to(path)}
            if name == "rename":
                new = Path(arguments[1])
                target = (self.nodes[new.parent], new.name)
                self.nodes |= {new / old.relative_to(path): node for old, node in moved.items()}
            self._add(("link", number, source, target), (target or source)[0])

    def image(self, moment, survives):
        """The disk after a loss of power at `moment`; `survives()` decides each unsynced change.

        It lists each path with its bytes, or with None for a folder.
        """
        data, names = {}, {}
        for (kind, number, a, b), _, synced in self.log[:moment]:
            if (synced is None or synced > moment) and not survives():
                continue
            content = data.setdefault(number, bytearray())
            if kind == "write" and b:
                content.extend(bytes(max(0, a - len(content))))
                content[a : a + len(b)] = b
            elif kind == "resize":
                data[number] = content[:a].ljust(a, b"\0")
            elif kind == "link":
                names = {place: node for place, node in names.items() if node != number}
                names |= {b: number} if b else {}

        def walk(number, path):
            yield path, None if number in self.folders else bytes(data.get(number, b""))
            for (parent, name), child in sorted(names.items()):
                if parent == number:
                    yield from walk(child, path / name)

        return tuple(walk(0, self.root))

    def restore(self, image):
        shutil.rmtree(self.root)
        for path, content in image:
            if content is None:
                path.mkdir()
            else:
                path.write_bytes(content)
