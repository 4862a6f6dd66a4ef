import os
import struct
import tarfile
import unicodedata
import zipfile
import zlib

import numpy as np
import pytest
import tifffile
from converters.makers import converted, picture, refused, write
from PIL import Image

import lumen_store as ls


@pytest.fixture
def root(tmp_path):
    return tmp_path / "in"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def places(root, out, paths, **options):
    """Return each image's (split, class) by path."""
    for path in paths:
        picture(root / path)
    _, columns, rows = converted(root, out, **options)

    def name(column, row):
        return (
            columns[column].classes[rows[column][row]] if column in rows and rows[column][row] >= 0 else None
        )

    return {path: (name("split", row), name("label", row)) for row, path in enumerate(rows["path"])}


def test_unipen_equals_pillows_pixels(data_dir, path):
    report, columns, rows = converted(data_dir / "unipen", path)
    assert (report.rows, report.skipped) == (36, [ls.Skipped("LICENSE", "not an image")])
    for image, label, file in zip(rows["image"], rows["label"], rows["path"], strict=True):
        with Image.open(data_dir / "unipen" / file) as expected:
            np.testing.assert_array_equal(image, np.asarray(expected), strict=True)
        assert file.startswith(f"{columns['label'].classes[label]}/")


def test_numeric_classes_sort_as_numbers_and_files_naturally(root, path):
    pixels = [
        picture(root / name, (4, 6, 3), seed=n) for n, name in enumerate(["9/2.png", "9/10.png", "100/1.png"])
    ]
    _, columns, rows = converted(root, path)
    assert columns["image"] == ls.Column("uint8", (4, 6, 3), channel_axis=2)
    assert (columns["label"].classes, rows["label"].tolist()) == (("9", "100"), [0, 0, 1])
    np.testing.assert_array_equal(rows["image"], pixels)


def test_splits_share_one_class_list_and_train_comes_first(root, out):
    found = places(root, out, ["test/dog/a.png", "val/ant/a.png", "Training/cat/a.png", "test/unknown.png"])
    assert list(found.values()) == [("train", "cat"), ("val", "ant"), ("test", None), ("test", "dog")]
    with ls.open(out) as dataset:
        assert dataset.columns["label"].classes == ("ant", "cat", "dog")
        assert dataset.describe()["marks"]["split"]["method"] == "source"


@pytest.mark.parametrize(
    "expected",
    [
        {"cat/train_1.png": (None, "cat"), "cat/test_1.png": (None, "cat")},
        {"bus/a.png": (None, "bus"), "train/a.png": (None, "train")},
        {"train/a.png": ("train", None), "test/a.png": ("test", None)},
        {"a.png": (None, None)},
        {"archive/pets/cat/a.png": (None, "cat"), "archive/pets/dog/a.png": (None, "dog")},
        {"pets/train/cat/a.png": ("train", "cat")},
        {"cat/tom/a.png": (None, "cat"), "dog/rex/a.png": (None, "dog")},
        {"A/a.png": (None, "A"), "b /a.png": (None, "b")},
    ],
)
def test_folders_and_never_file_names_decide_split_and_class(root, out, expected):
    assert places(root, out, expected) == expected


def test_folders_that_may_be_splits_or_classes_need_layout(root, out, tmp_path):
    paths = ["seg_a/cat/a.png", "seg_b/cat/a.png"]
    assert places(root, out, paths, layout="split/class")[paths[1]] == ("seg_b", "cat")
    assert places(root, out, paths, layout="class", overwrite=True)[paths[1]] == (None, "seg_b")
    refused(root, tmp_path, "may be splits or classes.*--layout")


def test_one_class_spelled_two_ways_is_never_two_classes(root, out, tmp_path):
    found = places(root, out, ["train/café/a.png", unicodedata.normalize("NFD", "test/café/a.png")])
    assert {label for _, label in found.values()} == {"café"}
    picture(root / "val" / "Café" / "a.png")
    refused(root, tmp_path, "differ only in case")


