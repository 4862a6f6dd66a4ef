"""Tables that name files, masks, archives, shards, and layouts whose folders are no classes."""

import io
import json
import tarfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from converters.makers import picture
from PIL import Image
from support.stores import plain

import lumen_store as ls


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def pictures(*names, shape=(4, 6, 3)):
    return [picture(Path(name), shape, seed=seed) for seed, name in enumerate(names)]


def palette_mask(name, shape=(4, 6)):
    values = np.random.default_rng(len(name)).choice([0, 7, 255], shape).astype("u1")
    mask = Image.fromarray(values)
    mask.putpalette([37 * i % 256 for i in range(768)])
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    mask.save(name)
    return values


def rows_of(source, **options):
    report = ls.convert(source, "out.zarr", overwrite=True, **options)
    return report, ls.open("out.zarr")[:]


def names(report, rows, column):
    return [report.columns[column].classes[code] if code >= 0 else None for code in rows[column]]


def packed(archive, folder, *, arcname=None):
    files = sorted(file for file in Path(folder).rglob("*") if file.is_file())
    inside = {
        file: str(Path(folder if arcname is None else arcname, file.relative_to(folder))) for file in files
    }
    if archive.endswith(".zip"):
        with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as out:
            for file, name in inside.items():
                out.write(file, name)
    else:
        with tarfile.open(archive, "w:" + archive.partition(".tar")[2].lstrip(".")) as out:
            for file, name in inside.items():
                out.add(file, name)
    return archive


@pytest.mark.parametrize(
    ("table", "template", "options"),
    [
        ("id,label\n007,a\n12,b\n", "train/{id}.png", {}),
        ("Id;label\n7;a\n12;b\n", "train/{id:03d}.png", {"files": ["007", "012"]}),
        ("image,label\ntrain\\007.png,a\ntrain/12.png,b\n", "{image}", {}),
        ("file name,kind\n007,a\n12,b\n", "train/{file name}.png", {"label": "kind", "columns": ["kind"]}),
        ("id,kind\n007,a\n12,b\n", "{kind}/{id}.png", {"label": "kind", "folders": "ab"}),
        ("id,label\n007,a\n12,b\n", "all.zip/train/{id}.png", {}),
        ("id,label\n007,a\n12,b\n", "../in/train/{id}.png", {}),
    ],
)
def test_a_table_names_each_rows_image(table, template, options):
    options = dict(options)
    files, folders = options.pop("files", ["007", "12"]), options.pop("folders", ["train"] * 2)
    expected = pictures(*(f"in/{folder}/{file}.png" for folder, file in zip(folders, files, strict=True)))
    packed("in/all.zip", "in", arcname="")
    Path("in/t.csv").write_text(table)
    report, rows = rows_of("in/t.csv", images={"image": template}, **{"label": "label", **options})
    assert np.array_equal(rows["image"], expected)
    assert names(report, rows, "label") == ["a", "b"]
    assert len(rows) == 3 - ("columns" in options)


def test_a_frame_names_images_masks_and_other_files_for_workers_too():
    expected, masks = pictures("i/1.png", "i/2.png"), [palette_mask(f"m/{n}.png") for n in (1, 2)]
    for n in (1, 2):
        Path(f"{n}.wav").write_bytes(b"sound %d" % n)
    options = {
        "files": {"audio": "{id}.wav"},
        "masks": {"mask": "m/{id}.png"},
        "images": {"image": "i/{id}.png"},
    }
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        _, rows = rows_of(pd.DataFrame({"id": [1, 2]}), executor=pool, **options)
    assert np.array_equal(rows["image"], expected) and np.array_equal(rows["mask"], masks)
    assert rows["audio"].tolist() == [b"sound 1", b"sound 2"]


def test_a_missing_file_names_its_row_or_is_skipped_and_the_others_keep_their_labels():
    expected = pictures("1.png", "4.png")
    Path("t.csv").write_text("id,y\n1,10\n2,20\n,30\n4,40\n")
    with pytest.raises(ls.InputError, match=r"t.csv, row 2: 2.png .*no file.*on_error='skip'"):
        rows_of("t.csv", images={"image": "{id}.png"})
    report, rows = rows_of("t.csv", images={"image": "{id}.png"}, on_error="skip")
    assert [skip.input for skip in report.skipped] == ["row 2: 2.png", "row 3, column 'image'"]
    assert rows["y"].tolist() == [10, 40] and np.array_equal(rows["image"], expected)


