import bz2
import gzip
import io
import pickle
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from converters.makers import converted, picture, refused, write

import lumen_store as ls


def parquet(values):
    sink = io.BytesIO()
    pq.write_table(pa.table({"x": values}), sink)
    return sink.getvalue()


@pytest.mark.parametrize(
    ("name", "content", "kind"),
    [
        ("data", parquet([1, 2]), "parquet"),
        ("data.csv", parquet([1, 2]), "parquet"),
        ("DATA.CSV", b"x\n1\n2\n", "csv"),
        ("data.txt", b"x\n1\n2\n", "csv"),
        ("data [1].csv.gz", gzip.compress(b"x\n1\n2\n"), "csv"),
        ("data.txt", b"BMI,weight,height,x\n20,60,1.7,1\n21,61,1.7,2\n", "csv"),
        ("data.json", b'{"x": 1}\n{"x": 2}\n', "jsonl"),
        ("data", b' [{"x": 1},\n{"x": 2}]', "json"),
        ("data.jsonl.zst", pa.compress(b'{"x": 1}\n{"x": 2}\n', "zstd", asbytes=True), "jsonl"),
        ("data.bz2", bz2.compress(b'[{"x": 1}, {"x": 2}]'), "json"),
        ("data.txt", b"BZh9,x\n5,1\n6,2\n", "csv"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_is_recognised_by_content_before_name(tmp_path, name, content, kind):
    report, _, rows = converted(write(tmp_path / name, content), tmp_path / "out.zarr")
    assert (report.kind, rows["x"].tolist()) == (kind, [1, 2])


def test_a_folder_of_tables_is_read_in_natural_order_and_the_rest_is_named(tmp_path):
    for name in ("day=1/part-10", "day=1/part-9", "day=2/part-1", "_temporary/part-7"):
        write(tmp_path / "in" / f"{name}.parquet", parquet([int(name.split("-")[1])]))
    write(tmp_path / "in" / "README.txt", b"x\n5\n")
    write(tmp_path / "in" / "._part-9.parquet", b"\0\5")
    report, _, rows = converted(tmp_path / "in", tmp_path / "out.zarr")
    assert rows["x"].tolist() == [9, 10, 1]
    assert all(word in str(report) for word in ("README.txt", "part-7.parquet"))
    assert rows["day"].tolist() == [1, 1, 2] and "not made into columns" not in str(report)


def test_a_pattern_reads_each_match_once(tmp_path):
    for name in ("a/1.csv", "a/b/2.csv"):
        write(tmp_path / "in" / name, f"x\n{name[-5]}\n".encode())
    assert converted(tmp_path / "in" / "**", tmp_path / "out.zarr")[2]["x"].tolist() == [1, 2]
    refused([tmp_path / "in", tmp_path / "in" / "a" / "1.csv"], tmp_path, "given twice")


def test_mixed_kinds_need_a_choice(tmp_path):
    table = write(tmp_path / "in" / "a.csv", b"x\n1\n")
    picture(tmp_path / "in" / "b.png")
    refused(tmp_path / "in", tmp_path, "both csv and images")
    refused([table, tmp_path / "in" / "b.png"], tmp_path, "must be of one kind")
    assert ls.convert(tmp_path / "in", tmp_path / "out.zarr", kind="csv").rows == 1


def test_files_that_cannot_be_read_as_they_are_get_advice(tmp_path):
    file = write(tmp_path / "data_batch_1", pickle.dumps({"x": 1}))
    refused(file, tmp_path, "is a pickle")
    with tarfile.open(tmp_path / "a.tar.gz", "w:gz") as archive:
        archive.add(file, "x")
    refused(tmp_path / "a.tar.gz", tmp_path, "tar archive with no images. Unpack")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("x.csv", "x\n1\n")
        archive.writestr("y.csv", "y\n1\n")
    refused(tmp_path / "a.zip", tmp_path, "zip archive of 'x.csv', 'y.csv'")
    refused(write(tmp_path / "a.xls", b"\xd0\xcf\x11\xe0\0"), tmp_path, "Save it as .xlsx")
    refused(write(tmp_path / "a.bz2", bz2.compress(parquet([1]))), tmp_path, "Unpack it")
    refused(write(tmp_path / "noise", b"\1\0\2"), tmp_path, "--kind")
    refused(tmp_path / "nothing*.csv", tmp_path, "no file or folder")
    refused(file, tmp_path, "kind='pickle' must be one of", kind="pickle")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("march.jsonl", b'{"x": 3}\n'),
        ("march.json", b'[{"x": 3}]'),
        ("march.txt", b"x\n3\n"),
        ("march.parquet", parquet([3])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_table_of_another_format_in_a_folder_is_not_left_out(tmp_path, name, content):
    for month in (1, 2):
        write(tmp_path / "in" / f"{month}.csv", b"x\n%d\n" % month)
    write(tmp_path / "in" / "about.json", b'{\n"title": "months"\n}')
    assert ls.convert(tmp_path / "in", tmp_path / "two.zarr").rows == 2
    other = write(tmp_path / "in" / name, content)
    refused(tmp_path / "in", tmp_path, f"'{name}'.*kind=.csv.*append=True")
    ls.convert(tmp_path / "in", tmp_path / "out.zarr", kind="csv")
    ls.convert(other, tmp_path / "out.zarr", append=True)
    assert ls.open(tmp_path / "out.zarr")["x"][:].tolist() == [1, 2, 3]


@pytest.mark.parametrize("columns", [None, ["image", "split"]])
def test_a_path_may_use_the_split_of_a_table(tmp_path, columns):
    tables = [write(tmp_path / f"{part}.csv", b"id\n1\n") for part in ("train", "test")]
    pixels = [picture(tmp_path / part / "1.png").tolist() for part in ("train", "test")]
    _, _, rows = converted(
        tables, tmp_path / "out.zarr", images={"image": "{split}/{id}.png"}, columns=columns
    )
    assert (rows["image"].tolist(), rows["split"].tolist()) == (pixels, [0, 1])


def test_tables_beside_archives_of_images_need_a_choice(tmp_path):
    picture(image := tmp_path / "a.png")
    write(tmp_path / "shards" / "00000.parquet", parquet([1]))
    write(tmp_path / "shards" / "00000_stats.json", b"{}")
    with tarfile.open(tmp_path / "shards" / "00000.tar", "w") as archive:
        archive.add(image, "000.png")
        archive.add(write(tmp_path / "a.txt", b"a cat"), "000.txt")
    refused(tmp_path / "shards", tmp_path, 'kind="webdataset".* or kind="parquet"')
    assert ls.convert(tmp_path / "shards", tmp_path / "a.zarr", kind="webdataset").rows == 1

    write(tmp_path / "contest" / "sample_submission.csv", b"x\n1\n")
    for name in ("train", "test"):
        with zipfile.ZipFile(tmp_path / "contest" / f"{name}.zip", "w") as archive:
            archive.write(image, f"{name}/1.png")
    refused(tmp_path / "contest", tmp_path, 'kind="images".* or kind="csv"')
    assert ls.convert(tmp_path / "contest", tmp_path / "b.zarr", kind="csv").rows == 1
