"""A file for each sample: .npy, NIfTI, TIFF and sound."""

import gzip
import shutil
from pathlib import Path

import nibabel
import numpy as np
import pyarrow as pa
import pytest
import soundfile
import tifffile
from converters.makers import converted, picture, refused, write
from PIL import Image

import lumen_store as ls

NIBABEL_FILES = Path(nibabel.__file__).parent / "tests" / "data"


def place(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def scan(path, values, affine=None):
    nibabel.Nifti1Image(values, np.eye(4) if affine is None else affine).to_filename(place(path))


def tone(path, rate, channels=1):
    wave = np.sin(2 * np.pi * 100 * np.arange(rate // 10) / rate) / 2
    soundfile.write(place(path), np.outer(wave, [1, 0][:channels]), rate)


@pytest.mark.parametrize("packing", [None, "zip", "gztar"])
def test_class_folders_of_arrays_give_a_row_each_and_widen_late(tmp_path, sizes, packing):
    sizes.sampled_images = sizes.piece_rows = 1
    cells = [
        np.ones((2, 3), ">i2"),
        np.asfortranarray(np.arange(12, dtype="u1").reshape(4, 3)),
        np.full((2, 3), 0.5, "f4"),
    ]
    for name, cell in zip(("a/x", "a/y", "b/z"), cells, strict=True):
        np.save(place(tmp_path / "in" / f"{name}.npy"), cell)
    source = shutil.make_archive(tmp_path / "all", packing, tmp_path / "in") if packing else tmp_path / "in"
    _, columns, rows = converted(source, tmp_path / "out.zarr")
    assert columns["array"] == ls.Column("float32", (None, 3)) and columns["label"].classes == ("a", "b")
    by_path = dict(zip(rows["path"], rows["array"], strict=True))
    assert [by_path[name].tolist() for name in sorted(by_path)] == [cell.tolist() for cell in cells]


def test_arrays_that_one_column_would_change_are_refused(tmp_path):
    np.save(place(tmp_path / "in/a/1.npy"), np.array([2**60 + 1]))
    np.save(place(tmp_path / "in/b/1.npy"), np.array([0.5]))
    refused(tmp_path / "in", tmp_path, "a/1.npy has 1 axes of int64, and b/1.npy")
    refused(tmp_path / "in", tmp_path, "are for images", size=4)


@pytest.mark.parametrize(
    "name", ["anatomical.nii", "functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz"]
)
def test_a_scan_is_scaled_and_turned_as_nibabel_does(tmp_path, name):
    expected = nibabel.as_closest_canonical(nibabel.load(NIBABEL_FILES / name))
    _, _, rows = converted(
        pa.table({"name": [name]}), tmp_path / "out.zarr", arrays={"scan": f"{NIBABEL_FILES}/{{name}}"}
    )
    np.testing.assert_allclose(rows["scan"][0], expected.get_fdata(), rtol=1e-6)
    np.testing.assert_allclose(rows["scan_affine"][0], expected.affine)


def test_a_mask_is_turned_onto_its_scan_and_refused_on_another_grid(tmp_path):
    values = np.arange(24, dtype="i2").reshape(2, 3, 4)
    scan(tmp_path / "in/scans/1.nii.gz", values)
    scan(tmp_path / "in/organs/1.nii.gz", values.transpose(2, 0, 1), np.eye(4)[:, [2, 0, 1, 3]])
    masks = {"mask": "organs/{stem}.nii.gz"}
    _, columns, rows = converted(tmp_path / "in", tmp_path / "out.zarr", masks=masks)
    assert list(columns) == ["array", "mask", "array_affine", "path"]
    assert rows["mask"].tolist() == rows["array"].tolist() == [values.tolist()]
    scan(tmp_path / "in/organs/1.nii.gz", values, np.diag([1, 1, 2, 1]))
    refused(tmp_path / "in", tmp_path, "another grid", masks=masks)


def test_files_that_claim_too_much_or_are_damaged_can_be_skipped(tmp_path):
    scan(tmp_path / "in/good.nii.gz", np.ones((2, 2, 2), "u1"))
    header = nibabel.Nifti1Header()
    header.set_data_shape((2000, 2000, 2000))
    write(tmp_path / "in/huge.nii.gz", gzip.compress(header.binaryblock + bytes(4)))
    good = (tmp_path / "in/good.nii.gz").read_bytes()
    write(tmp_path / "in/flipped.nii.gz", good[:-8] + bytes(4) + good[-4:])
    np.save(tmp_path / "in/pickle.npy", np.array([{}]))
    report, _, _ = converted(tmp_path / "in", tmp_path / "out.zarr", on_error="skip")
    reasons = {skip.input: skip.reason for skip in report.skipped}
    assert report.rows == 1 and "limit" in reasons["huge.nii.gz"] and "CRC" in reasons["flipped.nii.gz"]
    assert "object" in reasons["pickle.npy"]


def test_sound_of_mixed_rates_needs_one_rate_and_keeps_its_pitch(tmp_path):
    tone(tmp_path / "in/a/1.flac", 44_100, channels=2)
    tone(tmp_path / "in/b/1.wav", 8_000)
    refused(tmp_path / "in", tmp_path, "44100 Hz and 2 channel.*sample_rate=")
    _, columns, rows = converted(
        tmp_path / "in", tmp_path / "out.zarr", sample_rate=16_000, attrs={"by": "me"}
    )
    assert columns["array"] == ls.Column("float32", (1600,))
    assert ls.open(tmp_path / "out.zarr").attrs == {"sample_rate": 16_000, "by": "me"}
    expected = np.outer([0.25, 0.5], np.sin(2 * np.pi * 100 * np.arange(1600) / 16_000))
    np.testing.assert_allclose(rows["array"][:, 100:-100], expected[:, 100:-100], atol=1e-3)
    with pytest.raises(ls.InputError, match="sample_rate=16000"):
        ls.convert(tmp_path / "in/b", tmp_path / "out.zarr", append=True)


def test_sound_inside_a_table_is_decoded(tmp_path):
    tone(tmp_path / "1.wav", 8_000)
    table = pa.table({"audio": [{"bytes": (tmp_path / "1.wav").read_bytes(), "path": "1.wav"}]})
    _, _, rows = converted(table, tmp_path / "out.zarr", sample_rate=8_000)
    np.testing.assert_array_equal(rows["audio"][0], soundfile.read(tmp_path / "1.wav", dtype="float32")[0])


@pytest.mark.parametrize(
    ("dtype", "bands"), [("u1", 4), ("u2", 3), ("u2", 7), ("f8", 1), ("i1", 1), ("u4", 1)]
)
def test_a_tiff_image_keeps_all_its_bands_and_bits(tmp_path, dtype, bands):
    values = (np.arange(-60, 30 * bands - 60) * 1.1).astype("i8" if dtype != "f8" else dtype).astype(dtype)
    values = values.reshape(5, 6, bands).squeeze()
    how = (
        {"photometric": "rgb", "planarconfig": "contig", "extrasamples": [0] * (bands - 3)}
        if bands > 1
        else {}
    )
    tifffile.imwrite(place(tmp_path / "in/1.tif"), values, **how)
    _, _, rows = converted(tmp_path / "in", tmp_path / "out.zarr")
    np.testing.assert_array_equal(rows["image"][0], values, strict=True)


def test_a_stack_of_tiff_pages_is_an_array(tmp_path):
    values = np.arange(150, dtype="u2").reshape(5, 5, 6)
    tifffile.imwrite(place(tmp_path / "in/1.tif"), values, compression="lzw")
    refused(tmp_path / "in", tmp_path, 'kind="arrays"')
    assert converted(tmp_path / "in", tmp_path / "out.zarr", kind="arrays")[2]["array"].tolist() == [
        values.tolist()
    ]


def test_a_16_bit_tiff_whose_zero_is_white_comes_out_white(tmp_path):
    tifffile.imwrite(place(tmp_path / "in/1.tif"), np.zeros((5, 6), "u2"), photometric="miniswhite")
    assert converted(tmp_path / "in", tmp_path / "out.zarr")[2]["image"].min() == 65_535


@pytest.mark.parametrize("ink", [0, 255])
def test_a_drawing_on_a_transparent_ground_stays_visible(tmp_path, ink):
    values = np.full((2, 2, 4), ink, "u1")
    values[..., 3] = [255, 0]
    Image.fromarray(values).save(place(tmp_path / "in/1.png"))
    rows = converted(tmp_path / "in", tmp_path / "out.zarr", image_mode="L")[2]
    assert rows["image"][0, 0].tolist() == [ink, 255 - ink]


def test_each_split_of_a_hugging_face_folder_has_its_own_table(tmp_path):
    expected = [picture(tmp_path / f"in/{part}/a.png", seed=len(part)) for part in ("train", "test")]
    write(tmp_path / "in/train/metadata.jsonl", b'{"file_name": "a.png", "kind": "cat"}\n')
    refused(tmp_path / "in", tmp_path, "has no such table")
    write(tmp_path / "in/test/metadata.jsonl", b'{"file_name": "a.png"}\n')
    ls.convert(tmp_path / "in", tmp_path / "out.zarr", label="kind")
    for part, pixels, label in zip(("train", "test"), expected, (0, -1), strict=True):
        [row] = ls.open(tmp_path / "out.zarr").split(part)
        assert (row["image"].tolist(), row["label"]) == (pixels.tolist(), label)


def test_views_show_a_scans_middle_slice_and_a_sounds_wave(tmp_path, thumbnails):
    values = np.zeros((12, 12, 9), "i2")
    values[:6, :, 4] = 100
    scan(tmp_path / "scans/1.nii", values)
    [tile] = thumbnails(ls.convert(tmp_path / "scans", tmp_path / "scans.zarr").path)
    assert (tile[5, 28].tolist(), tile[50, 28].tolist()) == ([255] * 3, [0] * 3)
    soundfile.write(place(tmp_path / "sound/1.wav"), np.r_[np.zeros(800), np.tile([0.5, -0.5], 400)], 8_000)
    [tile] = thumbnails(ls.convert(tmp_path / "sound", tmp_path / "sound.zarr").path)
    assert (tile[5, 5] == tile[50, 5]).all() and (tile[5, 5] != tile[5, 50]).any()
