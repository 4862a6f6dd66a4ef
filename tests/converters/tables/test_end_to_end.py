import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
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
        from lumen_store.converters.tables import CsvSource
        source = CsvSource(["t.csv"], label="k")
        source.describe()
        print(*(cells[0] for batch in source.batches() for cells in batch.values()))
    """
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output == "1.0 True 2024-01-31T01:00:00 0\n"