@pytest.mark.parametrize("name", ["../secret", "a/../../secret", "{root}/secret", "link", "../in2/secret"])
def test_a_row_cannot_lead_outside_the_tables_folder(tmp_path, name):
    for folder in ("in/a", "in2"):
        Path(folder).mkdir(parents=True)
    for file in ("secret", "in2/secret"):
        Path(file).write_text("private")
    Path("in/link").symlink_to(tmp_path / "secret")
    Path("in/t.csv").write_text(f"name,y\n{name.format(root=tmp_path)},1\n")
    with pytest.raises(ls.InputError, match="row 1: .* outside"):
        rows_of("in/t.csv", files={"data": "{name}"}, on_error="skip")
    Path("in/t.csv").write_text("name,y\nsecret,1\n")
    for template in ("../{name}", f"{tmp_path}/{{name}}"):
        assert rows_of("in/t.csv", files={"data": template})[1]["data"].tolist() == [b"private"]


def test_hugging_face_structs_become_images_and_masks():
    expected, masks = pictures("a.png", "b.png"), [palette_mask(name) for name in ("m.png", "mm.png")]
    image = [{"bytes": Path("a.png").read_bytes(), "path": None}, {"bytes": None, "path": "b.png"}]
    annotation = [{"bytes": Path(name).read_bytes(), "path": name} for name in ("m.png", "mm.png")]
    pq.write_table(pa.table({"image": image, "annotation": annotation, "y": [1, 2]}), "t.parquet")
    report, rows = rows_of("t.parquet")
    assert "image.bytes" in rows and "encoded=True" in str(report)
    report, rows = rows_of("t.parquet", image_mode="RGB")
    assert list(rows) == ["image", "annotation", "image.path", "annotation.path", "y"] and not report.notes
    assert np.array_equal(rows["image"], expected) and np.array_equal(rows["annotation"], masks)
    assert rows_of("t.parquet", encoded=True)[1]["image"][1] == Path("b.png").read_bytes()


@pytest.mark.parametrize(
    ("source", "image", "mask", "template"),
    [
        ("in", "images/{}.png", "masks/{}.png", "masks/{stem}.png"),
        ("in/images", "images/{}.png", "masks/{}.png", "masks/{stem}.png"),
        ("in/images", "images/{}.png", "masks/{}.png", "../masks/{stem}.png"),
        ("in", "{}.png", "{}_mask.png", "{folder}/{stem}_mask.png"),
        ("in", "train/images/{}.png", "train/masks/{}.png", "{split}/masks/{name}"),
        ("in", "images/training/{}.png", "annotations/training/{}.png", "annotations/{split}/{stem}.png"),
        ("in.zip", "images/{}.png", "masks/{}.png", "masks/{stem}.png"),
        ("in.tar", "images/{}.png", "masks/{}.png", "in/masks/{stem}.png"),
    ],
)
def test_folders_of_masks_pair_with_their_images(source, image, mask, template):
    expected = pictures(*(f"in/{image.format(n)}" for n in (1, 22)))
    masks = [palette_mask(f"in/{mask.format(n)}") for n in (1, 22)]
    report, rows = rows_of(packed(source, "in") if "." in source else source, masks={"mask": template})
    assert np.array_equal(rows["image"], expected) and np.array_equal(rows["mask"], masks)
    assert "label" not in rows and not report.skipped
    assert ("split" in rows) == ("{split}" in template)


def test_pascal_voc_keeps_one_kind_of_mask_and_reports_the_rest():
    pictures("in/JPEGImages/1.jpg", "in/JPEGImages/2.jpg")
    for name in ("SegmentationClass/1", "SegmentationClass/3", "SegmentationObject/1"):
        palette_mask(f"in/{name}.png")
    report, rows = rows_of("in", masks={"mask": "SegmentationClass/{stem}.png"}, on_error="skip")
    assert (list(rows), rows["path"].tolist()) == (["image", "mask", "path"], ["JPEGImages/1.jpg"])
    assert [skip.input.split(".")[0] for skip in report.skipped] == [
        "SegmentationObject/1",
        "SegmentationClass/3",
        "SegmentationClass/2",
    ]


def test_mask_numbers_survive_any_depth_and_a_resize():
    pictures("in/images/1.png", "in/images/2.png", "in/images/3.png")
    palette_mask("in/masks/1.png")
    Image.fromarray(np.full((4, 6), 300, "u2")).save("in/masks/2.png")
    Image.new("1", (6, 4), 1).save("in/masks/3.png")
    _, rows = rows_of("in", masks={"mask": "masks/{stem}.png"}, size=(9, 13))
    assert [set(mask.ravel()) for mask in rows["mask"]] == [{0, 7, 255}, {300}, {1}]
    assert set(rows_of("in/masks/1.png", image_mode="P", size=9)[1]["image"].ravel()) == {0, 7, 255}
    palette_mask("in/masks/3.png", (6, 4))
    with pytest.raises(
        ls.InputError, match=r"masks/3.png \(for images/3.png\).*mask is 6 x 4 and its image is 4 x 6"
    ):
        rows_of("in", masks={"mask": "masks/{stem}.png"}, size=9)


