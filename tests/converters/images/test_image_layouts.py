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
        ("id,label\n1.10,a\n2.0,b\n", "train/{id}.png", {"files": ["1.10", "2.0"]}),
        ("id,label\n1e3,a\n\n,\n 5 ,b\n", "train/{id}.png", {"files": ["1e3", "5"]}),
        ("id,label\n0007,a\n0012,b\n", "train/{id:06d}.png", {"files": ["000007", "000012"]}),
        ("id,label\n7.0,a\n12.0,b\n", "train/{id:d}.png", {"files": ["7", "12"]}),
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
    with pytest.raises(ls.InputError, match=r"t.csv, data row 2: 2.png .*no file.*on_error=.skip."):
        rows_of("t.csv", images={"image": "{id}.png"})
    report, rows = rows_of("t.csv", images={"image": "{id}.png"}, on_error="skip")
    assert [skip.input for skip in report.skipped] == ["data row 2: 2.png", "data row 3, column 'image'"]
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
    assert list(rows) == ["image", "annotation", "image.path", "annotation.path", "y"]
    assert len(report.notes) == 1 and "'image' as images, 'annotation' as masks" in report.notes[0]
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
        ("in", "img/{}.png", "m/{}.png", "in/m/{stem}.png"),
        ("in", "img/{}.png", "m/{}.png", "../in/m/{stem}.png"),
        ("in", "img/{}.png", "m/{}.png", "HERE/in/m/{stem}.png"),
        ("in", "images/{}.png", "masks/{}.png", "HERE/in/masks/{stem}.png"),
        ("in", "images/{}.png", "masks/{}.png", "{folder}/../masks/{stem}.png"),
        ("in", "img/{}.png", "img/{}_m.png", "in/img/{stem}_m.png"),
        ("in.zip", "img/{}.png", "m/{}.png", "in.zip/in/m/{stem}.png"),
        ("in.zip", "images/{}.png", "masks/{}.png", "masks/{stem}.png"),
        ("in.tar", "images/{}.png", "masks/{}.png", "in/masks/{stem}.png"),
    ],
)
def test_folders_of_masks_pair_with_their_images(source, image, mask, template):
    template = template.replace("HERE", str(Path.cwd()))
    expected = pictures(*(f"in/{image.format(n)}" for n in (1, 22)))
    masks = [palette_mask(f"in/{mask.format(n)}") for n in (1, 22)]
    report, rows = rows_of(packed(source, "in") if "." in source else source, masks={"mask": template})
    assert np.array_equal(rows["image"], expected) and np.array_equal(rows["mask"], masks)
    assert "label" not in rows and not report.skipped
    assert ("split" in rows) == ("{split}" in template)


def test_other_kinds_of_mask_are_no_class_and_the_folder_of_the_images_alone_converts():
    pictures("in/JPEGImages/1.jpg", "in/JPEGImages/2.jpg")
    for name in ("SegmentationClass/1", "SegmentationClass/3", "SegmentationObject/1"):
        palette_mask(f"in/{name}.png")
    options = {"masks": {"mask": "SegmentationClass/{stem}.png"}, "on_error": "skip"}
    with pytest.raises(ls.InputError, match="convert only the folder 'JPEGImages'"):
        rows_of("in", **options)
    report, rows = rows_of("in/JPEGImages", **options)
    assert (list(rows), rows["path"].tolist()) == (["image", "mask", "path"], ["1.jpg"])
    assert [skip.input.split(".")[0] for skip in report.skipped] == ["SegmentationClass/2"]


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
    [
        ("train2017", "val2017"),
        ("cars_train", "cars_val"),
        ("DIV2K_train_HR", "DIV2K_val_HR"),
        ("training_set/cat", "Val-Images/cat"),
        ("seg_train/a", "seg_val/a"),
    ],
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
        ("train/n01/images/1.jpg val/images/2.jpg", "'images' would be a class"),
        ("PNGImages/1.png PedMasks/1_mask.png", "masks="),
        ("training/image_2/1.png training/semantic/1.png training/instance/1.png", "masks="),
        ("701_StillsRaw_full/1.png LabeledApproved_full/1_L.png", "masks="),
        ("scans/scan_1.png masks/mask_1.png", "masks="),
        ("1.jpg 2.jpg thumbnails/3.jpg", "lie beside the folders"),
        ("site_a/1.jpg site_b/2.jpg labels.csv", "images="),
        ("HAM10000_images_part_1/1.jpg HAM10000_images_part_2/2.jpg", "would be a class"),
        ("trainA/1.jpg trainB/1.jpg testA/1.jpg testB/1.jpg", "would be a class"),
        ("box_train/1.jpg box_test/1.jpg query/1.jpg", "would be a class"),
        ("train/1.png test/1.png extra/1.png", "would be a class"),
        ("cat/1.png dog/1.png holdout/1.png", "would be a class"),
        ("cat/train/1.png dog/test/2.png", "'class/split'"),
    ],
)
def test_a_layout_whose_classes_mean_nothing_names_the_option(files, advice):
    for name in (f"in/{name}" for name in files.split()):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pictures(name) if name.endswith(("png", "jpg", "gif")) else Path(name).write_text("id,y\n1,2\n")
    with pytest.raises(ls.InputError) as told:
        rows_of("in")
    assert advice in str(told.value)
    assert "label" not in rows_of("in", layout="flat")[1]