def test_every_input_is_written_or_reported(root, out):
    for name in (
        "cat/a.png",
        "cat/.b.png",
        ".cache/c.png",
        "__MACOSX/cat/a.png",
        "sheet.png",
        "notes/.keep.png",
    ):
        picture(root / name)
    write(root / "notes" / "read me.txt", b"text")
    picture(root / "cat" / "no suffix", format="PNG")
    picture(root / "cat" / "really a png.jpg", format="PNG")
    report, columns, _ = converted(root, out)
    assert (report.rows, columns["label"].classes) == (3, ("cat",))
    assert {skip.input: skip.reason for skip in report.skipped} == {
        **dict.fromkeys([".cache", "__MACOSX", "cat/.b.png", "notes/.keep.png"], "hidden"),
        "notes/read me.txt": "not an image",
        "sheet.png": "not in a class folder",
    }


def test_a_name_that_is_not_utf8_is_kept_escaped(root, out):
    try:
        picture(root / "cat" / os.fsdecode(b"caf\xe9.png"))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    assert converted(root, out)[2]["path"].tolist() == [r"cat/caf\xe9.png"]


def test_a_late_odd_image_widens_the_column_and_changes_no_pixel(root, path):
    expected = [np.dstack([picture(root / "a" / f"{n}.png", seed=n)] * 3) for n in range(300)]
    expected[150] = picture(root / "a" / "150.png", (4, 6, 3))
    expected[299] = np.dstack([picture(root / "a" / "299.png", (5, 2))] * 3)
    report, columns, rows = converted(root, path)
    assert columns["image"] == ls.Column("uint8", (None, None, 3), channel_axis=2)
    assert [cell.tolist() for cell in rows["image"]] == [cell.tolist() for cell in expected]
    assert "widened to RGB" in str(report)
    assert "Ragged" in str(report)


def test_size_and_mode_give_one_shape(root, out):
    picture(root / "a" / "0.png", (9, 9))
    pixels = picture(root / "a" / "1.png", (20, 30, 3))
    images = converted(root, out, size=(4, 8), image_mode="L")[2]["image"]
    np.testing.assert_array_equal(images[1], Image.fromarray(pixels).convert("L").resize((8, 4)))


def test_a_palette_gives_colours_not_indices(root, out):
    image = Image.frombytes("P", (2, 1), b"\0\1")
    image.putpalette([9, 8, 7, 1, 2, 3])
    root.mkdir()
    image.save(root / "a.png", transparency=1)
    assert converted(root, out)[2]["image"].tolist() == [[[[9, 8, 7, 255], [1, 2, 3, 0]]]]


@pytest.mark.parametrize("name", ["a.png", "a.tiff"])
def test_exif_rotation_is_applied(root, out, name):
    exif = Image.Exif()
    exif[0x0112] = 6
    pixels = picture(root / name, (4, 6, 3), exif=exif)
    np.testing.assert_array_equal(converted(root, out)[2]["image"][0], np.rot90(pixels, -1))


def test_sixteen_bits_are_kept_and_never_clipped(root, out, tmp_path):
    pixels = picture(root / "a.png", dtype=np.uint16)
    Image.fromarray(pixels.astype(">u2")).save(root / "b.tiff")
    np.testing.assert_array_equal(converted(root, out)[2]["image"], [pixels, pixels], strict=True)
    assert converted(root, out, size=2, overwrite=True)[2]["image"].max() > 255
    picture(root / "c.png")
    refused(root, tmp_path, "a.png has mode 'I;16' and c.png has 'L'")
    np.testing.assert_array_equal(
        converted(root, out, image_mode="L", overwrite=True)[2]["image"][0], pixels >> 8
    )


def test_sixteen_bit_colour_is_not_cut_in_silence(root, out, tmp_path):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    header = chunk(b"IHDR", struct.pack(">2I5B", 1, 1, 16, 2, 0, 0, 0))
    write(
        root / "a.png",
        b"\x89PNG\r\n\x1a\n"
        + header
        + chunk(b"IDAT", zlib.compress(b"\0\1\2\3\4\5\6"))
        + chunk(b"IEND", b""),
    )
    refused(root, tmp_path, "a.png.*16-bit colour")
    assert converted(root, out, image_mode="RGB")[2]["image"].ravel().tolist() == [1, 3, 5]


