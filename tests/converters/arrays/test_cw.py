import json
import struct

import pytest
from converters.makers import converted, refused, write

import lumen_store as ls


def cw_bytes(rows, records, shape=(0, 2), flag=0x40):
    """A file of one column, `x`."""
    sizes = [number for size in shape for number in (size, size)]
    column = struct.pack(
        f"<Is5I8xI8x{len(sizes)}I", 1, b"x", 0, shape.count(0), len(shape), 0, flag, flag, *sizes
    )
    body = b"".join(struct.pack(f"<{len(record) + 1}I", 4 * len(record), *record) for record in records)
    return struct.pack("<2I", rows, 1) + column + body


@pytest.mark.parametrize("name", ["fixed", "ragged", "mnist_tiny"])
def test_real_files_equal_what_libcw_reads(data_dir, path, name):
    expected = json.loads((data_dir / "cw" / f"{name}.json").read_text())
    _, columns, rows = converted(data_dir / "cw" / f"{name}.cw", path)
    assert columns == {
        column["label"]: ls.Column(column["dtype"], [size or None for size in column["dimV"]])
        for column in expected["columns"]
    }
    for label, cells in rows.items():
        found = [{"shape": list(cell.shape), "data": cell.ravel().tolist()} for cell in cells]
        assert found == [row[label] for row in expected["rows"]]


def test_a_real_file_with_no_rows_gives_an_empty_store(data_dir, path):
    report, columns, _ = converted(data_dir / "cw" / "empty.cw", path)
    assert (report.rows, columns["x"].shape) == (0, (2,))


def test_files_follow_one_another_with_their_empty_cells(tmp_path):
    first = write(tmp_path / "a.ds", cw_bytes(2, [[1, 5, 6], [0]]))
    second = write(tmp_path / "b.ds", cw_bytes(1, [[2, 1, 2, 3, 4]]))
    cells = converted([first, second], tmp_path / "out.zarr")[2]["x"]
    assert [cell.tolist() for cell in cells] == [[[5, 6]], [], [[1, 2], [3, 4]]]


DAMAGE = {
    "never closed": cw_bytes(0, [[1, 5, 6]], flag=0),
    "claims 4,000,000,000 rows": cw_bytes(4_000_000_000, [[0]]),
    "ends within row 0": cw_bytes(1, [[1, 5, 6]])[:-1],
    "more data than the 1 rows": cw_bytes(1, [[0], [0]]),
    "row 1 of 2 does not fit": cw_bytes(2, [[0], [2**31, 1]]),
    "left over": cw_bytes(1, [[0, 1]]),
    "type flag 0x2": cw_bytes(1, [[0]], flag=2),
    "the limit is": cw_bytes(1, [[0]], shape=(2**31, 2**31)),
    "4,294,967,295 columns": b"\xff" * 100,
    "its name claims": struct.pack("<3I", 1, 1, 2**31),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_refused_with_the_cause(tmp_path, message):
    refused(write(tmp_path / "in.bin", DAMAGE[message]), tmp_path, f"in.bin.*{message}", kind="cw")
