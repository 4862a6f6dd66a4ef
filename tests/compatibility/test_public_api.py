"""The public signatures and flags. Lines of `public_api.txt` may be added, and never changed or removed.

After an addition, `python tests/compatibility/test_public_api.py > tests/compatibility/public_api.txt`.
"""

import ast
import dataclasses
import inspect
from pathlib import Path

import typer

import lumen_store as ls
from lumen_store.checks.damage import Damage, VerifyReport
from lumen_store.checks.leaks import AuditReport, Finding
from lumen_store.cli.app import app
from lumen_store.converters import cifar, cw, idx, images, known, npy, store, tables
from lumen_store.converters.conversion import ConvertReport
from lumen_store.dataset.stats import Stats
from lumen_store.marks import BalanceReport
from lumen_store.schema import Bounds

RETURNED = [AuditReport, BalanceReport, Bounds, ConvertReport, Damage, Finding, Stats, VerifyReport]


def parameters(name, function, only_keywords=False):
    for place, one in enumerate(
        p for p in inspect.signature(function).parameters.values() if p.name != "self"
    ):
        default = "" if one.default is one.empty else f" = {one.default!r}"
        if one.kind is one.KEYWORD_ONLY:
            yield f"{name}(*, {one.name}{default})"
        elif not only_keywords:
            yield f"{name}({place}: {one.replace(annotation=one.empty, default=one.empty)}{default})"


def members(name, kind, *, called):
    names = (
        {*dir(kind), *(field.name for field in dataclasses.fields(kind))}
        if dataclasses.is_dataclass(kind)
        else dir(kind)
    )
    for member in (one for one in names if not one.startswith("_")):
        yield f"{name}.{member}"
        if inspect.isroutine(value := getattr(kind, member, None)):
            assert value.__doc__ or inspect.getdoc(value), f"{name}.{member} is not documented"
            yield from parameters(f"{name}.{member}", value)
    if called:
        yield from parameters(name, kind.__init__)


def surface():
    for name in ls.__all__:
        value = getattr(ls, name)
        assert value.__doc__, f"{name} is not documented"
        if not inspect.isclass(value):
            yield name
            yield from parameters(name, value)
        elif issubclass(value, Exception):
            yield from (f"{name} is a {base.__name__}" for base in value.__mro__[1:-3])
        else:
            yield from members(name, value, called=value not in (ls.Dataset, ls.Reader, ls.Source))
    for kind in RETURNED:
        yield from members(kind.__name__, kind, called=False)
    for module in (cifar, cw, idx, images, known, npy, store, tables):
        for name, driver in vars(module).items():
            if name.endswith("Source") and driver.__module__.startswith(module.__name__):
                yield from parameters(f"convert[{name.removesuffix('Source')}]", driver, only_keywords=True)
    # Read from the source, since torch is optional.
    tree = ast.parse(Path(ls.__file__).with_name("torch.py").read_text())
    init = next(node for node in ast.walk(tree) if getattr(node, "name", "") == "__init__").args
    for argument, default in zip(init.kwonlyargs, init.kw_defaults, strict=True):
        yield f"torch.DataLoader(*, {argument.arg} = {ast.unparse(default)})"
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            yield from (
                f"lumen-store {name} {flag} = {option.default!r}"
                for flag in (*option.opts, *option.secondary_opts)
            )


def test_the_public_surface_is_pinned():
    assert set(surface()) == set(Path(__file__).with_name("public_api.txt").read_text().splitlines())


if __name__ == "__main__":
    print(*sorted(set(surface())), sep="\n")
