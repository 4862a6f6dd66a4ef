import json
import re
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
from converters.makers import picture
from PIL import Image

import lumen_store as ls
from lumen_store.converters.options import Typed
from lumen_store.converters.run.kinds import ALL_KINDS


def test_every_option_of_a_source_has_a_flag_that_reaches_convert(run, monkeypatch):
    typed = {
        Typed.TEXT: (["a"], "a"),
        Typed.NUMBER: (["1"], 1),
        Typed.SWITCH: ([], True),
        Typed.NAMES: (["a,b"], ["a", "b"]),
        Typed.WORDS: (["a=b,c=d"], {"a": "b", "c": "d"}),
        Typed.PAIRS: (["a=b,c"], {"a": "b,c"}),
        Typed.LISTS: (["a=b,c"], {"a": ["b", "c"]}),
        Typed.LISTS_OR_NONE: (["a=b,c"], {"a": ["b", "c"]}),
        Typed.SIZE: (["3x4"], (3, 4)),
    }
    options = {name: typed[one.typed] for kind in ALL_KINDS.values() for name, one in kind.flags.items()}
    given = {}
    monkeypatch.setattr(ls, "convert", lambda *_, **keywords: given.update(keywords))
    words = [
        word for name, (values, _) in options.items() for word in (f"--{name.replace('_', '-')}", *values)
    ]
    run("convert", "in", "out.zarr", *words)
    assert {name: given[name] for name in options} == {name: value for name, (_, value) in options.items()}


def test_a_flag_that_is_not_given_gives_no_option(run):
    np.save("a.npy", np.arange(3))
    assert "3 rows" in run("convert", "a.npy", "a.zarr", "--no-splits").out
    assert "not both" in run("convert", "a.npy", "b.zarr", "--no-splits", "--splits", "a=b", status=2).err


def test_every_option_that_a_message_spells_is_a_flag(run):
    texts = [file.read_text("utf-8") for file in Path(ls.__file__).parent.rglob("*.py")]
    spelled = {name for text in texts for name in re.findall(r"(?:spelled|flag)\(['\"](\w+)", text)}
    flags = re.findall(r"--([\w-]+)", run("convert", "--help").out)
    assert {"resume", "layout"} <= spelled <= {flag.replace("-", "_") for flag in flags}


def test_table_flags_shape_the_store(run):
    Path("in.txt").write_text("title\np1\tp2\tid\tpet\n1\t2\t7\tdog\n3\t4\t8\tcat\n")
    flags = "--skip-rows 1 --delimiter \\t --label pet --pack x=p1,p2 --dtypes id=str --compression x=lz4"
    assert run("convert", "in.txt", "out.h5", *flags.split()).out.startswith("Wrote 2 rows")
    with ls.open("out.h5") as dataset:
        found = {name: cells.tolist() for name, cells in dataset[:].items()}
        assert found == {"x": [[1, 2], [3, 4]], "id": ["7", "8"], "label": [1, 0]}
        assert dataset.describe()["columns"]["x"]["compression"] == "lz4"


def test_workers_convert_images(run):
    picture(Path("in/cat/a.png"))
    run("convert", "in", "out.zarr", "--workers", "2", "--size", "3x5", "--image-mode", "RGB")
    with ls.open("out.zarr") as dataset:
        assert dataset["image"].shape == (1, 3, 5, 3)


def test_info_counts_classes_in_each_split_and_fold(run, path):
    run("convert", "iris", path)
    assert ["setosa", "50"] in run("info", path).rows()
    run("split", path, "train=0.8", "test=0.2", "--stratify", "label")
    run("kfold", path, "-k", "4", "--stratify", "label")
    rows = run("info", path).rows()
    assert ["label", "=", "setosa", "40", "10"] in rows
    assert ["label", "=", "virginica", "10", "10", "10", "10"] in rows
    with ls.open(path) as dataset:
        assert json.loads(run("info", path, "--json").out) == dataset.describe()


def test_marks_of_another_tools_file_go_to_a_sidecar(run):
    with h5py.File("lab.h5", "w") as file:
        file["x"], file["other"] = np.arange(12), np.arange(3)
    before, flags = Path("lab.h5").read_bytes(), ["--columns", "x", "--sidecar", "marks.zarr"]
    run("kfold", "lab.h5", "-k", "3", *flags)
    assert ["rows", "4", "4", "4"] in run("info", "lab.h5", *flags).rows()
    run("audit", "lab.h5", *flags)
    assert Path("lab.h5").read_bytes() == before


def test_head_names_classes_and_summarises_large_cells(run):
    columns = {
        "x": ls.Column("float32", (2,)),
        "big": ls.Column("uint8", (9, 9)),
        "y": ls.Column("int8", classes=["a", "b"]),
    }
    with ls.Writer("s.zarr", columns) as writer:
        writer.extend({"x": [[0.1, 2]] * 3, "big": np.zeros((3, 9, 9), np.uint8), "y": [1, -1, 0]})
    assert run("head", "s.zarr", "-n", "2").rows()[2:] == [
        ["0", "[0.1", "2.0]", "uint8", "(9,", "9)", "b"],
        ["1", "[0.1", "2.0]", "uint8", "(9,", "9)", "(missing)"],
    ]


