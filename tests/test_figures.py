"""The figures in the manual are those of the committed results."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md"])
def test_a_page_has_the_committed_figures(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from benchmark.manual import filled

    text = (ROOT / page).read_text()
    assert "<!-- results:" in text
    assert filled(text, json.loads((ROOT / "docs/performance.json").read_text())) == text
