import os
import subprocess
import sys

import numpy as np
import pytest
from converters.makers import converted, mnist_like, refused

import lumen_store as ls


class Counting:
    """A user's source of the numbers 0 to 4, which leaves out 2."""

    def __init__(self, inputs=5, failure=None):
        self.inputs, self.failure, self.described = inputs, failure, False

    def describe(self):
        self.described = True
        columns = {"n": ls.Column("int16")}
        return ls.SourceInfo(columns, self.inputs, {"unit": "m"}, {"by": "hand"}, {"n": 0}, ["Counted."])

    def batches(self):
        yield {"n": [0, 1]}
        yield ls.Skipped("number 2", "even and prime")
        yield lambda: [{"n": [3]}, {"n": [4]}]
        if self.failure:
            raise self.failure


def test_a_users_source_is_written_and_reported(path):
    report, _, rows = converted(Counting(), path)
    assert rows["n"].tolist() == [0, 1, 3, 4]
    assert str(report).splitlines()[1:] == [
        "Skipped 1 of the inputs:",
        "  number 2: even and prime",
        "Note: Counted.",
    ]
    with ls.open(path) as dataset:
        assert dataset.attrs == {"unit": "m"}
        assert dataset.describe()["provenance"] == {"kind": "custom", "by": "hand", "skipped": 1}


@pytest.mark.parametrize("inputs", [4, 6])
def test_inputs_that_are_not_accounted_for_leave_no_store(tmp_path, inputs):
    refused(Counting(inputs), tmp_path, f"has {inputs} inputs, but gave 4 rows and skipped 1")


def test_a_failed_overwrite_keeps_the_old_store(path):
    ls.convert({"old": [7]}, path)
    with pytest.raises(KeyboardInterrupt):
        ls.convert(Counting(failure=KeyboardInterrupt()), path, overwrite=True)
    with ls.open(path) as dataset:
        assert dataset[:]["old"].tolist() == [7]


def test_an_existing_destination_is_refused_before_the_source_is_read(path):
    ls.convert({"old": [7]}, path)
    source = Counting()
    with pytest.raises(ls.ExistsError):
        ls.convert(source, path)
    assert not source.described


def test_a_bad_codec_is_refused_before_the_source_is_read(tmp_path):
    source = Counting()
    refused(source, tmp_path, "zip", compression="zip")
    assert not source.described


def test_a_source_is_never_its_own_destination(tmp_path, path):
    ls.convert({"x": [1]}, path)
    (tmp_path / "link").symlink_to(path)
    with ls.open(path) as reader:
        for source in (path, tmp_path / "link", reader):
            with pytest.raises(ls.InputError, match="the source itself"):
                ls.convert(source, path, overwrite=True)


def test_source_and_destination_never_lie_inside_each_other(tmp_path):
    mnist_like(tmp_path / "in")
    refused(tmp_path / "in", tmp_path / "in", "one inside the other")
    ls.convert({"x": [1]}, tmp_path / "out.zarr")
    mnist_like(tmp_path / "out.zarr" / "kept")
    with pytest.raises(ls.LumenStoreError):
        ls.convert(tmp_path / "out.zarr" / "kept", tmp_path / "out.zarr", overwrite=True)
    assert len(os.listdir(tmp_path / "out.zarr" / "kept")) == 4


def test_an_option_that_the_kind_lacks_is_refused(tmp_path):
    np.save(tmp_path / "x.npy", [1])
    refused(tmp_path / "x.npy", tmp_path, "kind 'npy' does not take the option 'size'.*'columns'", size=3)
    refused(Counting(), tmp_path, "does not take the option 'label'", label="n")


@pytest.mark.parametrize("source", [None, 3, np.zeros(3), [1, 2], [], b"x.csv", {}, ""])
def test_what_is_not_a_source_is_refused(tmp_path, source):
    refused(source, tmp_path, "be converted|empty|no file or folder|at least one")


def test_importing_the_package_imports_no_heavy_library():
    heavy = {"pyarrow", "PIL", "pooch", "rich", "dask", "typer"}
    script = f"import sys, lumen_store; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
