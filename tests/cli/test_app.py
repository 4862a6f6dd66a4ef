import subprocess
import sys
import warnings
from importlib.metadata import version

import pytest

import lumen_store as ls


def test_the_module_runs_as_the_command():
    printed = subprocess.check_output([sys.executable, "-m", "lumen_store.cli", "--version"], text=True)
    assert printed == f"lumen-store {version('lumen-store')}\n"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("info nothing.zarr", 1, "nothing.zarr"),
        ("convert iris iris.zarr", 1, "overwrite"),
        ("convert iris out.txt", 1, ".zarr"),
        ("convert nothing.csv out.zarr", 1, "no file or folder"),
        ("convert iris out.zarr --size 4", 1, "does not take the option 'size'"),
        ("convert iris out.zarr --size big", 2, "480x640"),
        ("convert iris out.zarr --compression zip", 1, "zip"),
        ("convert iris out.zarr --workers 2 --scheduler 127.0.0.1:1", 2, "not both"),
        ("split iris.zarr 0.8 0.2", 2, "NAME=VALUE"),
        ("split iris.zarr train=most", 2, "must be a number"),
        ("split iris.zarr train=0.5 train=0.5", 2, "each name once"),
        ("kfold iris.zarr -k 151", 1, "150"),
        ("kfold iris.zarr --stratify species", 1, "'label'"),
        ("head iris.zarr --columns petals", 1, "petals"),
        ("preview iris.zarr out.jpg", 1, ".png"),
        ("preview iris.zarr nowhere/out.png", 1, "nowhere"),
        ("preview iris.zarr out.png --image features", 1, "not a column of images"),
    ],
)
def test_a_mistake_gives_one_message_and_a_failing_status(run, line, status, message):
    run("convert", "iris", "iris.zarr")
    result = run(*line.split(), status=status)
    assert (result.out, result.err.count("Error")) == ("", 1)
    assert message in result.err


def test_a_warning_is_one_line(run, monkeypatch):
    monkeypatch.setattr(ls, "convert", lambda *_, **__: warnings.warn("two\nlines", ls.LumenStoreWarning, 1))
    assert run("convert", "iris", "iris.zarr").err == "Warning: two lines\n"


def test_text_from_data_is_neither_markup_nor_an_escape(run):
    name = "[/bold]\x1b[2J:smile:"
    with ls.Writer("s.zarr", {name: ls.Column(str), "label": ls.Column("int8", classes=[name])}) as writer:
        writer.extend({name: [f"{name}\n\x9b"] * 4, "label": [0] * 4})
    for line, status in (("kfold s.zarr -k 2 --stratify label", 0), ("info s.zarr", 0), ("head s.zarr", 0)):
        printed = run(*line.split(), status=status).out
        assert r"[/bold]\x1b[2J:smile:" in printed
        assert not {"\x1b", "\x9b"} & set(printed)
    assert "\x1b" not in run("info", name, status=1).err
