"""What happens when a user's function raises."""

import numpy as np
import pytest

import lumen_store as ls


def inverted(row):
    return {"y": 1 / (int(row["x"]) % 50 - 37), "kind": row["kind"]}


@pytest.fixture
def numbers(tmp_path):
    ls.convert(
        {"x": np.arange(100), "kind": np.arange(100) % 2}, tmp_path / "in.zarr", classes={"kind": ["a", "b"]}
    )
    return ls.open(tmp_path / "in.zarr")


def test_convert_raises_the_users_own_error_with_its_row(numbers, tmp_path):
    def opened(row):
        return {"y": (tmp_path / "absent").stat().st_size if row["x"] == 37 else 0}

    with pytest.raises(FileNotFoundError) as raised:
        ls.convert(numbers.map(opened), tmp_path / "out.zarr")
    assert raised.value.__notes__ == ["It was raised for row 37."]


@pytest.mark.parametrize(("place", "workers"), [("map", 0), ("transform", 0), ("transform", 1)])
def test_a_loader_names_the_row_for_which_a_function_raises(numbers, place, workers):
    def failing(row, rng=None):
        return {"y": 1 / (int(row["x"]) - 37)}

    data, options = (numbers.map(failing), {}) if place == "map" else (numbers, {"transform": failing})
    with pytest.raises(ZeroDivisionError) as raised:
        list(ls.DataLoader(data, 8, shuffle=True, workers=workers, **options))
    assert "It was raised for row 37." in raised.value.__notes__


def test_a_map_may_skip_the_rows_for_which_it_raises(numbers, tmp_path):
    report = ls.convert(numbers.select(range(37, 100)).map(inverted), tmp_path / "out.zarr", on_error="skip")
    assert [(skip.input, skip.reason[:17]) for skip in report.skipped] == [
        ("row 0", "ZeroDivisionError"),
        ("row 50", "ZeroDivisionError"),
    ]
    out = ls.open(report.path)
    assert out["y"][:].tolist() == [1 / (x % 50 - 37) for x in range(38, 100) if x != 87]
    assert out.columns["kind"].classes == ("a", "b")


def test_a_map_that_always_raises_is_not_skipped(numbers, tmp_path):
    with pytest.raises(KeyError):
        ls.convert(numbers.map(lambda row: row["typo"]), tmp_path / "out.zarr", on_error="skip")


def test_a_piece_of_a_source_is_named_or_skipped(tmp_path):
    class Pieces:
        def describe(self):
            return {"x": ls.Column("float64")}

        def batches(self):
            return [lambda n=n: [{"x": [1 / n]}] for n in (1, 0, 2)]

    with pytest.raises(ZeroDivisionError) as raised:
        ls.convert(Pieces(), tmp_path / "out.zarr")
    assert "item 1 " in raised.value.__notes__[0]
    report = ls.convert(Pieces(), tmp_path / "out.zarr", on_error="skip")
    assert ls.open(report.path)["x"][:].tolist() == [1, 0.5] and report.skipped[0].input == "item 1"


@pytest.mark.parametrize("block_bytes", [8, 1 << 20])
@pytest.mark.parametrize(
    ("name", "head", "line"), [("a.csv", "x,y\n", "{},0\n"), ("a.jsonl", "", '{{"x": {}}}\n')]
)
def test_a_malformed_line_of_a_table_may_be_skipped(tmp_path, sizes, block_bytes, name, head, line):
    sizes.text_block_bytes = block_bytes
    lines = [line.format(x) for x in range(6)]
    (source := tmp_path / name).write_text("".join([head, *lines[:4], "{,,1\n" * 2, *lines[4:]]))
    with pytest.raises(ls.InputError, match="row"):
        ls.convert(source, tmp_path / "out.zarr")
    report = ls.convert(source, tmp_path / "out.zarr", on_error="skip")
    assert ls.open(report.path)["x"][:].tolist() == list(range(6))
    assert [skip.count for skip in report.skipped] == [2]