def test_verify_and_audit_fail_when_they_find_something(run):
    values = np.arange(1000, 1020)
    ls.convert({"x": values}, "s.h5")
    run("kfold", "s.h5", "-k", "2", "--method", "ordered")
    run("audit", "s.h5")
    run("verify", "s.h5")
    Path("s.h5").write_bytes(Path("s.h5").read_bytes().replace(values.tobytes(), values[::-1].tobytes()))
    assert "'x'" in run("verify", "s.h5", status=1).out
    ls.convert({"x": np.tile(values, 2)}, "twice.h5")
    run("kfold", "twice.h5", "-k", "2", "--method", "ordered")
    run("audit", "twice.h5", status=1)


@pytest.mark.parametrize("flags", [[], ["--encoded"]])
def test_preview_shows_each_classes_own_images(run, flags):
    for number, colour in enumerate(["red", "blue"]):
        Path("in", str(number)).mkdir(parents=True)
        Image.new("RGB", (8, 8 + number), colour).save(f"in/{number}/a.png")
    run("convert", "in", "s.zarr", *flags)
    run("preview", "s.zarr", "sheet.png")
    with Image.open("sheet.png") as sheet:
        red, blue = (
            np.nonzero((np.asarray(sheet) == rgb).all(axis=2))[0] for rgb in ([255, 0, 0], [0, 0, 255])
        )
    assert min(len(red), len(blue)) > 2000
    assert red.max() < blue.min()
    assert "--overwrite" in run("preview", "s.zarr", "sheet.png", status=1).err


@pytest.mark.parametrize("flags", [[], ["--encoded", "--shorter-side", "6", "--quality", "95"]])
def test_preview_draws_masks_over_their_images(run, flags):
    Image.new("RGB", (8, 8), (255, 0, 0)).save("1.png")
    Image.fromarray(np.repeat([0, 3], 32).reshape(8, 8).astype("u1")).save("1-m.png")
    Path("t.csv").write_text("id,y\n1,2\n")
    run("convert", "t.csv", "s.zarr", "--images", "photo={id}.png", "--masks", "parts={id}-m.png", *flags)
    run("preview", "s.zarr", "sheet.png")
    with Image.open("sheet.png") as sheet:
        rows, columns = np.nonzero((np.asarray(sheet) == [255, 0, 0]).all(axis=2))
        assert len(rows) == 56 * 28
        assert len({sheet.getpixel((x, rows.max() + 9)) for x in columns.tolist()} - {(255, 255, 255)}) == 1


def test_no_repeated_flag_is_dropped_in_silence(run):
    ls.convert({"a": np.arange(40) % 2, "b": np.arange(40) % 5, "t": np.arange(40)}, "s.zarr")
    assert "--seed is given 2 times" in run("kfold", "s.zarr", "--seed", 1, "--seed=2", status=2).err
    result = run("kfold", "s.zarr", "-k", 2, "--stratify", "a", "--stratify", "b", "--overwrite")
    assert ("By a:" in result.out, "By b:" in result.out, result.err) == (True, True, "")
    assert (
        "4 rows lie in a gap"
        in run("kfold", "s.zarr", "-k", 3, "--order-by", "t", "--gap", 2, "--overwrite").out
    )
    assert "order_by t, gap 2" in run("info", "s.zarr").out


def accuracies(result):
    return [float(found) for found in re.findall(r"fold \d: accuracy ([\d.]+)%, [\d,]+ rows/s", result.out)]


def test_the_demo_learns_iris_and_leaves_no_files(run, tmp_path):
    found = accuracies(run("demo"))
    assert (len(found), list(tmp_path.iterdir())) == (5, [])
    assert np.mean(found) >= 93


def test_the_demo_learns_mnist(run, data_dir):
    found = accuracies(run("demo", data_dir / "mnist"))
    assert len(found) == 5
    assert min(found) >= 90


@pytest.mark.parametrize(
    ("command", "title", "cells"),
    [
        (["delete-rows", "s.h5", "--rows", "3"], "Erasing", 18),
        (["compact", "s.h5"], "Compacting", 20),
        *((["export", "s.h5", f"out.{suffix}"], "Exporting", 10) for suffix in ("csv", "npz", "parquet")),
    ],
)
def test_a_long_command_shows_a_bar_that_reaches_its_end(run, monkeypatch, command, title, cells):
    ls.convert({"a": np.arange(10), "b": np.arange(10)}, "s.h5")
    tasks = []
    monkeypatch.setitem(sys.modules, "ipykernel", None)  # As in a notebook, where bars are drawn.
    monkeypatch.setattr("rich.progress.Progress.stop", lambda bar: (tasks.extend(bar.tasks), bar.live.stop()))
    run(*command)
    assert [(task.description, task.completed, task.total) for task in tasks] == [(title, cells, cells)]


def test_preview_draws_a_scan_and_not_its_affine(run):
    values = np.zeros((12, 12, 9), "i2")
    values[:6, :, 4] = 100
    ls.convert({"scan_affine": np.eye(4)[None], "scan": values[None]}, "s.zarr")
    run("preview", "s.zarr", "sheet.png")
    with Image.open("sheet.png") as sheet:
        assert (np.asarray(sheet) == 0).all(axis=2).sum() == 56 * 28
