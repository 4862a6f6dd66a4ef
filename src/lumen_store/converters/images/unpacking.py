"""The paths that the files of several archives would have, had they been unpacked side by side."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from lumen_store.converters.images import layouts
from lumen_store.converters.inputs.archives import ListedFile
from lumen_store.format.split_names import split_in


class Unpacked(NamedTuple):
    """Says that the folder `inner` of an archive, or all of it if that is empty, counts as `folder`."""

    archive: str
    inner: str
    folder: str

    def path_of(self, inside: str) -> str:
        """Return the path for one in the archive."""
        return f"{self.folder}/{inside.removeprefix(f'{self.inner}/')}".strip("/")


def unpacked(archives: Mapping[str, Sequence[ListedFile]]) -> list[Unpacked]:
    """Give each archive a folder of its name, unless it has one folder, and no file would replace another."""
    stems = {archive: re.sub(r"(?i)(\.tar)?\.\w+$", "", archive) for archive in archives}
    names = stems if len(set(stems.values())) == len(stems) else {archive: archive for archive in archives}
    paths = {archive: [one.path for one in files if not one.is_hidden] for archive, files in archives.items()}
    tops = {archive: _only_folder(inside) for archive, inside in paths.items()}
    merged = [Unpacked(archive, "", _folder(archive, names[archive], tops[archive])) for archive in archives]
    places = [place for one in merged for place in set(map(one.path_of, paths[one.archive]))]
    # As with cats.zip and dogs.zip, of which each holds `images/`.
    are_wrapped = len(set(tops.values())) == 1 and all(
        layouts.is_container(top) and not layouts.split_of(top) for top in tops.values()
    )
    only_names_differ = (
        are_wrapped
        and len(set(map(posixpath.dirname, places))) == 1 < len(archives)
        and not layouts.are_numbered(list(names.values()))
    )
    if len(set(places)) == len(places) and not only_names_differ:
        return merged
    return [Unpacked(archive, tops[archive] if are_wrapped else "", names[archive]) for archive in archives]


def _only_folder(paths: Sequence[str]) -> str:
    tops = {path.partition("/")[0] if "/" in path else "" for path in paths}
    return tops.pop() if len(tops) == 1 else ""


def _folder(archive: str, name: str, top: str) -> str:
    names_a_split = split_in(posixpath.basename(name)) and not split_in(top)
    return posixpath.dirname(archive) if top and not names_a_split else name
