import bz2
import gzip
import lzma
import struct
import tracemalloc

import numpy as np
import pytest
from converters.makers import IDX_CODES, converted, idx_bytes, mnist_like, refused, write

import lumen_store as ls


def test_real_mnist_has_the_published_sums(data_dir, path):
    report = ls.convert(data_dir / "mnist", path)
    with ls.open(path) as mnist:
        train = mnist.split("train")[:]
        assert (report.rows, len(mnist.split("test"))) == (70_000, 10_000)
        assert mnist.columns["image"] == ls.Column("uint8", (28, 28))
    assert train["image"].sum(dtype=np.int64) == 1_567_298_545
    assert np.bincount(train["label"]).tolist() == [
        5923,
        6742,
        5958,
        6131,
        5842,
        5421,
        5918,
        6265,
        5851,
        5949,
    ]


def test_a_folder_gives_images_labels_and_splits_with_train_first(tmp_path, path, sizes):
    sizes.batch_bytes = 40
    images, labels = mnist_like(tmp_path / "MNIST" / "raw")
    write(tmp_path / "MNIST" / "README", b"digits")
    report, columns, rows = converted(tmp_path / "MNIST", path)
    assert columns == {
        "image": ls.Column("uint8", (4, 3)),
        "label": ls.Column("int64", classes=list("0123456789")),
        "split": ls.Column("int8", classes=["train", "test"]),
    }
    np.testing.assert_array_equal(rows["image"], images)
    np.testing.assert_array_equal(rows["label"], labels)
    assert rows["split"].tolist() == [0] * 20 + [1] * 10
    assert "README" in str(report)


@pytest.mark.parametrize("dtype", IDX_CODES)
@pytest.mark.parametrize("shape", [(5,), (5, 3), (2, 3, 1, 2, 2), (0, 3)])
def test_every_type_and_rank_reads_back(tmp_path, dtype, shape):
    array = (np.arange(np.prod(shape)).reshape(shape) * 3 - 7).astype(dtype)
    _, _, rows = converted(write(tmp_path / "numbers", idx_bytes(array)), tmp_path / "out.h5")
    np.testing.assert_array_equal(rows["data"], array, strict=True)


def test_gzip_is_told_by_content_whatever_the_name(tmp_path):
    images, _ = mnist_like(tmp_path / "in")
    for number, file in enumerate(sorted((tmp_path / "in").iterdir())):
        if number % 2:
            file.write_bytes(gzip.decompress(file.read_bytes()))
        else:
            file.rename(file.with_name(file.stem.replace("-idx", ".idx")))
    np.testing.assert_array_equal(converted(tmp_path / "in", tmp_path / "out.zarr")[2]["image"], images)


def test_an_unpacked_copy_is_read_once_and_a_different_one_is_refused(tmp_path):
    images, _ = mnist_like(tmp_path / "in")
    copy = write(tmp_path / "in" / "train-images-idx3-ubyte", idx_bytes(images[:20]))
    assert ls.convert(tmp_path / "in", tmp_path / "out.zarr").rows == 30
    copy.write_bytes(idx_bytes(images[10:]))
    refused(tmp_path / "in", tmp_path, "differ")


def test_qmnist_labels_are_the_first_of_each_record(tmp_path):
    records = np.arange(24, dtype=np.int32).reshape(3, 8)
    records[:, 0] = [2, 0, 1]
    write(tmp_path / "in" / "qmnist-train-labels-idx2-int", idx_bytes(records))
    write(tmp_path / "in" / "qmnist-train-images-idx3-ubyte", idx_bytes(np.zeros((3, 2, 2), np.uint8)))
    _, columns, rows = converted(tmp_path / "in", tmp_path / "out.zarr")
    assert (rows["label"].tolist(), columns["label"].classes) == ([2, 0, 1], ("0", "1", "2"))
    np.testing.assert_array_equal(rows["label_details"], records)


def test_emnist_is_turned_upright_and_its_letters_count_from_zero(tmp_path):
    images = np.arange(12, dtype=np.uint8).reshape(2, 2, 3)
    for family in ("letters", "balanced"):
        write(tmp_path / "in" / f"emnist-{family}-test-images-idx3-ubyte", idx_bytes(images))
        write(tmp_path / "in" / f"emnist-{family}-test-labels-idx1-ubyte", idx_bytes(np.uint8([1, 26])))
    refused(tmp_path / "in", tmp_path, r"not one dataset.*emnist-letters-\*")
    for family, names in (("letters", ["a", "z"]), ("balanced", ["1", "Q"])):
        _, columns, rows = converted(tmp_path / "in" / f"emnist-{family}-*", tmp_path / f"{family}.zarr")
        assert [columns["label"].classes[value] for value in rows["label"]] == names
        np.testing.assert_array_equal(rows["image"], images.transpose(0, 2, 1))


def test_labels_that_are_not_classes_keep_their_values(tmp_path):
    file = write(tmp_path / "train-labels.idx", idx_bytes(np.int8([-1, 1, -5])))
    _, columns, rows = converted(file, tmp_path / "out.zarr")
    assert (columns["label"], rows["label"].tolist()) == (ls.Column("int8"), [-1, 1, -5])


DAMAGE = {
    "magic number": lambda data: b"<html>Not found</html>",
    "more than the file holds": lambda data: gzip.decompress(data)[:-1],
    "ends within rows": lambda data: gzip.compress(gzip.decompress(data)[:-1]),
    "damaged or cut short": lambda data: data[:-20],
    "CRC": lambda data: data[:-8] + b"\0\0\0\0" + data[-4:],
    "more data than": lambda data: gzip.decompress(data) + b"\0",
    "has 19": lambda data: idx_bytes(np.zeros((19, 4, 3), np.uint8)),
    "must agree": lambda data: idx_bytes(np.zeros((20, 3, 4), np.uint8)),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_damaged_file_is_named_and_leaves_no_store(tmp_path, message):
    mnist_like(tmp_path / "in")
    file = tmp_path / "in" / "train-images-idx3-ubyte.gz"
    file.write_bytes(DAMAGE[message](file.read_bytes()))
    refused(tmp_path / "in", tmp_path, f"{file.name}.*{message}")


def test_images_without_their_labels_are_refused(tmp_path):
    mnist_like(tmp_path / "in")
    (tmp_path / "in" / "t10k-labels-idx1-ubyte.gz").unlink()
    refused(tmp_path / "in", tmp_path, "t10k-images.*no file of labels")


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    "shape", [(2**32 - 1, 28, 28), (1, 2**29), (2**32 - 1, 0), (0, 2**31, 2**31), (1,) * 200]
)
def test_a_false_header_is_refused_without_allocating(tmp_path, pack, shape):
    file = write(tmp_path / "x.idx", pack(struct.pack(f">2xBB{len(shape)}Ix", 8, len(shape), *shape)))
    tracemalloc.start()
    try:
        refused(file, tmp_path, "x.idx")
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("compress", [bz2.compress, lzma.compress])
def test_any_compression_is_known_by_content(tmp_path, compress):
    (file := tmp_path / "values").write_bytes(compress(b"\0\0\x08\x01\0\0\0\x03abc"))
    assert converted(file, tmp_path / "out.zarr")[2]["data"].tolist() == [97, 98, 99]
