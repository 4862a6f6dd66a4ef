import json
import pickle

import numpy as np
import pytest
import xarray
from support.stores import chunk_place, contents, flip, numbered, plain, write

import lumen_store as ls
from lumen_store.dataset.opening import open_volume


def features(path):
    volume, format = open_volume(path, None)
    return format.read_manifest(volume, volume.version(format.ROOT))["required_features"]


def test_a_tag_keeps_its_marks_classes_attrs_and_order(path):
    ls.convert({"x": np.arange(30.0), "y": ["a", "b"] * 15}, path, label="y")
    ls.mark_folds(path, 3)
    ls.tag(path, "paper")

    def seen(reader):
        loader = ls.DataLoader(reader.fold(1)[0], 4, shuffle=True, seed=0)
        return (
            dict(reader.columns),
            reader.bounds("x"),
            dict(reader.attrs),
            loader.state_dict(),
            list(map(plain, loader)),
        )

    reader = ls.open(path, tag="paper")
    before, pickled = seen(reader), pickle.dumps(reader)
    ls.convert({"x": [99.0], "y": ["c"]}, path, label="y", append=True)
    ls.Writer(path, mode="append", attrs={"later": 1}).close()
    ls.update(path, [0], {"label": "b"})
    ls.mark_folds(path, 2, overwrite=True)
    ls.rename_column(path, "x", "z")
    ls.compact(path)
    assert before == seen(ls.open(path, tag="paper")) == seen(reader) == seen(pickle.loads(pickled))
    assert ls.open(path).describe()["tags"] == {"paper": {"rows": 30, "columns": ["x", "label", "fold"]}}


def test_only_a_store_with_tags_requires_a_feature(path):
    write(path, numbered(9))
    ls.update(path, [0], {"id": [5]})
    ls.rename_column(path, "x", "y")
    ls.delete_rows(path, [1])
    ls.compact(path)
    assert features(path) == []
    ls.tag(path, "v1")
    assert features(path) == ["tags"]
    ls.drop_column(path, "y")
    ls.drop_tag(path, "v1")
    assert features(path) == []
    assert not list(path.glob("_lumen/kept*"))


def test_verify_checks_what_only_tags_have(path):
    write(path, numbered(9))
    ls.tag(path, "v1")
    file, offset, _ = chunk_place(path, "x", 0)
    flip(file, offset)
    ls.drop_column(path, "x")
    [damage] = ls.verify(path).damage
    assert (damage.tag, damage.column, damage.rows) == ("v1", "x", range(9))
    assert str(damage).startswith("tag 'v1', column 'x'")


def test_tags_are_never_lost_or_replaced_in_silence(path):
    write(path, numbered(9))
    ls.tag(path, name := "../ v1 ✓")
    with pytest.raises(ls.ExistsError, match="has a tag"):
        ls.tag(path, name)
    with pytest.raises(ls.ExistsError, match="would destroy"):
        ls.convert(numbered(2), path, overwrite=True)
    for call in (lambda: ls.open(path, tag="v2"), lambda: ls.drop_tag(path, "v2")):
        with pytest.raises(ls.InputError, match="no tag 'v2'. Its tags are: '../ v1"):
            call()
    assert contents(path, tag=name) == contents(path)


def test_a_sidecar_has_tags_of_its_own(path):
    ls.mark_folds(write(path, numbered(9)), 2, sidecar=(side := path.with_stem("side")))
    ls.tag(side, "two")
    ls.mark_folds(path, 3, sidecar=side, overwrite=True)
    assert [len(ls.open(path, sidecar=side, tag=tag).folds()) for tag in ("two", None)] == [2, 3]


def test_an_edited_tag_is_damage(tmp_path):
    ls.tag(path := write(tmp_path / "s.zarr", numbered(9)), "v1")
    root = json.loads((path / "zarr.json").read_text())
    root["attributes"]["lumen_store"]["tags"][0]["columns"][0]["node"] = "x"
    (path / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(ls.CorruptStoreError):
        ls.open(path, tag="v1")


def test_marks_follow_a_rename_and_hold_on_to_their_columns(path):
    write(path, {"who": np.arange(60) // 3, "y": np.arange(60) % 2, "site": np.arange(60) // 30})
    ls.mark_split(path, {"train": 0.8, "test": 0.2}, group="who")
    ls.mark_folds(path, 3, stratify=["y", "site"])
    for old, new in (("who", "patient"), ("y", "label"), ("split", "part"), ("fold", "cv")):
        ls.rename_column(path, old, new)
    mark = ls.open(path).describe()["marks"]["cv"]
    assert (mark["group"], mark["stratify"], mark["split"]) == ("patient", ["label", "site"], "part")
    assert ls.audit(path, columns=["patient", "label", "site"], group="patient").ok
    for name in ("patient", "part"):
        with pytest.raises(ls.InputError, match=f"={name!r}.*Drop"):
            ls.drop_column(path, name)
    ls.drop_column(path, "label")
    assert len(ls.open(path).folds(name="cv")) == 3
    ls.drop_column(path, "cv")
    assert list(ls.open(path).describe()["marks"]) == ["part"]


def test_a_freed_name_can_be_used_again_even_by_xarray(tmp_path):
    path = write(tmp_path / "s.zarr", {"x": np.ones((4, 2))})
    reader = ls.open(path, access="read")
    ls.rename_column(path, "x", "X")
    ls.add_column(path, "x", np.zeros((4, 3)))
    assert [one.shape for one in xarray.open_zarr(path, consolidated=False).values()].count((4, 3)) == 1
    assert ls.open(path)["X"][:].sum() == 8
    with pytest.raises(ls.StoreChangedError):
        reader[0]
    with pytest.raises(ls.ExistsError, match="has a column 'X'"):
        ls.rename_column(path, "x", "X")


def test_a_reader_of_a_tag_never_changes_the_current_version(path):
    write(path, {"x": np.arange(4)})
    ls.tag(path, "first")
    old = ls.open(path, tag="first")
    with pytest.raises(ls.InputError, match="'first', which never changes"):
        ls.update(old, [0], {"x": 9})
    with pytest.raises(ls.InputError, match="'first', which never changes"):
        ls.delete_rows(old, [0], drop_tags=True)
    assert ls.open(path)["x"][:].tolist() == [0, 1, 2, 3]


def test_an_erasure_waits_only_as_long_as_it_is_told(path):
    write(path, {"x": np.arange(4)})
    with ls.Writer(path, mode="append"), pytest.raises(ls.StoreLockedError):
        ls.delete_rows(path, [0], wait=0)