def test_shorter_side_shrinks_large_images_and_their_masks_only():
    exif, gradient = (
        Image.Exif(),
        np.linspace(0, 255, 300, dtype="u1")[None, :, None].repeat(200, 0).repeat(3, 2),
    )
    exif[0x0112] = 6
    pictures("in/images/small.jpg")
    palette_mask("in/masks/small.png")
    Image.fromarray(gradient).save("in/images/large.jpg", exif=exif, quality=100)
    palette_mask("in/masks/large.png", (300, 200))
    options = {"encoded": True, "shorter_side": 50, "masks": {"mask": "masks/{stem}.png"}}
    _, rows = rows_of("in", **options)
    image, mask = (np.asarray(Image.open(io.BytesIO(rows[name][0]))) for name in ("image", "mask"))
    assert (image.shape, mask.shape, set(mask.ravel())) == ((75, 50, 3), (75, 50), {0, 7, 255})
    assert np.abs(image[:, 0, 0] - np.linspace(0, 255, 75)).max() < 5
    assert not Image.open(io.BytesIO(rows["image"][0])).getexif()
    assert rows["image"][1] == Path("in/images/small.jpg").read_bytes()
    assert len(rows_of("in", quality=10, **options)[1]["image"][0]) < len(rows["image"][0])


@pytest.mark.parametrize("archive", ["a.zip", "a.tar", "a.tar.gz", "a.tar.bz2", "a.tar.xz"])
@pytest.mark.parametrize("encoded", [False, True])
def test_an_archive_gives_what_its_folder_does(archive, encoded):
    pictures("in/train/cat/1.png", "in/train/dog/1.jpg", "in/val/dog/2.png", "in/__MACOSX/train/1.png")
    Path("in/README").write_text("words")
    expected, rows = rows_of("in", encoded=encoded)
    report, found = rows_of(packed(archive, "in", arcname=""), encoded=encoded)
    assert (plain(found), report.columns) == (plain(rows), expected.columns)
    assert len(report.skipped) == 2
    assert (
        rows_of(packed(archive, "in"), encoded=encoded, layout="split/class")[0].columns == expected.columns
    )


def test_archives_count_as_folders_of_their_names():
    for name in ("n01", "n02"):
        pictures(f"{name}/1.png")
        Path("tars").mkdir(exist_ok=True)
        packed(f"tars/{name}.tar", name, arcname="")
    assert names(*rows_of("tars"), "label") == ["n01", "n02"]
    report, rows = rows_of(
        [packed(f"{part}.zip", name) for part, name in {"train": "n01", "test": "n02"}.items()]
    )
    assert (names(report, rows, "split"), names(report, rows, "label")) == (["train", "test"], ["n01", "n02"])


