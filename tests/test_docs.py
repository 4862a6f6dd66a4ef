"""The manual's code runs, its links lead somewhere, and it stays short."""

import importlib.util
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_every_block_of_a_page_runs_in_order(page, tmp_path, request):
    script = "import subprocess as _shell\n" + "\n".join(
        code if language == "python" else f"_shell.run(['bash', '-ec', {code!r}], check=True)"
        for language, code in blocks(page)
    )
    for package in ("torch", "lightning", "accelerate", "transformers", "jax"):
        if re.search(f"(import|from) (lumen_store.)?{package}", script) and not importlib.util.find_spec(
            package
        ):
            pytest.skip(f"{package} is not installed")
    if "ImageTransform" in script:
        pytest.importorskip("cykooz_resizer")
    if "downloads/mnist" in script:
        (tmp_path / "downloads").symlink_to(request.getfixturevalue("data_dir").resolve())
    (tmp_path / "page.py").write_text(script)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    command = [sys.executable, "-W", "error", "page.py"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_has_its_target(page):
    for name, anchor in re.findall(
        r"\]\(([\w./-]*)(?:#([\w-]+))?\)", re.sub(r"(?s)```.*?```", "", page.read_text())
    ):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ]


def test_the_manual_has_at_most_30_pages_and_28_000_words():
    pages = [page for page in PAGES if page.name != "api.md"]
    assert len(pages) <= 30
    assert sum(len(page.read_text().split()) for page in pages) <= 28_000