@pytest.mark.parametrize(
    "folders", ["images", "images_001 images_002", "part1 part2", "train/images valid/images"]
)
def test_folders_that_only_hold_the_images_give_no_label(folders):
    pictures(*(f"in/{folder}/{number}.png" for number, folder in enumerate(folders.split())))
    report, rows = rows_of("in")
    assert (report.rows, "label" in rows, "split" in rows) == (
        len(folders.split()),
        False,
        "train" in folders,
    )


@pytest.mark.parametrize(("folder", "ending"), [("drawn", ".png"), ("drawn", "_L.png"), ("labels", ".png")])
def test_masks_are_told_by_their_pixels_or_names_and_the_advice_pairs_them(folder, ending):
    expected = pictures(
        "in/images/1.png", "in/images/2.png", shape=(4, 6) if folder == "labels" else (4, 6, 3)
    )
    masks = [palette_mask(f"in/{folder}/{number}{ending}") for number in (1, 2)]
    with pytest.raises(ls.InputError, match="may be their masks") as told:
        rows_of("in")
    _, rows = rows_of("in", masks=json.loads(str(told.value).partition("masks=")[2].partition(" (--")[0]))
    assert np.array_equal(rows["image"], expected) and np.array_equal(rows["mask"], masks)
    assert "label" not in rows


def test_the_advice_pairs_the_masks_of_each_split():
    expected = pictures("in/train/scans/1.png", "in/test/scans/1.png")
    masks = [palette_mask(f"in/{part}/drawn/1.png") for part in ("train", "test")]
    with pytest.raises(ls.InputError, match="may be their masks") as told:
        rows_of("in")
    _, rows = rows_of("in", masks=json.loads(str(told.value).partition("masks=")[2].partition(" (--")[0]))
    assert np.array_equal(rows["image"], expected) and np.array_equal(rows["mask"], masks)
    assert list(rows) == ["image", "mask", "split", "path"]


def test_splits_may_lie_inside_their_classes():
    pictures("in/cat/train/1.png", "in/cat/test/2.png", "in/dog/train/3.png")
    report, rows = rows_of("in", layout="class/split")
    assert names(report, rows, "label") == ["cat", "dog", "cat"]
    assert names(report, rows, "split") == ["train", "train", "test"]


@pytest.mark.parametrize(
    "classes",
    [
        "cat_images dog_images",
        "mask no_mask",
        "with_mask without_mask",
        "train_station test_tube",
        "0 1",
        "raw cooked",
    ],
)
def test_real_classes_need_no_option(classes):
    pictures(*(f"in/{name}/1.png" for name in classes.split()))
    assert set(rows_of("in")[0].columns["label"].classes) == set(classes.split())


