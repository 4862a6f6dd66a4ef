import io
import json
import math
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps
from support.stores import plain, write

import lumen_store as ls
from lumen_store.core.sizes import SIZES
from lumen_store.images.boxes import RANDOM_DRAWS, random_box
from lumen_store.images.jpeg import Jpeg
from lumen_store.images.moving import mirrored

pytest.importorskip("cykooz_resizer")


@pytest.fixture(scope="module")
def photos():
    """Two real photos, of 427 x 640 pixels."""
    from sklearn.datasets import load_sample_images

    return [Image.fromarray(photo) for photo in load_sample_images().images]


def encoded(image, format="JPEG", **options):
    image.save(out := io.BytesIO(), format, **options)
    return out.getvalue()


def files(*cells, **others):
    return ls.Dataset.from_arrays({"image": np.array(cells, object), **others})


def by_pillow(data, size, box=None, mode="RGB"):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).convert(mode)
    return np.asarray(image.crop(box).resize(size[::-1], Image.Resampling.BILINEAR))


def distance(first, second):
    return np.abs(first.astype(int) - second).mean()


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


WAYS = {
    "baseline": lambda image: encoded(image, quality=90),
    "no subsampling": lambda image: encoded(image, subsampling=0),
    "restart marks": lambda image: encoded(image, restart_marker_rows=1),
    "progressive": lambda image: encoded(image, progressive=True),
    "grey": lambda image: encoded(image.convert("L")),
    "cmyk": lambda image: encoded(image.convert("CMYK")),
    "stray bytes": lambda image: encoded(image).replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
    "xmp": lambda image: encoded(image, xmp=b'<x tiff:Orientation="6"/>'),
    "png": lambda image: encoded(image.convert("RGBA"), "PNG", compress_level=0),
    "palette": lambda image: encoded(
        image.convert("P"), "GIF", save_all=True, append_images=[image.rotate(90)]
    ),
    "webp": lambda image: encoded(image, "WEBP", exif=turned(8), method=0),
    **{f"turned {n}": lambda image, n=n: encoded(image, exif=turned(n)) for n in range(10)},
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("mode", ["RGB", "L"])
def test_a_resized_photo_is_close_to_pillows(photos, way, mode):
    for photo in photos:
        data = WAYS[way](photo)
        for size in [(224, 224), (50, 70), (500, 333)]:
            made = ls.ImageTransform("image", size, mode=mode)({"image": data})["image"]
            assert distance(made, by_pillow(data, size, mode=mode)) < 3


@pytest.mark.parametrize(
    "way", ["baseline", "restart marks", "progressive", *(f"turned {n}" for n in range(2, 9))]
)
def test_a_random_box_is_where_pillow_would_crop_it(photos, way):
    data, transform = WAYS[way](photos[0]), ls.ImageTransform("image", (60, 80), crop="random")
    size = ImageOps.exif_transpose(Image.open(io.BytesIO(data))).size[::-1]
    for seed in range(8):
        top, left, height, width = random_box(
            size, (0.08, 1), (3 / 4, 4 / 3), np.random.default_rng(seed).random(25)[3:]
        )
        made = transform({"image": data}, np.random.default_rng(seed))["image"]
        assert distance(made, by_pillow(data, (60, 80), (left, top, left + width, top + height))) < 5


@pytest.mark.parametrize("way", ["baseline", "no subsampling", "grey"])
@pytest.mark.parametrize("shrinkage", [1, 2, 8])
def test_decoding_stops_below_the_box_and_changes_no_pixel(photos, way, shrinkage):
    jpeg = Jpeg.of(WAYS[way](photos[0]))
    whole, part = (jpeg.decoded(grey=False, shrinkage=shrinkage, rows=rows) for rows in (None, 160))
    assert len(part) < len(whole) / 2
    assert np.array_equal(part[: 160 // shrinkage], whole[: 160 // shrinkage])


@pytest.mark.parametrize("form", ["JPEG", "PNG"])
@pytest.mark.parametrize("size", [37, 90, 230])
def test_fine_stripes_shrink_to_grey(form, size):
    stripes = Image.fromarray(np.tile(np.array([0, 255], "u1"), (800, 400)))
    made = ls.ImageTransform("image", size)({"image": encoded(stripes, form, quality=100)})["image"]
    assert made[:, 2:-2].std() < 12


@pytest.mark.parametrize("size", [(375, 500), (40, 400), (300, 30)])
def test_random_boxes_have_the_distribution_of_rejection_sampling(size):
    """The model is the procedure that torchvision documents, with NumPy's own draws."""
    from scipy.stats import ks_2samp

    def model(rng):
        for _ in range(10):
            area, ratio = (
                math.prod(size) * rng.uniform(0.08, 1),
                math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3))),
            )
            height, width = round((area / ratio) ** 0.5), round((area * ratio) ** 0.5)
            if height <= size[0] and width <= size[1]:
                return rng.integers(size[0] - height + 1), rng.integers(size[1] - width + 1), height, width
        height, width = (
            (size[0], round(size[0] * 4 / 3)) if size[1] > size[0] else (round(size[1] * 4 / 3), size[1])
        )
        return (size[0] - height) // 2, (size[1] - width) // 2, height, width

    from lumen_store.loader.draws import Draws

    rng, rows = np.random.default_rng(0), np.arange(4000)
    draws = Draws(0, 0, (), rows, rows * 0).for_all_rows(RANDOM_DRAWS, 0)
    ours, theirs = (
        np.array([random_box(size, (0.08, 1), (3 / 4, 4 / 3), one) for one in draws]),
        np.array([model(rng) for _ in rows]),
    )
    for first, second in zip(
        [*ours.T, ours[:, 2] / ours[:, 3]], [*theirs.T, theirs[:, 2] / theirs[:, 3]], strict=True
    ):
        assert ks_2samp(first, second, method="asymp").pvalue > 0.001


