"""The benchmark runs, and the figures in the manual are those of its committed results."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


def benchmark(*arguments):
    command = [sys.executable, ROOT / "tools/benchmark", *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize("page", ["README.md", "docs/performance.md"])
def test_a_page_has_the_committed_figures(page, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "tools")
    from benchmark import results

    text = (ROOT / page).read_text()
    assert "<!-- results:" in text
    assert results.filled(text, results.load(ROOT / "docs/performance.json")) == text


def test_a_quick_run_records_our_score_over_the_rivals_and_keeps_other_cases(tmp_path):
    file = tmp_path / "results.json"
    for case in ("fold-group", "separator"):
        run = benchmark("run", case, "--quick", "--data", tmp_path, "--json", file)
        assert run.returncode == 0, run.stderr
    results = json.loads(file.read_text())
    assert set(results) == {"fold-group", "separator"}
    outcome = results["separator"]["outcome"]
    for form in ("Zarr", "HDF5"):
        expected = outcome["scores"][form] / outcome["scores"][f"packing without one, {form}"]
        assert outcome["ratios"][0]["rounds"][form] == [pytest.approx(expected, abs=1e-3)]
        assert outcome["peak_mb"][form] > 0

    assert benchmark("clean", "--data", tmp_path).returncode == 0
    assert list(tmp_path.iterdir()) == [file]


def test_a_quick_run_may_not_replace_the_published_figures(tmp_path):
    published = ROOT / "docs/performance.json"
    run = benchmark("run", "import", "--quick", "--peers", "--data", tmp_path, "--json", published)
    assert run.returncode == 1
    assert "without --quick" in run.stderr
