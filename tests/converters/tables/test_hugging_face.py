import datasets
import pytest

import lumen_store as ls

NAMES = ("zebra", "cat", "dog", "emu")


def rows(labels, names=NAMES):
    features = datasets.Features(
        label=datasets.ClassLabel(names=list(names)),
        tags=datasets.List(datasets.ClassLabel(names=["O", "B"])),
        n=datasets.Value("int32"),
    )
    columns = {"label": labels, "tags": [[1] * n for n in range(len(labels))], "n": range(len(labels))}
    return datasets.Dataset.from_dict(columns, features)


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)


@pytest.fixture
def parts():
    return datasets.DatasetDict(test=rows([-1, -1]), train=rows([0, 2, 3]), extra=rows([2]))


def as_objects(parts, folder):
    return parts


def saved(parts, folder):
    parts.save_to_disk(folder, num_shards={"train": 3})
    parts.save_to_disk(folder)  # Which leaves the older shards.
    datasets.load_from_disk(folder)["train"].map(lambda row: {"n": 0})  # Which leaves a cache.
    return folder


def downloaded(parts, folder):
    (folder / "data").mkdir(parents=True)
    (folder / "README.md").write_text("# Animals")
    for name, part in parts.items():
        part.to_parquet(folder / "data" / f"{name}-00000-of-00001.parquet")
    return folder


def cached(parts, folder):
    loaded = datasets.load_dataset(str(downloaded(parts, folder / "hub")), cache_dir=str(folder / "cache"))
    return loaded["train"].cache_files[0]["filename"].rpartition("/")[0]


@pytest.mark.parametrize("form", [as_objects, saved, downloaded, cached])
@pytest.mark.parametrize("options", [{}, {"label": "label"}])
def test_splits_and_the_names_and_numbers_of_classes_are_kept(tmp_path, parts, form, options):
    report = ls.convert(form(parts, tmp_path / "in"), tmp_path / "out.zarr", **options)
    assert report.missing == {"label": 2}
    with ls.open(tmp_path / "out.zarr") as dataset:
        classes = {name: column.classes for name, column in dataset.columns.items()}
        assert classes == {"label": NAMES, "tags": ("O", "B"), "n": None, "split": ("train", "test", "extra")}
        for name, part in parts.items():
            assert dataset.split(name)["label"][:].tolist() == list(part["label"])
            assert [tags.tolist() for tags in dataset.split(name)["tags"][:]] == list(part["tags"])


def test_a_dataset_is_read_as_it_is_selected(tmp_path):
    ls.convert(rows([0, 1, 2, 3]).select([3, 0]).with_format("numpy"), tmp_path / "out.zarr")
    with ls.open(tmp_path / "out.zarr") as dataset:
        assert (list(dataset.columns), dataset["label"][:].tolist()) == (["label", "tags", "n"], [3, 0])


def test_splits_that_number_classes_differently_are_refused(tmp_path):
    with pytest.raises(ls.InputError, match="'test': column 'label' has the classes 'b', 'a'"):
        ls.convert(datasets.DatasetDict(train=rows([0], "ab"), test=rows([0], "ba")), tmp_path / "out.zarr")


def test_a_number_that_has_no_class_is_refused_unless_numbers_are_asked_for(tmp_path):
    table = rows([0, 3]).data.table.replace_schema_metadata(rows([0], "ab").data.schema.metadata)
    with pytest.raises(ls.InputError, match="row 2: 3 is not the number of one.*label=int64"):
        ls.convert(table, tmp_path / "out.zarr")
    assert (
        ls.convert(table, tmp_path / "out.zarr", dtypes={"label": "int64"}).columns["label"].classes is None
    )


def test_configurations_are_not_joined_in_silence(tmp_path):
    for name in ("en", "fr"):
        downloaded({"train": rows([0])}, tmp_path / "in" / name)
    with pytest.raises(ls.InputError, match="configurations"):
        ls.convert(tmp_path / "in", tmp_path / "out.zarr")
    assert ls.convert(tmp_path / "in" / "en", tmp_path / "en.zarr").rows == 1
    assert ls.convert(tmp_path / "in", tmp_path / "out.zarr", splits={"train": "*"}).rows == 2