def test_frames_are_not_dropped_and_encoded_keeps_the_bytes(root, out, tmp_path):
    picture(root / "a" / "stack.tiff", save_all=True, append_images=[Image.new("L", (6, 4))])
    refused(root, tmp_path, "stack.tiff.*several frames")
    assert converted(root, out, encoded=True)[2]["image"].tolist() == [
        (root / "a" / "stack.tiff").read_bytes()
    ]


@pytest.mark.parametrize("encoded", [False, True])
def test_a_broken_image_stops_the_conversion_or_is_listed(root, out, tmp_path, encoded):
    picture(root / "a" / "good.png", (40, 40))
    write(root / "a" / "cut.png", (root / "a" / "good.png").read_bytes()[:300])
    write(root / "a" / "empty.jpg", b"")
    (root / "a" / "link.png").symlink_to(root / "gone.png")
    refused(root, tmp_path, "a/cut.png.*on_error=.skip.", encoded=encoded)
    report, _, rows = converted(root, out, on_error="skip", encoded=encoded)
    assert rows["path"].tolist() == ["a/good.png"]
    assert [skip.input for skip in report.skipped] == ["a/cut.png", "a/empty.jpg", "a/link.png"]


def test_linked_folders_are_followed_but_not_in_circles(root, out, tmp_path):
    picture(tmp_path / "elsewhere" / "a.png")
    picture(root / "cat" / "a.png")
    (root / "dog").symlink_to(tmp_path / "elsewhere")
    assert converted(root, out)[2]["path"].tolist() == ["cat/a.png", "dog/a.png"]
    (root / "cat" / "up").symlink_to(root)
    refused(root, tmp_path, "link to a folder that contains it")


@pytest.mark.parametrize(
    "options",
    [
        {"size": 0},
        {"size": (1, 2, 3)},
        {"image_mode": "grey"},
        {"on_error": "no"},
        {"encoded": True, "size": 4},
    ],
)
def test_a_bad_option_is_named(root, tmp_path, options):
    picture(root / "a.png")
    refused(root, tmp_path, next(iter(options)), **options)


def test_a_zip_keeps_its_accents_and_its_report_stays_text(tmp_path):
    picture(tmp_path / "1.png")
    with zipfile.ZipFile(path := tmp_path / "in.zip", "w") as archive:
        for name in ("ZZZZl/1.png", "oak/1.png", "oak/\x1b[2J.txt"):
            archive.write(tmp_path / "1.png", name)
    path.write_bytes(path.read_bytes().replace(b"ZZZZ", "ÖÖ".encode()))
    report = ls.convert(path, tmp_path / "out.zarr")
    assert report.columns["label"].classes == ("oak", "ÖÖl")
    assert "oak/\\x1b[2J.txt" in str(report)


def test_a_shard_keeps_its_captions_if_its_first_sample_has_none(tmp_path):
    picture(tmp_path / "1.png")
    write(tmp_path / "1.txt", b"noise")
    with tarfile.open(tmp_path / "in.tar", "w") as archive:
        for name in ("0.png", "1.png", "1.txt", "2.png", "2.txt"):
            archive.add(tmp_path / f"1{name[1:]}", name)
    assert converted(tmp_path / "in.tar", tmp_path / "out.zarr")[2]["text"].tolist() == ["", "noise", "noise"]


def test_a_zip_that_python_cannot_inflate_is_refused_whole(tmp_path):
    with zipfile.ZipFile(tmp_path / "in.zip", "w") as archive:
        archive.writestr("oak/1.png", b"")
        archive.infolist()[0].compress_type = 9  # Deflate64
    refused(tmp_path / "in.zip", tmp_path, "Unpack it", on_error="skip")


def test_a_mask_may_be_a_tiff_of_uint32(tmp_path):
    picture(tmp_path / "in/1.png", (2, 2))
    tifffile.imwrite(tmp_path / "in/1_cells.tif", np.uint32([[0, 1], [2, 70_000]]))
    rows = converted(tmp_path / "in", tmp_path / "out.zarr", masks={"mask": "{stem}_cells.tif"})[2]
    assert rows["mask"].tolist() == [[[0, 1], [2, 70_000]]]