def test_a_centred_box_keeps_the_proportions(photos):
    data = encoded(photos[1], "PNG")
    for area, box in [(None, (106, 0, 533, 427)), (0.25, (213, 106, 427, 320))]:
        made = files(data).map(ls.ImageTransform("image", 64, crop="center", area=area))[0]["image"]
        assert distance(made, by_pillow(data, (64, 64), box)) < 0.5


@given(st.sampled_from([None, 0, 2]), st.integers(0, 7), st.booleans())
def test_whole_batches_move_as_single_rows_do(axis, shift, flip):
    pixels = np.random.default_rng(0).integers(
        1, 256, {None: (40, 6, 5), 0: (40, 3, 6, 5), 2: (40, 6, 5, 3)}[axis], "u1"
    )
    first = pixels if axis is None else pixels.take(0, axis + 1)
    declared = {"image": ls.Column("u1", pixels.shape[1:], channel_axis=axis)}
    rows = ls.Dataset.from_arrays({"image": pixels, "mask": first.astype("i4") * 1000}, columns=declared)
    transform = ls.ImageTransform("image", (6, 5), shift=shift, flip=flip, masks="mask")
    (together,) = ls.DataLoader(rows, 40, transform=transform, seed=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(SIZES, "small_image_bytes", 0)
        (singly,) = ls.DataLoader(rows, 40, transform=transform, seed=0)
    assert plain(together) == plain(singly)
    made = together["image"] if axis is None else together["image"].take(0, axis + 1)
    assert np.array_equal(together["mask"], made.astype("i4") * 1000)
    for before, after in zip(first, made, strict=True):
        framed = [np.pad(one, shift) for one in (before, before[:, ::-1])[: 1 + flip]]
        places = range(2 * shift + 1)
        assert any(
            np.array_equal(one[y : y + 6, x : x + 5], after) for one in framed for y in places for x in places
        )


@pytest.mark.parametrize("shape", [(5, 8, 3), (4, 7, 24, 3), (0, 2, 8, 3), (3, 9, 3), (3, 8, 4)])
def test_the_fast_mirror_reverses_the_columns(shape):
    images = np.random.default_rng(0).integers(0, 256, shape, "u1")
    assert np.array_equal(mirrored(images), images[..., ::-1, :])


def test_every_shift_and_both_sides_are_equally_likely():
    dot = np.zeros((4000, 9, 20), "u1")
    dot[:, 4, 4] = 1
    (batch,) = ls.DataLoader(
        ls.Dataset.from_arrays({"image": dot}),
        4000,
        seed=0,
        transform=ls.ImageTransform("image", (9, 20), shift=2, flip=True),
    )
    counts = batch["image"].sum(axis=0)
    assert np.count_nonzero(counts) == 50 and counts[counts > 0].min() > 50


@pytest.mark.parametrize("stored", ["ragged", "png", "16-bit png"])
def test_masks_follow_their_images_and_keep_their_numbers(stored):
    sizes, high = [(64, 96), (120, 80)], 200 if stored == "png" else 40_000
    blocks = [
        np.random.default_rng(0).integers(0, 2, (h // 8, w // 8)).repeat(8, 0).repeat(8, 1) for h, w in sizes
    ]
    masks = [(one * (high - 7) + 7).astype("u1" if stored == "png" else "u2") for one in blocks]
    cells = (
        ls.Ragged.from_list(masks)
        if stored == "ragged"
        else np.array([encoded(Image.fromarray(one), "PNG") for one in masks], object)
    )
    rows = files(*(encoded(Image.fromarray((one * 255).astype("u1")), "PNG") for one in blocks), mask=cells)
    transform = ls.ImageTransform("image", 48, crop="random", flip=True, masks=["mask"])
    for batch in ls.DataLoader(rows.select([0, 1] * 10), 5, transform=transform):
        assert (batch["mask"].dtype, set(np.unique(batch["mask"]))) == (masks[0].dtype, {7, high})
        assert ((batch["image"][..., 0] > 127) == (batch["mask"] == high)).mean() > 0.97


def test_an_adapter_follows_it_and_threads_workers_and_resume_agree(photos, path):
    cells = [encoded(photo.resize((90 + i, 70))) for i in range(6) for photo in photos]
    store = ls.open(write(path, {"image": cells, "label": np.arange(12)}))
    centred = store.map(ls.ImageTransform("image", 32, crop="center"))
    assert centred.columns["image"] == ls.Column("uint8", (32, 32, 3), channel_axis=2)
    fitted = ls.Adapter(
        x=ls.Field("image", standardize="channel", layout="channels_first"), y=ls.Field("label")
    ).fit(centred)

    def loader(**options):
        transform = ls.ImageTransform("image", 32, crop="random", flip=True)
        return ls.DataLoader(store, 4, shuffle=True, transform=transform, batcher=fitted, **options)

    first, resumed = loader(), loader(workers=1)
    epoch, later = list(first), list(first)
    assert epoch[0]["x"].shape == (4, 3, 32, 32)
    assert not {cell.tobytes() for b in epoch for cell in b["x"]} & {
        cell.tobytes() for b in later for cell in b["x"]
    }
    resumed.load_state_dict(json.loads(json.dumps({**first.state_dict(), "epoch": 0, "step": 1})))
    assert list(map(plain, resumed)) == list(map(plain, epoch[1:]))


def test_it_takes_its_turn_among_other_transforms(photos):
    rows = files(encoded(photos[0]))
    steps = [
        lambda row, _: {"photo": row["image"]},
        ls.ImageTransform("photo", 8),
        lambda row, _: {"n": row["photo"].size},
    ]
    assert next(iter(ls.DataLoader(rows, transform=steps)))["n"].tolist() == [192]
    assert rows.map(ls.ImageTransform("image", 8))[:0]["image"].shape == (0, 8, 8, 3)


@pytest.fixture(params=[False, True], ids=["decoded", "encoded"])
def scenes(tmp_path, request):
    """A store whose masks equal their images."""
    for folder in ("images", "masks"):
        (tmp_path / "in" / folder).mkdir(parents=True)
        for number in range(12):
            pixels = np.random.default_rng(number).integers(0, 256, (8, 8), "u1")
            Image.fromarray(pixels).save(tmp_path / "in" / folder / f"{number}.png")
    ls.convert(
        tmp_path / "in", tmp_path / "s.zarr", masks={"mask": "masks/{stem}.png"}, encoded=request.param
    )
    return tmp_path / "s.zarr"


MOVE = {"size": 8, "flip": True, "shift": 2, "mode": "L"}


def test_a_stored_mask_moves_with_its_image_in_any_view_or_copy(scenes):
    store = ls.open(scenes)
    ls.convert(scenes, copy := scenes.with_stem("copy"))
    ls.convert(store.select([3, 4, 5]), part := scenes.with_stem("part"))
    views = [store, store.select([5, 1, 2]), store.load(), ls.concat([store, store]), store.map(dict)]
    for view in (*views, ls.open(copy), ls.open(part)):
        (batch,) = ls.DataLoader(view, 24, transform=ls.ImageTransform("image", **MOVE))
        assert np.array_equal(batch["image"], batch["mask"])
    assert store.map(ls.ImageTransform("image", 4))["mask"][:].shape == (12, 4, 4)
    ls.rename_column(copy, "mask", "truth")
    (batch,) = ls.DataLoader(ls.open(copy), 12, transform=ls.ImageTransform("image", **MOVE))
    assert np.array_equal(batch["image"], batch["truth"])


def test_a_stored_mask_need_not_be_read(scenes):
    store, transform = ls.open(scenes), ls.ImageTransform("image", **MOVE)
    assert list(next(iter(ls.DataLoader(store.select(columns=["image"]), transform=transform)))) == ["image"]
    for names in (["image"], ["image", "mask"]):
        adapter = ls.Adapter(**{name: ls.Field(name, dtype="uint8") for name in names})
        (batch,) = ls.DataLoader(store, 12, transform=transform, batcher=adapter)
        assert np.array_equal(batch["image"], batch[names[-1]])


@pytest.mark.parametrize(("named", "leader"), [([], "image"), (["mask"], "other")])
def test_a_stored_mask_moves_once_among_several_images(scenes, named, leader):
    ls.add_column(scenes, "other", ls.open(scenes)["image"][:])
    transforms = [ls.ImageTransform("image", **MOVE), ls.ImageTransform("other", masks=named, **MOVE)]
    (batch,) = ls.DataLoader(ls.open(scenes), 12, transform=transforms)
    assert np.array_equal(batch[leader], batch["mask"])


def test_other_columns_of_a_map_are_read_without_decoding():
    view = files(b"broken", b"broken", label=[0, 1]).map(ls.ImageTransform("image", 8))
    assert (len(view.where("label", 1)), view["label"][:].tolist()) == (1, [0, 1])


def huge_png():
    header = b"IHDR" + struct.pack(">2I5B", 60_000, 60_000, 8, 2, 0, 0, 0)
    return (
        b"\x89PNG\r\n\x1a\n\0\0\0\x0d"
        + header
        + struct.pack(">I", zlib.crc32(header))
        + b"\0\0\0\0IDAT"
        + bytes(8)
    )


@pytest.mark.parametrize("fault", ["empty", "text", "cut", "huge jpeg", "huge png"])
def test_a_cell_that_cannot_be_decoded_names_its_row(photos, fault):
    good = encoded(photos[0])
    at = Jpeg.of(good).height_at
    bad = {
        "empty": b"",
        "text": b"hello",
        "cut": good[:3000],
        "huge jpeg": good[:at] + b"\xea\x60" * 2 + good[at + 4 :],
        "huge png": huge_png(),
    }
    view = files(good, good, good, bad[fault], path=list("abcd")).select([3, 0])
    message = r"Column 'image', row 3: .*\(d\): " + ".*exceeds limit" * fault.startswith("huge")
    with pytest.raises(ls.InputError, match=message):
        list(ls.DataLoader(view, 2, transform=ls.ImageTransform("image", 8, crop="random")))
    with pytest.raises(ls.InputError, match=message):
        view.map(ls.ImageTransform("image", 8))[:]


@pytest.mark.parametrize(
    ("mode", "value", "level"), [("F", 0.5, 128), ("F", 1, 255), ("I", 4000, 15), ("I", 0, 0)]
)
def test_32_bit_files_are_scaled_to_8_bits(mode, value, level):
    view = files(encoded(Image.new(mode, (9, 9), value), "TIFF")).map(ls.ImageTransform("image", 4))
    assert np.array_equal(view[0]["image"], np.full((4, 4, 3), level))


@pytest.mark.parametrize(
    ("mode", "value"), [("F", 200), ("F", math.nan), ("I", -1), ("I", 200), ("I", 70000)]
)
def test_32_bit_files_of_an_unknown_scale_name_the_remedy(mode, value):
    view = files(encoded(Image.new(mode, (9, 9), value), "TIFF")).map(ls.ImageTransform("image", 4))
    with pytest.raises(ls.InputError, match="row 0: .*pixels run from .*without encoded=True"):
        view[0]


def test_decoded_pixels_change_mode_as_in_pillow(photos):
    colour = np.asarray(photos[0].resize((20, 10)))
    grey = ls.ImageTransform("image", (10, 20), mode="L")({"image": colour})["image"]
    assert np.array_equal(grey, Image.fromarray(colour).convert("L"))
    for cell in (grey, grey.astype("u2") * 257):
        assert np.array_equal(
            ls.ImageTransform("image", (10, 20), mode="RGB")({"image": cell})["image"], np.dstack([grey] * 3)
        )
    bands = np.dstack([colour, colour])
    assert np.array_equal(*np.dsplit(ls.ImageTransform("image", 7)({"image": bands})["image"], 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda rows: ls.ImageTransform("image", 0), "size=0"),
        (lambda rows: ls.ImageTransform("image", 8, crop="centre"), "crop="),
        (lambda rows: ls.ImageTransform("image", 8, area=0.5), "area="),
        (lambda rows: ls.ImageTransform("image", 8, crop="random", area=0.5), "low, high"),
        (lambda rows: ls.ImageTransform("image", 8, ratio=(2, 1)), "ratio="),
        (lambda rows: ls.ImageTransform("image", 8, masks=["image"]), "different columns"),
        (lambda rows: rows.map(ls.ImageTransform("image", 8, flip=True)), "draws at random"),
        (lambda rows: rows.map(ls.ImageTransform("floats", 8)), "uint8 or uint16"),
        (lambda rows: rows.map(ls.ImageTransform("label", 8)), "needs encoded files"),
        (lambda rows: ls.DataLoader(rows, transform=ls.ImageTransform("photo", 8)), "no column 'photo'"),
        (lambda rows: ls.DataLoader(rows, batch_transform=ls.ImageTransform("image", 8)), "as transform="),
        (
            lambda rows: rows.map(ls.ImageTransform("image", 8, masks="floats"))[0],
            "mask is 3 x 3 and its image is 4 x 4",
        ),
    ],
)
def test_misuse_is_explained(call, message):
    rows = ls.Dataset.from_arrays(
        {"image": np.zeros((1, 4, 4), "u1"), "floats": np.zeros((1, 3, 3)), "label": [0]}
    )
    with pytest.raises(ls.LumenStoreError, match=message):
        call(rows)


def test_a_column_that_the_adapter_lacks_is_named_behind_the_transform():
    photos = ls.Dataset.from_arrays({"image": np.zeros((2, 8, 8, 3), np.uint8), "label": [0, 1]})
    adapter = ls.Adapter(x=ls.Field("image"), y=ls.Field("label")).fit(photos)
    with pytest.raises(ls.ColumnNotFoundError, match="'label'"):
        ls.DataLoader(
            photos.select(columns=["image"]), transform=ls.ImageTransform("image", 8), batcher=adapter
        )
