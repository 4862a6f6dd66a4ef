import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

import lumen_store as ls


def test_a_spreadsheet_export_reads_back_from_the_store(tmp_path, path):
    file = tmp_path / "t.csv"
    file.write_text(
        "Run 7\nm/s;../Größe;day;kind\n1,5;007;31.01.2024;b\n;;;\n;NA;;a\n2;é;01.02.2024;\n", "utf-8"
    )
    ls.convert(file, path, label="kind")
    with ls.open(path) as dataset:
        rows = dataset[:]
        assert dataset.columns["label"].classes == ("a", "b")
    np.testing.assert_array_equal(rows["m/s"], [1.5, np.nan, 2])
    np.testing.assert_array_equal(rows["day"], np.array(["2024-01-31", "NaT", "2024-02-01"], "M8[D]"))
    assert rows["../Größe"].tolist() == ["007", "NA", "é"]
    assert rows["label"].tolist() == [1, 0, -1]


def test_an_executor_keeps_the_order_of_parquet_rows(tmp_path, path):
    table = pa.table({"n": range(50), "v": [list(range(n % 4)) for n in range(50)], "s": ["é", ""] * 25})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=7)
    with ThreadPoolExecutor(3) as executor:
        ls.convert(tmp_path / "t.parquet", path, executor=executor)
    with ls.open(path) as dataset:
        assert {
            name: [np.asarray(c).tolist() for c in cells] for name, cells in dataset[:].items()
        } == table.to_pydict()


def test_a_late_refusal_leaves_no_store(tmp_path, path):
    (tmp_path / "t.csv").write_text("x\n1\n300\n")
    with pytest.raises(ls.InputError, match="row 3: 300 does not fit uint8"):
        ls.convert(tmp_path / "t.csv", path, dtypes={"x": "uint8"})
    assert not path.exists()


def test_tables_do_not_need_pandas(tmp_path):
    (tmp_path / "t.csv").write_text("x,ok,when,k\n1,true,2024-01-31T01:00Z,a\n,false,,b\n")
    script = """if True:
        import sys
        class Absent:
            def find_spec(self, name, *_):
                if name == "pandas":
                    raise ModuleNotFoundError(name)
        sys.meta_path.insert(0, Absent())
        import lumen_store as ls
        ls.convert("t.csv", "t.zarr", label="k")
        print(*ls.open("t.zarr")[0].values())
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == "1.0 True 2024-01-31T01:00:00 0\n"


@pytest.mark.parametrize("name", ["t.csv", "t.parquet", "t.jsonl", "t.xlsx", "t.h5"])
def test_a_git_lfs_pointer_is_no_table(tmp_path, drain, name):
    (tmp_path / name).write_text(
        f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 12\n"
    )
    with pytest.raises(ls.InputError, match="git lfs pull"):
        drain(tmp_path / name)


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("labels", [["b", "a"], [1.5, 2.5], [2000, 3000]])
def test_only_a_file_that_is_held_out_may_lack_the_label(tmp_path, drain, suffix, labels):
    def save(folder, **tables):
        (tmp_path / folder).mkdir()
        write = pyarrow.csv.write_csv if suffix == ".csv" else pq.write_table
        for name, columns in tables.items():
            write(pa.table(columns), tmp_path / folder / f"{name}{suffix}")
        return tmp_path / folder

    labelled, bare = {"x": [1, 2], "y": labels}, {"x": [3]}
    usual = save("usual", train=labelled, test=bare)
    with pytest.raises(ls.InputError, match="--label y"):
        drain(usual)
    assert drain(usual, label="y").values == {
        "x": [3, 1, 2],
        "label": [None, *labels],
        "split": ["test", "train", "train"],
    }
    for odd in (save("swapped", train=bare, test=labelled), save("unnamed", a=labelled, b=bare)):
        with pytest.raises(ls.InputError, match="lacks the column 'y'"):
            drain(odd, label="y")
