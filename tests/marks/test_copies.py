"""Copies are found in each kind of cell, and link the rows."""

import io

import numpy as np
import pytest
import scipy.ndimage
import scipy.sparse
from PIL import Image, ImageEnhance
from sklearn.datasets import load_sample_images
from support.stores import contents, write

import lumen_store as ls
from lumen_store.cli.app import main

PARTS = {"train": 0.7, "test": 0.3}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store.zarr"


def encoded(image, kind="PNG", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


EDITS = [
    lambda image: image.resize((40, 40)).resize(image.size),
    lambda image: Image.open(io.BytesIO(encoded(image, "JPEG", quality=40))),
    lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    lambda image: image.resize(image.size, box=(3, 1, 62, 60)),
]


@pytest.fixture(scope="module")
def photos():
    """Pieces of two photos, and then an edited copy of each of the first eight."""
    corners = [(top, left) for top in range(0, 360, 64) for left in range(0, 576, 64)]
    tiles = [
        photo[top : top + 64, left : left + 64]
        for photo in load_sample_images().images
        for top, left in corners
    ]
    tiles = [Image.fromarray(tile) for tile in tiles if np.abs(np.diff(tile.mean(axis=2))).mean() > 4]
    return tiles + [edit(tile) for tile, edit in zip(tiles, EDITS * 2, strict=False)]


def planted(count, copies):
    return [[row, count - copies + row] for row in range(copies)]


@pytest.mark.parametrize(
    "cell",
    [
        encoded,
        np.asarray,
        lambda image: np.asarray(image.convert("L")) / 255,
        lambda image: np.asarray(image).transpose(2, 0, 1),
        lambda image: np.asarray(image.resize((50 + image.getpixel((0, 0))[0] % 7, 60))),
    ],
)
def test_edited_images_are_copies(store, photos, cell):
    write(store, {"image": list(map(cell, photos))})
    assert ls.find_copies(store, "image").sets == planted(len(photos), 8)


def test_edited_digits_are_found_and_other_digits_are_not_linked(store, data_dir):
    ls.convert(data_dir / "mnist", mnist := store.with_stem("mnist"))
    digits = ls.open(mnist)["image"][:3000]
    edits = [lambda image: image.resize((22, 22)).resize((28, 28)), *EDITS[1:3]]
    edits.append(lambda image: image.resize((28, 28), box=(1, 0, 27, 27)))
    copies = [np.asarray(edits[row % 4](Image.fromarray(digits[row]))) for row in range(100)]
    sets = ls.find_copies(write(store, {"image": np.concatenate([digits, copies])}), "image").sets
    right = [rows for rows in planted(3100, 100) if rows in sets]
    assert len(right) >= 95 and len(sets) - len(right) <= 1


def sentences(count):
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("etaoinshrdlu"), rng.integers(2, 9))) for _ in range(800)]
    return [" ".join(rng.choice(words, 18)) for _ in range(count)]


def test_texts_that_differ_in_form_or_in_a_few_words_are_copies(store):
    texts = sentences(600)
    copies = [
        texts[0].upper(),
        texts[1].replace(" ", ",  "),
        f"So {texts[2]} indeed!",
        texts[3].split(" ", 2)[2],
    ]
    write(store, {"text": [*texts, "", "", " ", "...", "?!", *copies]})
    assert ls.find_copies(store, "text").sets == planted(609, 4)
    assert ls.find_copies(store, "text", similarity=0.99, overwrite=True).sets == planted(609, 4)[:2]


def test_texts_from_one_template_are_no_copies(store):
    numbers = np.random.default_rng(0).integers(10**5, 10**6, (800, 2))
    write(
        store, {"text": [f"Dear customer, your order {a} was sent today, as parcel {b}." for a, b in numbers]}
    )
    assert ls.find_copies(store, "text").sets == []


@pytest.mark.parametrize("shape", [(16,), (300,), (6, 7, 8)])
def test_arrays_with_slight_noise_are_copies(store, shape):
    rng = np.random.default_rng(0)
    cells = rng.normal(1000, 1, (1200, *shape))
    write(store, {"x": np.concatenate([cells, cells[:20] + rng.normal(0, 0.05, (20, *shape))])})
    assert ls.find_copies(store, "x").sets == planted(1220, 20)


def test_a_scan_that_was_resampled_or_rescaled_is_a_copy(store):
    rng = np.random.default_rng(0)
    scans = [scipy.ndimage.gaussian_filter(rng.normal(size=rng.integers(30, 40, 3)), 2) for _ in range(40)]
    copies = [
        scipy.ndimage.zoom(scans[0], (0.8, 0.8, 1.3)),
        3 * scans[1] + 100,
        scans[2] + rng.normal(0, 0.005),
    ]
    write(store, {"scan": [*scans, *copies, np.ones((20, 20, 20))]})
    assert ls.find_copies(store, "scan").sets == [[0, 40], [1, 41], [2, 42]]


def test_points_in_few_dimensions_are_not_linked_for_being_near(store):
    write(store, {"x": np.random.default_rng(0).random((2000, 2))})
    assert ls.find_copies(store, "x").sets == []


def test_variable_and_sparse_arrays_are_searched(store):
    rng = np.random.default_rng(0)
    clips = [rng.normal(size=200 + row % 3) for row in range(40)]
    one_hot = scipy.sparse.csr_array(np.eye(500, dtype="f4")[np.r_[0:320:8, 0]])
    write(store, {"clip": [*clips, clips[0] + rng.normal(0, 0.05, 200)], "word": one_hot})
    assert ls.find_copies(store, "clip").sets == ls.find_copies(store, "word", name="other").sets == [[0, 40]]


