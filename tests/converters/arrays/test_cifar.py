import numpy as np
from converters.makers import converted, refused, write

import lumen_store as ls


def cifar_like(folder):
    records = np.random.default_rng(0).integers(0, 256, (6, 3073), dtype=np.uint8)
    records[:, 0] = [3, 0, 9, 1, 2, 5]
    for name, rows in zip(("data_batch_1", "data_batch_2", "test_batch"), np.split(records, 3), strict=True):
        write(folder / f"{name}.bin", rows.tobytes())
    return records


def test_records_become_planes_labels_and_splits(tmp_path, path):
    records = cifar_like(tmp_path / "in" / "cifar-10-batches-bin")
    report, columns, rows = converted(tmp_path / "in", path)
    assert columns["image"] == ls.Column("uint8", (3, 32, 32), channel_axis=0)
    np.testing.assert_array_equal(rows["image"].reshape(6, -1), records[:, 1:])
    assert [columns["label"].classes[value] for value in rows["label"][:3]] == ["cat", "airplane", "truck"]
    assert rows["split"].tolist() == [0, 0, 0, 0, 1, 1]
    assert "data_batch_3.bin" in str(report)


def test_class_names_come_from_the_meta_file(tmp_path):
    cifar_like(tmp_path / "in")
    write(tmp_path / "in" / "batches.meta.txt", "\r\n".join("abcdefghij\n").encode("utf-8-sig"))
    assert converted(tmp_path / "in", tmp_path / "out.zarr")[1]["label"].classes == tuple("abcdefghij")


def test_a_cut_file_or_an_impossible_label_is_refused(tmp_path):
    cifar_like(tmp_path / "in")
    write(tmp_path / "in" / "test_batch.bin", bytes(3073 + 100))
    refused(tmp_path / "in", tmp_path, "test_batch.bin has 3,173 bytes")
    write(tmp_path / "in" / "test_batch.bin", bytes(3073) + b"\x0a" * 3073)
    refused(tmp_path / "in", tmp_path, "test_batch.bin, record 1: the label is 10")
