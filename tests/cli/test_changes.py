from pathlib import Path

import lumen_store as ls
from lumen_store.converters.run.aside import AsideStore


def test_a_study_is_changed_from_the_command_line(run):
    Path("a.csv").write_text(
        "patient,grade,seen,ok\n1,low,2024-01-02,true\n2,high,2024-01-03,true\n3,low,2024-02-01,true\n"
    )
    Path("b.csv").write_text("patient,grade,seen,ok\n4,mid,2024-03-01,false\n")
    run("convert", "a.csv", "s.h5", "--categorical", "patient", "--classes", "grade=low,high")
    run("tag", "s.h5", "v1")
    assert "New classes in 'grade': 'mid'" in run("convert", "b.csv", "s.h5", "--append").out
    run(
        "update",
        "s.h5",
        "--where",
        "patient=3",
        "--set",
        "grade=high",
        "--set",
        "seen=2025-05-05",
        "--set",
        "ok=False",
    )
    assert "Updated 2 rows" in run("update", "s.h5", "--rows", "0-1", "--set", "grade=mid").out
    run("rename-column", "s.h5", "grade", "level")
    assert ["3", "high", "2025-05-05", "False"] in [row[-4:] for row in run("head", "s.h5").rows()]
    assert ["3", "low", "2024-02-01", "True"] in [
        row[-4:] for row in run("head", "s.h5", "--tag", "v1").rows()
    ]
    assert ["v1", "3", "4"] in run("info", "s.h5").rows()
    assert "--drop-tags" in run("delete-rows", "s.h5", "--where", "patient=2", status=1).err
    run("drop-tag", "s.h5", "v1")
    run("drop-column", "s.h5", "ok")
    assert "Reclaimed" in run("compact", "s.h5").out
    assert "3 remain" in run("delete-rows", "s.h5", "--where", "patient=2").out
    assert ls.open("s.h5").to_pandas()["level"].tolist() == ["mid", "high", "mid"]


def test_rows_and_values_that_make_no_sense_change_nothing(run):
    ls.convert({"x": [1, 2]}, "s.zarr")
    run("delete-rows", "s.zarr", status=2)
    run("delete-rows", "s.zarr", "--rows", "1-2", status=2)
    assert "No row" in run("delete-rows", "s.zarr", "--where", "x=5", status=1).err
    assert "not a value of 'x'" in run("update", "s.zarr", "--rows", "0", "--set", "x=1.5", status=1).err
    assert ls.open("s.zarr")["x"][:].tolist() == [1, 2]


def test_an_interrupted_conversion_says_how_to_go_on(run, monkeypatch, sizes):
    def interrupted(self, progress, save=AsideStore.save):
        save(self, progress)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        sizes.latest_save_seconds = 0
        patch.setattr(AsideStore, "save", interrupted)
        assert "--resume" in run("convert", "iris", "s.zarr", status=130).err
    assert "150 rows" in run("convert", "iris", "s.zarr", "--resume").out