@pytest.mark.parametrize(
    "enclosing",
    [
        "seg_train/seg_train",
        "training_set/training_set",
        "train_images/images",
        "train_data",
        "ILSVRC2012_img_train",
    ],
)
def test_an_enclosing_folder_named_like_a_split_is_passed_through(enclosing):
    pictures(f"in/{enclosing}/cat/1.png", f"in/{enclosing}/dog/1.png")
    pictures(f"parts/{enclosing}/train/cat/1.png", f"parts/{enclosing}/val/dog/1.png")
    for source in ("in", packed("in.zip", "in", arcname="")):
        report, rows = rows_of(source)
        assert (list(rows), names(report, rows, "label")) == (["image", "label", "path"], ["cat", "dog"])
    report, rows = rows_of("parts")
    assert (names(report, rows, "split"), names(report, rows, "label")) == (["train", "val"], ["cat", "dog"])


@pytest.mark.parametrize(
    ("folders", "labels"),
    [
        ("seg_train/seg_train/sea seg_test/seg_test/ice", ["sea", "ice"]),
        ("train/bus train/train test/train", ["bus", "train", "train"]),
        ("train/train test/train", ["train", "train"]),
    ],
)
def test_a_split_inside_itself_counts_once_unless_it_is_a_class(folders, labels):
    pictures(*(f"in/{folder}/1.png" for folder in folders.split()))
    report, rows = rows_of("in")
    assert names(report, rows, "label") == labels and not report.notes
    assert report.columns["split"].classes == ("train", "test")


def archives(folder, **contents):
    """Pack a zip archive of pictures for each keyword, and return the pictures."""
    Path(folder).mkdir()
    expected = pictures(*(f"{name}/{file}" for name, files in contents.items() for file in files.split()))
    for name in contents:
        packed(f"{folder}/{name}.zip", name, arcname="")
    return expected


@pytest.mark.parametrize("top", ["data/", ""])
def test_archives_with_the_same_paths_keep_their_own_masks(top):
    files = f"{top}images/1.png {top}masks/1.png"
    expected = archives("in", a=files, b=files)
    report, rows = rows_of("in", masks={"mask": "masks/{stem}.png"}, layout="flat")
    assert np.array_equal(rows["image"], expected[::2]) and np.array_equal(rows["mask"], expected[1::2])
    assert rows["path"].tolist() == ["a/images/1.png", "b/images/1.png"] and not report.skipped


@pytest.mark.parametrize("second", ["images/1.png", "images/2.png"])
def test_archives_that_differ_only_in_name_are_classes(second):
    archives("in", cats="images/1.png", dogs=second)
    report, rows = rows_of("in")
    assert names(report, rows, "label") == ["cats", "dogs"] and len(set(rows["path"])) == 2


def test_archives_that_are_parts_of_one_folder_are_merged():
    archives("in", a="data/cat/1.png", b="data/cat/2.png data/dog/1.png")
    assert names(*rows_of("in"), "label") == ["cat", "cat", "dog"]


def test_a_template_may_name_one_of_several_archives():
    expected = archives("in", photos="img/1.png", drawn="m/1.png")
    report, rows = rows_of("in", masks={"mask": "drawn.zip/m/{stem}.png"})
    assert np.array_equal([*rows["image"], *rows["mask"]], expected) and not report.skipped


@pytest.mark.parametrize("name", ["0000{}", "cc-train-000{}", "laion000{}"])
def test_numbered_archives_are_no_classes(name):
    archives("in", **{name.format(n): f"{n}.png" for n in range(2)})
    with pytest.raises(ls.InputError, match="layout='flat'"):
        rows_of("in")
    assert "label" not in rows_of("in", layout="flat")[1]


def test_a_mask_serves_several_images_only_if_a_table_says_so():
    pictures("in/images/cat/1.png", "in/images/dog/1.png", "in/masks/1.png")
    with pytest.raises(ls.InputError, match="cat/1.png', 'images/dog/1.png' all get the mask 'masks/1.png'"):
        rows_of("in", masks={"mask": "masks/{stem}.png"})
    Path("in/t.csv").write_text("pet,id\ncat,1\ndog,1\n")
    _, rows = rows_of("in/t.csv", images={"image": "images/{pet}/{id}.png"}, masks={"mask": "masks/{id}.png"})
    assert np.array_equal(rows["mask"][0], rows["mask"][1])