def test_a_crowd_of_copies_is_one_set_and_missing_cells_are_in_none(store):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(3000, 32))
    cells[:30] = cells[0] + rng.normal(0, 0.01, (30, 32))
    cells[1000:2000], cells[2000:2500] = 0, np.nan
    assert ls.find_copies(write(store, {"x": cells}), "x").sets == [list(range(30)), list(range(1000, 2000))]


@pytest.mark.parametrize("rows", [1, 2, 3, 9])
def test_a_few_rows_are_searched(store, rows):
    write(store, {"x": np.random.default_rng(0).normal(size=(rows, 20)), "text": sentences(rows)})
    assert ls.find_copies(store, "x").sets == ls.find_copies(store, "text", name="other").sets == []


@pytest.fixture
def scans(store):
    """Rows 0 to 9 are there again as the last ten, under other patients."""
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(200, 40))
    cells[190:] = cells[:10] + rng.normal(0, 0.02, (10, 40))
    return write(
        store,
        {
            "scan": cells,
            "patient": np.arange(200) // 2,
            "day": np.arange(200),
            "label": rng.integers(0, 2, 200),
        },
    )


@pytest.mark.parametrize("options", [{}, {"group": "patient"}, {"order_by": "day"}])
def test_later_marks_keep_copies_together(scans, options):
    ls.find_copies(scans, "scan")
    ls.mark_folds(scans, 5, **options)
    folds = ls.open(scans)["fold"][:]
    assert ((folds[:10] == folds[190:]) | (np.minimum(folds[:10], folds[190:]) < 0)).all()
    assert ls.audit(scans).verdict == "clean"
    train, test = ls.open(scans).random_split([0.5, 0.5], **options)
    assert not set(train["copies"][:]) & set(test["copies"][:])


def test_an_audit_suspects_copies_until_they_are_linked(scans, capsys):
    ls.mark_folds(scans, 5, group="patient")
    report = ls.audit(scans)
    (finding,) = report.findings
    assert (report.verdict, report.ok, finding.kind, finding.column) == (
        "suspect",
        False,
        "near copies",
        "scan",
    )
    assert set(finding.pairs) <= {(row, 190 + row) for row in range(10)} and "find_copies" in finding.cure
    accepted = ls.audit(scans, accept=["scan"])
    assert accepted.ok and "Accepted: 'scan'" in str(accepted)
    with pytest.raises(SystemExit, match="0"):
        main(["copies", str(scans), "scan"])
    assert "will be refused" in capsys.readouterr().out and ls.audit(scans).verdict == "leak"
    with pytest.raises(ls.InputError, match="'copies' on two sides"):
        ls.open(scans).folds()
    assert sum(ls.mark_folds(scans, 5, overwrite=True).groups.values()) == 95
    assert ls.audit(scans).verdict == "clean"


def test_extending_a_mark_extends_the_search(scans):
    ls.find_copies(scans, "scan")
    ls.mark_split(scans, PARTS)
    new = {
        "scan": ls.open(scans)["scan"][50:70] * 1.001,
        "patient": [-1] * 20,
        "day": [0] * 20,
        "label": [0] * 20,
    }
    with pytest.raises(ls.InputError, match="extend=True"):
        write(scans, new | {"split": ["test"] * 20}, mode="append")
    write(scans, new | {"copies": np.arange(20)}, mode="append")
    with pytest.raises(ls.InputError, match="find_copies again"):
        ls.open(scans).random_split([0.5, 0.5])
    ls.mark_split(scans, extend=True)
    parts = ls.open(scans)["split"][:]
    assert np.array_equal(parts[200:], parts[50:70])


def test_a_corrected_or_joined_column_is_searched_again(scans, tmp_path):
    ls.find_copies(scans, "scan")
    ls.convert(ls.open(scans).select(slice(20, 40)), other := tmp_path / "other.zarr")
    ls.find_copies(other, "scan", overwrite=True)
    ls.mark_folds([scans, other], 5, sidecar=(side := tmp_path / "side.zarr"))
    folds = ls.open([scans, other], sidecar=side)["fold"][:]
    assert np.array_equal(folds[200:], folds[20:40])
    ls.update(scans, [100], {"scan": [ls.open(scans)["scan"][50] * 1.001]})
    ls.mark_folds(scans, 5)
    assert ls.open(scans)["copies"][100] == 50


def test_a_column_that_has_no_near_copies_is_refused(scans):
    before = contents(scans)
    with pytest.raises(ls.InputError, match="group='patient'"):
        ls.find_copies(scans, "patient")
    with pytest.raises(ls.ExistsError):
        ls.find_copies(scans, "scan", name="day")
    assert contents(scans) == before


def test_several_groups_link_rows_through_chains_and_missing_values_link_nothing(store):
    rows = np.arange(120)
    households = np.where(np.isin(rows % 6, (0, 5)), "", ((rows + 1) // 2).astype(str))
    write(store, {"patient": rows // 2, "household": households, "doctor": rows % 7})
    report = ls.mark_folds(store, 4, group=["patient", "household"])
    assert report.groups == dict.fromkeys(range(4), 5) and "groups" in str(report)
    assert not np.ptp(ls.open(store)["fold"][:].reshape(-1, 6), axis=1).any()
    with pytest.raises(ls.InputError, match="120 of the 120 rows in one chain.*doctor 0, 1"):
        ls.mark_folds(store, 4, group=["patient", "household", "doctor"], overwrite=True)
