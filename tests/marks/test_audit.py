import numpy as np
import pytest
from sklearn import datasets
from support.stores import write

import lumen_store as ls


def test_every_planted_duplicate_is_found(path):
    rng = np.random.default_rng(0)
    x, tokens = rng.normal(size=(400, 3)), [rng.integers(0, 9, i % 4) for i in range(400)]
    pairs = np.sort(rng.permutation(400)[:60].reshape(30, 2)).tolist()
    for a, b in pairs:
        x[b], tokens[b] = x[a], tokens[a]
    x[pairs[0], 0], x[pairs[1], 0] = (0.0, -0.0), (np.nan, -np.nan)
    write(path, {"Id": np.arange(400), "x": x, "tokens": tokens, "label": rng.integers(0, 2, 400)})
    ls.mark_split(path, {"train": 0.7, "test": 0.3})
    ls.mark_folds(path, 3)
    report, batch = ls.audit(path), ls.open(path)[:]

    def differing(name):
        return sorted(pair for pair in pairs if min(sides := batch[name][pair]) >= 0 and sides[0] != sides[1])

    assert (report.ok, report.columns, report.duplicates) == (False, ["x", "tokens"], sorted(pairs))
    for name in ("split", "fold"):
        assert [one.rows for one in report.leaks if one.column == name] == differing(name) != []
    assert sorted(one.rows for one in report.conflicts) == differing("label")
    assert "rows {}, {} have".format(*report.leaks[0].rows) in str(report)


def test_cells_are_compared_whole(path):
    shapes = [np.zeros((1, 2)), np.zeros((2, 1)), np.zeros((1, 2)), np.zeros((1, 2))]
    ls.mark_folds(write(path, {"a": ["ab", "ab", "a", "ab\0"], "b": ["c", "c", "bc", "c"], "m": shapes}), 4)
    assert ls.audit(path, columns=["a", "b", "m"]).ok
    assert ls.audit(path, columns=["m"]).duplicates == [[0, 2, 3]]


def test_a_group_that_straddles_is_named(path):
    write(path, {"x": np.arange(6), "patient": ["a", "a", "b", "b", "c", "c"]})
    ls.mark_folds(path, 2, method="ordered")
    assert ls.audit(path).ok
    (finding,) = ls.audit(path, group="patient").straddling
    assert (finding.group, finding.rows, finding.values) == ("b", [2, 3], [0, 1])


def test_iris_has_one_pair_of_identical_flowers(path):
    ls.convert("iris", path)
    assert ls.audit(path).duplicates == [[101, 142]]


def test_copies_of_an_image_leak_whatever_tells_their_rows_apart(path):
    images = np.arange(6).repeat(4).reshape(6, 2, 2) % 5
    write(path, {"image": images, "image_name": list("abcdef"), "fold": np.arange(6) // 3})
    assert ls.audit(path).leaks[0].rows == [0, 5]
    assert ls.audit(path, columns=["image", "image_name"]).ok


def test_predicted_classes_do_not_hide_copies(path):
    write(path, {"x": np.arange(6) % 5, "fold": np.arange(6) // 3})
    ls.add_column(path, "guess", np.arange(6) // 3)
    assert ls.audit(path).leaks[0].rows == [0, 5]


def audited(path, columns, **options):
    ls.mark_folds(write(path, columns), 5, **options)
    return ls.audit(path)


def real_table(name):
    table = getattr(datasets, f"load_{name}")()
    _, distinct = np.unique(table.data, axis=0, return_index=True)
    columns = {f"x{number}": values for number, values in enumerate(table.data[distinct].T)}
    return columns | {"label": table.target[distinct]}


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "diabetes"])
def test_honest_tables_are_clean_and_planted_faults_are_suspect(tmp_path, name):
    columns, rng = real_table(name), np.random.default_rng(0)
    assert audited(tmp_path / "honest.zarr", columns).verdict == "clean"
    label = columns["label"]
    subjects = np.empty(len(label), int)
    subjects[np.argsort(label)] = rng.permutation(len(label))[np.arange(len(label)) // 4]
    planted = {"subject": subjects, "outcome": label * 10 + rng.random(len(label))}
    report = audited(path := tmp_path / "planted.zarr", columns | planted)
    assert report.verdict == "suspect"
    assert {(one.kind, one.column) for one in report.findings} == {
        ("hidden group", "subject"),
        ("giveaway", "outcome"),
    }
    assert "group='subject'" in report.findings[0].cure
    ls.mark_folds(path, 5, group="subject", overwrite=True)
    assert ls.audit(path, accept=["outcome"]).ok


def test_a_giveaway_is_found_as_text_and_in_a_pack_but_ids_are_passed_over(tmp_path):
    label, rng = np.arange(300) // 100, np.random.default_rng(0)
    columns = {"id": np.arange(300), "a": rng.random(300), "b": label + rng.random(300), "label": label}
    ls.convert(
        columns | {"ward": [f"w{one}" for one in label]}, path := tmp_path / "s.zarr", pack={"x": ["a", "b"]}
    )
    findings = ls.audit(path).findings
    assert {(one.kind, one.column) for one in findings} == {("giveaway", "x"), ("giveaway", "ward")}
    assert any("member 'b'" in str(one) for one in findings)


def test_the_page_shows_copies_the_data_and_each_mark_and_keeps_text_as_text(tmp_path):
    images = np.random.default_rng(0).integers(0, 255, (20, 12, 12), "u1")
    columns = {
        "<i>": np.tile(images, (2, 1, 1)),
        "label": ["<b>x\x1b", "y"] * 20,
        "patient": np.arange(40) // 2,
    }
    ls.convert(columns, path := tmp_path / "s.zarr", label="label")
    ls.mark_folds(path, 4, group="patient", stratify="label", seed=7)
    ls.mark_folds(path, 2, group=False, name="loose")
    report = ls.audit(path)
    page = report._repr_html_()
    for text in (
        "Verdict: leak",
        "<img",
        ls.open(path).fingerprint,
        "seed=7",
        "opted out",
        "<th>groups</th>",
        "&lt;b&gt;",
    ):
        assert text in page
    assert "<b>" not in page and "<i>" not in page and "\x1b" not in page + str(report)