@pytest.mark.parametrize("role", ["masks", "files"])
@pytest.mark.parametrize("classes", [["forged", "original"], ["cooked", "raw"]])
def test_a_class_named_like_a_container_stays_beside_other_classes(role, classes):
    pictures(f"in/{classes[0]}/1.png", f"in/{classes[1]}/2.png", "in/m/1.png", "in/m/2.png")
    assert names(*rows_of("in", **{role: {"m": "m/{stem}.png"}}), "label") == classes


def test_files_alone_never_drop_a_folder_as_masks():
    pictures("in/raw/1.png", "in/target/2.png", "in/m/1.png", "in/m/2.png")
    assert rows_of("in", files={"m": "m/{stem}.png"}, layout="class")[0].rows == 2


def sample_of(kind, **files):
    """Write one row of files, as Hugging Face's structs or as a shard, and return its path."""
    if kind == "parquet":
        structs = {name: [{"bytes": Path(file).read_bytes(), "path": file}] for name, file in files.items()}
        pq.write_table(pa.table(structs | {"y": [5], "z": [6]}), "t.parquet")
        return "t.parquet"
    with tarfile.open("t.tar", "w") as out:
        for name, file in files.items():
            out.add(file, f"1.{name}{Path(file).suffix}")
    return "t.tar"


@pytest.mark.parametrize(
    ("kind", "name"),
    [("parquet", "semantic"), ("parquet", "labelMap"), ("parquet", "segment"), ("tar", "semseg")],
)
def test_a_column_named_like_a_mask_keeps_its_numbers(kind, name):
    pictures("a.png")
    mask = palette_mask("m.png")
    report, rows = rows_of(sample_of(kind, image="a.png", **{name: "m.png"}), size=(4, 6))
    assert np.array_equal(rows[name], [mask]) and f"{name!r} as masks" in str(report)


@pytest.mark.parametrize(("kind", "source"), [("parquet", "{parts}"), ("tar", "parts.png")])
def test_a_second_image_with_a_palette_keeps_its_numbers_unless_it_is_named_in_images(kind, source):
    pictures("a.png")
    mask, file = palette_mask("m.png"), sample_of(kind, image="a.png", parts="m.png")
    assert np.array_equal(rows_of(file, size=(4, 6))[1]["parts"], [mask])
    assert ls.open("out.zarr").describe()["provenance"]["masks"] == ["parts"]
    assert np.array_equal(rows_of(file, masks={"parts": source})[1]["parts"], [mask])
    assert rows_of(file, images={"parts": source})[1]["parts"].shape == (1, 4, 6, 3)


@pytest.mark.parametrize("kind", ["parquet", "tar"])
@pytest.mark.parametrize("role", ["masks", "images"])
def test_a_grey_second_image_is_resized_only_once_its_role_is_given(kind, role):
    pictures("a.png")
    Image.fromarray(np.tile(np.array([0, 9], "u1"), (4, 3))).save("m.png")
    file = sample_of(kind, image="a.png", parts="m.png")
    with pytest.raises(ls.InputError, match="'parts' may hold masks") as told:
        rows_of(file, size=9)
    advice = json.loads(str(told.value).partition(f" {role}=")[2].partition(" (--")[0])
    values = set(rows_of(file, size=9, **{role: advice})[1]["parts"].ravel())
    assert (values == {0, 9}) == (role == "masks")


@pytest.mark.parametrize(("kind", "name"), [("parquet", "target_image"), ("tar", "gt")])
def test_the_larger_photo_of_a_pair_is_read_or_the_error_says_how(kind, name):
    pictures("small.png")
    pictures("large.jpg", "large.png", shape=(8, 12, 3))
    assert (
        rows_of(sample_of(kind, lq="small.png", **{name: "large.jpg"}), image_mode="RGB")[1][name].shape[1]
        == 8
    )
    file = sample_of(kind, lq="small.png", labels="large.png")
    with pytest.raises(ls.InputError, match="taken for masks") as told:
        rows_of(file, image_mode="RGB")
    advice = json.loads(str(told.value).partition("images=")[2].partition(" (--")[0])
    _, rows = rows_of(file, images=advice)
    assert (rows["lq"].shape, rows["labels"].shape) == ((1, 4, 6, 3), (1, 8, 12, 3))


