"""The API reference is complete, and the examples in its docstrings print what they say."""

import doctest
import inspect
import re
import runpy
import shutil
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest

import lumen_store as ls

API_PAGE = runpy.run_path(str(Path(__file__).parents[1] / "tools/api_page.py"))
DOCUMENTED = API_PAGE["NAMES"]
TORCH_LOADER = "lumen_store.torch.DataLoader"
LENIENT = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
# By the words in an example that show that it needs an extra, the package to look for.
EXTRAS = {"import torch": "torch", "ImageTransform": "cykooz_resizer", "sparse=True": "scipy"}


def methods(value):
    """Return a class's public methods, and those of its special methods that have an example."""
    members = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
    return {
        name: method
        for name, method in members
        if (getattr(method, "__module__", None) or "").startswith("lumen_store")
        and (not name.startswith("_") or ">>>" in (method.__doc__ or ""))
    }


def callables():
    """Return the name of everything in the reference that needs an example. An inherited docstring counts once."""
    names, seen = list(DOCUMENTED), set()
    for owner in sorted(DOCUMENTED):
        if owner == TORCH_LOADER:  # torch is optional, and this loader's methods are the plain one's.
            continue
        for name, method in methods(resolve_name(owner)).items():
            if (name, inspect.getdoc(method)) not in seen or not inspect.getdoc(method):
                names.append(f"{owner}.{name}")
            seen.add((name, inspect.getdoc(method)))
    return names


@pytest.fixture(scope="module")
def iris_store(tmp_path_factory):
    return ls.convert("iris", tmp_path_factory.mktemp("examples") / "iris.zarr").path


@pytest.mark.parametrize("name", callables())
def test_every_public_callable_has_an_example_that_holds(name, iris_store, tmp_path, monkeypatch):
    if name == TORCH_LOADER:
        pytest.importorskip("torch")
    value = resolve_name(name)
    text = (value.__doc__ if inspect.isclass(value) else inspect.getdoc(value)) or ""
    test = doctest.DocTestParser().get_doctest(text, {"ls": ls, "np": np}, name, None, None)
    assert "Examples:" in text, "Without this heading, the reference shows an example as prose."
    assert any(example.want for example in test.examples), "No example shows a result."
    for words, package in EXTRAS.items():
        if any(words in example.source for example in test.examples):
            pytest.importorskip(package)

    shutil.copytree(iris_store, tmp_path / "iris.zarr")
    monkeypatch.chdir(tmp_path)
    runner, report = doctest.DocTestRunner(verbose=False, optionflags=LENIENT), []
    if runner.run(test, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


def test_the_reference_has_each_public_name_once():
    shown = [resolve_name(name) for name in DOCUMENTED if name != TORCH_LOADER]
    assert [name for name in ls.__all__ if shown.count(getattr(ls, name)) != 1] == []
    assert DOCUMENTED.count(TORCH_LOADER) == 1


def test_the_reference_is_current():
    pytest.importorskip("torch")
    assert API_PAGE["PAGE"].read_text() == API_PAGE["page"](), "Run `tools/run python tools/api_page.py`."


def test_the_reference_shows_the_arguments_and_the_example_of_a_method():
    stitch = API_PAGE["PAGE"].read_text().split("#### `PatchView.stitch`")[1].split("\n#")[0]
    assert "\nstitch(" in stitch
    assert "```pycon\n>>> " in stitch


def test_the_reference_has_each_class_that_a_public_call_returns():
    documented = {name.rpartition(".")[2] for name in DOCUMENTED}
    public = [getattr(ls, name) for name in ls.__all__]
    calls = [
        *filter(inspect.isfunction, public),
        *(method for value in public for method in methods(value).values()),
    ]
    returned = {inspect.formatannotation(call.__annotations__.get("return")) for call in calls}
    classes = set(re.findall(r"\b[A-Z]\w+", " ".join(returned)))
    not_ours = {"Any", "Batch", "Callable", "Index", "Iterable", "Mapping", "None", "Output", "Piece"}
    assert classes - not_ours - documented == set()