@pytest.mark.parametrize("archive", ["a.zip", "a.tar", "a.tar.gz"])
def test_a_damaged_archive_never_loses_rows_in_silence(archive):
    pictures(*(f"in/cat/{n}.bmp" for n in range(4)), shape=(20, 20, 3))
    data = Path(packed(archive, "in")).read_bytes()
    with tarfile.open(packed("plain.tar", "in")) as whole:
        header = whole.getmembers()[2].offset
    for damaged in (data[: len(data) // 2], data[:header], data[:header] + b"x" * 60 + data[header + 60 :]):
        if damaged[: len(data)] != data:
            Path(archive).write_bytes(damaged)
            with pytest.raises(ls.InputError, match="damaged|can't be converted"):
                rows_of(archive)


@pytest.mark.parametrize("suffix", [".tar", ".tar.gz"])
def test_webdataset_shards_give_a_column_for_each_ending(suffix):
    Path("shards").mkdir()
    expected, masks = [], []
    for part, label in {"train": 3, "test": 0}.items():
        expected += pictures(f"{part}/x/{label}.png")
        masks.append(palette_mask(f"{part}/x/{label}.seg.png"))
        for ending, text in {
            "cls": f"{label}\n",
            "json": json.dumps({"n": label}),
            "pyd": "never unpickled",
        }.items():
            Path(f"{part}/x/{label}.{ending}").write_text(text)
        packed(f"shards/{part}-000{suffix}", part, arcname="")
    report, rows = rows_of("shards")
    assert (report.kind, rows["key"].tolist(), rows["label"].tolist()) == (
        "webdataset",
        ["x/0", "x/3"],
        [0, 3],
    )
    assert names(report, rows, "split") == ["test", "train"]
    assert np.array_equal(rows["image"], expected[::-1]) and np.array_equal(rows["seg"], masks[::-1])
    assert (json.loads(rows["json"][1]), rows["pyd"][0]) == ({"n": 3}, b"never unpickled")


def test_a_tar_of_names_with_dots_is_no_shard():
    pictures("train/cat.0.jpg", "train/cat.1.jpg", "train/dog.0.jpg", "train/dog.1.jpg")
    assert rows_of(packed("a.tar", "train"))[0].rows == 4


@pytest.mark.parametrize(
    "folders",
    [("train2017", "val2017"), ("training_set/cat", "Val-Images/cat"), ("seg_train/a", "seg_val/a")],
)
def test_split_folders_with_a_suffix_are_splits(folders):
    pictures(*(f"in/{folder}/1.png" for folder in folders))
    report, rows = rows_of("in")
    assert (names(report, rows, "split"), "label" in rows) == (["train", "val"], "/" in folders[0])


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ("images/1.png masks/1.png", 'masks={"mask": "masks/{stem}.png"}'),
        ("JPEGImages/1.jpg SegmentationClass/1.png", "masks="),
        ("train/1.jpg train_masks/1_mask.gif", "masks="),
        ("train/images/1.png train/labels/1.png val/images/1.png", "masks="),
        ("ISIC_Training_Input/1.jpg ISIC_Training_GroundTruth/1.png", "masks="),
        ("leftImg8bit/train/aachen/1.png gtFine/train/aachen/1.png", "masks="),
        ("benign/1.png benign/1_mask.png malignant/2.png", "{folder}/{stem}_mask.png"),
        ("train_images/0.jpg train_images/1.jpg train.csv", "images="),
        ("train/0.jpg train/1.jpg test/0.jpg train/metadata.jsonl", "images="),
        ("train2017/1.jpg val2017/2.jpg annotations/instances.json", "images="),
        ("img_align_celeba/1.jpg", "layout='flat'"),
        ("train/images/1.jpg train/labels/1.txt valid/images/2.jpg", "layout='split'"),
        ("train/n01/images/1.jpg val/images/2.jpg", "'images' became a class"),
        ("images_001/1.png images_002/2.png", "layout='flat'"),
        ("train/1.png test/1.png extra/1.png", "became a class"),
    ],
)
def test_a_layout_whose_classes_mean_nothing_names_the_option(files, advice):
    for name in (f"in/{name}" for name in files.split()):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pictures(name) if name.endswith(("png", "jpg", "gif")) else Path(name).write_text("id,y\n1,2\n")
    with pytest.raises((ls.LumenStoreWarning, ls.InputError)) as told:  # Warnings are errors in these tests.
        rows_of("in")
    assert advice in str(told.value)
    assert "label" not in rows_of("in", layout="flat")[1]


@pytest.mark.parametrize(
    "classes", ["mask no_mask", "with_mask without_mask", "train_station test_tube", "0 1", "raw cooked"]
)
def test_real_classes_get_no_warning(classes):
    pictures(*(f"in/{name}/1.png" for name in classes.split()))
    assert set(rows_of("in")[0].columns["label"].classes) == set(classes.split())


def test_the_fast_jpeg_decoder_gives_pillows_pixels():
    from sklearn.datasets import load_sample_images

    photo, exif = Image.fromarray(load_sample_images().images[0]), Image.Exif()
    Path("in").mkdir()
    for number in range(1, 9):
        exif[0x0112] = number
        photo.save(f"in/{number}.jpg", exif=exif, subsampling=number % 3, progressive=number % 2)
    fast = rows_of("in")[1]["image"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("lumen_store.images.jpeg.Jpeg.of", lambda data: None)
        assert plain({"image": rows_of("in")[1]["image"]}) == plain({"image": fast})


def test_a_16_bit_pgm_is_scaled_into_8_bits():
    Image.fromarray(np.array([[1, 300, 65535]], "u2")).save("1.pgm")
    assert rows_of("1.pgm", image_mode="L")[1]["image"].tolist() == [[[0, 1, 255]]]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("in", {"shorter_side": 9}, "needs encoded=True"),
        ("in", {"encoded": True, "quality": 9}, "only with shorter_side"),
        ("in", {"image_mode": "P"}, "no palette"),
        ("in", {"masks": "masks"}, "must be a dict"),
        ("in", {"masks": {"mask": "m/{id}.png"}}, "the names are 'stem'"),
        ("in", {"images": {"image": "{id}.png"}}, "Convert that table"),
        ("t.csv", {"images": {"image": "in/1.png"}}, "name in braces"),
        ("t.csv", {"images": {"image": "in/{name}.png"}}, "no such column"),
        ("t.csv", {"images": {"y": "in/{id}.png"}}, "already has a column 'y'"),
        ("t.csv", {"images": {"image": "in.tar.gz/in/{id}.png"}}, "Decompress it"),
        ("t.csv", {"size": 8}, "no column of images"),
    ],
)
def test_misuse_is_explained(source, options, message):
    pictures("in/1.png")
    packed("in.tar.gz", "in")
    Path("t.csv").write_text("id,y\n1,2\n")
    with pytest.raises(ls.LumenStoreError, match=message):
        rows_of(source, **options)