@pytest.mark.parametrize("options", [{}, {"images": {"image": "{image}"}}])
def test_columns_may_name_a_struct(options):
    pictures("a.png")
    file = sample_of("parquet", image="a.png", other="a.png")
    for source in (file, pq.read_table(file)):
        _, rows = rows_of(source, encoded=True, columns=["image", "y"], **options)
        assert {name: cells.tolist() for name, cells in rows.items()} == {
            "image": [Path("a.png").read_bytes()],
            "y": [5],
        }
    with pytest.raises(ls.ColumnNotFoundError, match="'w'"):
        rows_of(file, encoded=True, columns=["image", "w"], **options)


def test_a_number_that_names_a_file_is_still_stored_as_a_number():
    expected = pictures("1.10/3.png", "1.1/3.png", "2/4.png")
    Path("t.csv").write_text("id,age\n3,1.10\n,7\n3,1.1\nNA,7\n4,2\n")
    _, rows = rows_of("t.csv", images={"image": "{age}/{id}.png"}, label="age", on_error="skip")
    assert np.array_equal(rows["image"], expected)
    assert (rows["id"].tolist(), rows["label"].tolist()) == ([3, 3, 4], [1.1, 1.1, 2])


@pytest.mark.parametrize("parts", [[""], ["train/", "test/"]])
def test_a_tar_of_folders_with_captions_gives_labels_splits_and_captions(parts):
    for key in (f"{part}{name}" for part in parts for name in ("cat", "dog")):
        pictures(f"in/{key}/1.png")
        Path(f"in/{key}/1.txt").write_text(key)
    report, rows = rows_of(packed("a.tar", "in"))
    assert names(report, rows, "label") == [text[-3:] for text in rows["text"]] == ["cat", "dog"] * len(parts)
    if parts[0]:
        assert names(report, rows, "split") == [text[:-4] for text in rows["text"]]
    assert list(rows_of("a.tar", layout="flat")[1]) == ["image", "text", "key"]


@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_shard_whose_samples_are_scattered_is_refused(on_error):
    pictures("png.png")
    Path("cls.cls").write_text("1")
    with tarfile.open("a.tar", "w") as out:
        for name in [
            "1.png",
            "1.cls",
            "2.png",
            "2.cls",
            "3.png",
            "3.cls",
            "4.png",
            "5.png",
            "4.cls",
            "5.cls",
        ]:
            out.add(f"{name[2:]}{name[1:]}", name)
    with pytest.raises(ls.InputError, match="'4' do not lie side by side.*tar --sort=name"):
        rows_of("a.tar", on_error=on_error)


@pytest.mark.parametrize("mode", ["I;16", "RGB"])
@pytest.mark.parametrize("count", [2, 70])  # The odd one is in the sample, or past it.
def test_encoded_masks_that_cannot_share_a_batch_are_refused(mode, count):
    pictures(*(f"in/images/{n}.png" for n in range(count)))
    for n in range(count):
        palette_mask(f"in/masks/{n}.png")
    Image.new(mode, (6, 4)).save(f"in/masks/{count - 1}.png")
    with pytest.raises(ls.InputError, match=f"masks/0.png.*'L' and masks/{count - 1}.png.*'{mode}'"):
        rows_of("in", encoded=True, masks={"mask": "masks/{stem}.png"})


def test_encoded_32_bit_images_get_a_note():
    Image.new("F", (6, 4), 0.5).save("1.tif")
    assert "floats from 0 to 1" in rows_of("1.tif", encoded=True)[0].notes[0]


def test_the_fast_jpeg_decoder_gives_pillows_pixels():
    pytest.importorskip("simplejpeg")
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
