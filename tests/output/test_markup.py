import base64
import io
from html.parser import HTMLParser

import numpy as np
import pytest
from PIL import Image
from support.stores import write

import lumen_store as ls
from lumen_store.cli import main
from lumen_store.storage.array import StoredArray
from lumen_store.storage.mapped import MappedArray

HOSTILE = '"><script>alert(1)</script><img src=//x onerror=y>'
ELEMENTS = {
    "html",
    "head",
    "meta",
    "title",
    "body",
    "br",
    "style",
    "div",
    "h3",
    "h4",
    "p",
    "ul",
    "li",
    "span",
    "table",
    "thead",
    "tbody",
    "tr",
    "th",
    "td",
    "img",
}


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.elements, self.texts = [], []
        self.feed(markup if isinstance(markup, str) else markup._repr_html_())
        assert {name for name, _ in self.elements} <= ELEMENTS
        assert all(one["src"].startswith("data:image/png") for one in self.of("img"))
        assert not any(key.startswith("on") for _, attributes in self.elements for key in attributes)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text)

    def of(self, wanted):
        return [attributes for name, attributes in self.elements if name == wanted]

    def shares(self):
        return [(one["title"], one["style"].split(";")[0]) for one in self.of("div") if "title" in one]


def test_a_dataset_shows_names_thumbnails_and_each_folds_balance(path):
    Image.new("RGB", (20, 20), "red").save(file := io.BytesIO(), "PNG")
    rows = {
        "grey": np.full((8, 9, 9), 7, "u1"),
        "file": [file.getvalue(), b"no image"] * 4,
        "y": list("aaab") * 2,
    }
    ls.convert(rows, path, classes={"y": ["a", "b"]})
    report = ls.mark_folds(path, 2, stratify="y")
    page = Page(ls.open(path))
    assert (
        page.shares() == Page(report).shares() == [("a: 3", "width: 75.000%"), ("b: 1", "width: 25.000%")] * 2
    )
    pictures = [Image.open(io.BytesIO(base64.b64decode(one["src"][22:]))) for one in page.of("img")]
    assert [one.getpixel((9, 9)) for one in pictures[:3]] == [(7, 7, 7), (255, 0, 0), (7, 7, 7)]
    assert {"8 bytes", "b"} <= set(page.texts)
    assert len(Page(ls.open(path).fold(0)[1]).shares()) == 2


def test_users_text_stays_text_in_every_view(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = "<b>.zarr"
    converted = ls.convert(
        {HOSTILE: [HOSTILE, "\u202ea"] * 2, "label": [HOSTILE, "a"] * 2}, path, label="label"
    )
    marked = ls.mark_folds(path, 2, name=HOSTILE + "!", stratify="label")
    audit = ls.audit(path)
    for command in ("info", "audit"):
        with pytest.raises(SystemExit):
            main([command, path, "--html", f"{command}.html"])
    files = [(tmp_path / f"{command}.html").read_text() for command in ("info", "audit")]
    for view in (converted, marked, audit, ls.open(path), ls.open(path).head(), *files):
        text = "".join(Page(view).texts)
        assert (HOSTILE in text, "\u202e" in text) == (True, False)
    assert all("Identical rows on two sides: 2" in Page(file).texts for file in files)
    assert "Check of <b>.zarr" in Page(ls.verify(path)).texts


def test_showing_a_huge_store_reads_only_a_few_rows(path, monkeypatch):
    columns = {"x": ls.Column("u1"), "label": ls.Column("i1", classes=["a", "b"])}
    ls.mark_folds(write(path, dict.fromkeys(columns, np.arange(300_000) % 2), columns), 2)
    counts, read, take = [], StoredArray.read, MappedArray.take
    monkeypatch.setattr(StoredArray, "read", lambda *a: (counts.append((a[2] - a[1]).sum()), read(*a))[1])
    monkeypatch.setattr(MappedArray, "take", lambda *a: (counts.append(len(a[1])), take(*a))[1])
    assert not Page(ls.open(path)).shares()
    assert 0 < sum(counts) <= 15


def test_any_dataset_can_be_shown(path):
    store = ls.open(write(path, {"t": np.arange(20), "v": [[1], [2, 3]] * 10}))
    views = [store.select([]), store.select(columns=["t"]).windows(3), store.map(lambda row: (row["t"], "x"))]
    for view in (*views, ls.Dataset.from_items("abc")):
        assert any(f"{len(view)} rows" in text for text in Page(view).texts)
    store.close()
    assert any("has been closed" in text for text in Page(store).texts)
