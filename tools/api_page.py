"""Write docs/api.md from the docstrings. Run it as `tools/run python tools/api_page.py`."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name

PAGE = Path(__file__).parents[1] / "docs/api.md"
WIDTH = 110

HEAD = """\
# API reference

<!-- fmt:off -->

The public API is the names in `lumen_store.__all__`, `lumen_store.torch` and [the commands](commands.md), with the
attributes and methods of what they return. The constructors and modules of those [results](#results) are internal.

`tools/run python tools/api_page.py` makes this page from the docstrings, which `help` shows too. The tests run each
example in an empty folder, after these lines. In an example's output, `...` stands for text that is left out.

```python
import numpy as np

import lumen_store as ls

ls.convert("iris", "iris.zarr")  # 150 flowers, with the columns "features" and "label"
```"""

# By section, the names below `lumen_store`.
SECTIONS = {
    "Get data in": "convert load_dataset Source SourceInfo Skipped Writer Column",
    "Read": "open Reader Dataset concat Ragged export",
    "Mark splits and folds": "mark_split mark_folds unlink",
    "Load batches": "DataLoader torch.DataLoader Balanced Weighted RandomPatches collate",
    "Make model inputs": "Adapter Field ImageTransform",
    "Change a store": "add_column update delete_rows rename_column drop_column tag drop_tag compact",
    "Check a store": "verify audit find_copies",
    "Results": """
        converters.run.report.ConvertReport marks.report.BalanceReport write.damage.VerifyReport
        write.damage.Damage marks.audit_report.AuditReport marks.findings.Finding
        marks.copies.recording.CopiesReport views.stats.Stats core.schema.Bounds views.column.ColumnArray
        views.folds.FoldSplitter dataset.base.PatchView adapter.ready.ColumnPlace""",
    "Errors": """
        LumenStoreError InputError FormatError ColumnNotFoundError RowIndexError NotFoundError ExistsError
        StorageError CorruptStoreError StoreChangedError StoreLockedError MissingExtraError LumenStoreWarning""",
}
NAMES = [f"lumen_store.{name}" for names in SECTIONS.values() for name in names.split()]


def title(name):
    """Return what users call it."""
    return name if name.startswith("torch.") else name.rpartition(".")[2]


def parameters(function):
    """Return each parameter with its default. They come from the source, whose text no Python version changes."""
    arguments = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0].args
    for node in ast.walk(arguments):
        if isinstance(node, ast.arg):
            node.annotation = None
    return re.sub(r"^(self|cls)(, /)?(, |$)", "", ast.unparse(arguments))


def signature(name, function):
    if function.__code__.co_filename.endswith(".py"):
        listed = parameters(function)
    else:  # A dataclass's constructor has no source.
        found = list(inspect.signature(function).parameters.values())[1:]
        listed = ", ".join(str(one.replace(annotation=one.empty)) for one in found)
    line = f"{name}({listed})".replace("'", '"')
    return f"```py\n{textwrap.fill(line, WIDTH, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def markdown(docstring):
    """Return a docstring's prose as it is, its examples as code, and its other sections as lists."""
    parts = []
    for part in re.split(r"(?m)(^[A-Z]\w+:\n(?:(?:    .*)?\n)+)", docstring + "\n"):
        heading, _, body = part.partition("\n")
        body = textwrap.dedent(body).strip()
        if heading == "Examples:":
            parts.append(f"```pycon\n{body}\n```")
        elif re.fullmatch(r"[A-Z]\w+:", heading):
            items = re.sub(r"(?m)^([*\w]+): ", r"- `\1`: ", body)
            parts += [heading.replace("Args", "Arguments"), re.sub(r"(?m)^ +", "  ", items)]
        elif part.strip():
            parts.append(part.strip())
    return parts


def members(cls):
    """Yield the documented members of a class, but for those that it inherits from another on this page."""
    shown = {resolve_name(name) for name in NAMES}
    seen = {name for base in shown.intersection(cls.__mro__[1:]) for name in dir(base)}
    for base in cls.__mro__:
        for name in vars(base):
            member = getattr(cls, name, None)
            function = member.fget if isinstance(member, property) else member
            is_python = inspect.isfunction(function) or inspect.ismethod(function)
            if name in seen or not is_python or not function.__module__.startswith("lumen_store"):
                continue
            seen.add(name)
            text = inspect.getdoc(member) or ""
            if text and (not name.startswith("_") or ">>>" in text):
                yield name, member


def entry(name, with_constructor):
    value, shown = resolve_name(f"lumen_store.{name}"), title(name)
    parts = [f"### {shown}"]
    if not inspect.isclass(value):
        return [*parts, signature(shown, value), *markdown(inspect.getdoc(value))]
    if with_constructor:
        parts.append(signature(shown, value.__init__))
    parts += markdown(inspect.getdoc(value))
    if name == "torch.DataLoader":  # Its own methods are hooks for frameworks.
        return parts
    for member_name, member in members(value):
        parts.append(f"#### `{shown}.{member_name}`")
        if not isinstance(member, property):
            parts.append(signature(member_name, member))
        parts += markdown(inspect.getdoc(member))
    return parts


def page():
    contents, parts = ["| Job | Names |", "|---|---|"], []
    for section, listed in SECTIONS.items():
        names = listed.split()
        links = [f"[`{title(name)}`](#{title(name).lower().replace('.', '')})" for name in names]
        contents.append(f"| {section} | {', '.join(links)} |")
        parts.append(f"## {section}")
        for name in names:
            made_by_users = section not in ("Results", "Errors") and name not in (
                "Dataset",
                "Reader",
                "Source",
            )
            parts += entry(name, made_by_users)
    return "\n\n".join([HEAD, "\n".join(contents), *parts]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
