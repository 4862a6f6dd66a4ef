"""Fills the tables of the manual from a file of results. They keep to the figures that help a user choose."""

import re
import statistics

from benchmark import report
from benchmark.bench import FORMATS
from benchmark.report import Results

# By table and case, words that a measure has if it is shown.
TABLES = {
    "streaming": {
        "cached": ["/"],
        "cached-wide": ["/"],
        "cached-narrow": ["/"],
        "tokens": ["/"],
        "cold": ["into the cache", "direct read"],
        "large": ["`shuffle=True` /", "peak memory", "random training fold", "time waiting"],
        "large-wide": ["`shuffle=True` /", "peak memory"],
        "compressed": ["cached /"],
        "concat": ["/"],
        "s3": ["/"],
    },
    "training": {
        "photos": [""],
        "adapter": ["/"],
        "lock": ["`workers=2`"],
        "balanced": ["`Balanced` /"],
        "balanced-large": ["`Balanced` /"],
        "text": ["/", "padding"],
        "windows": ["cached /"],
        "quality": ["full permutation's"],
    },
    "science": {"sparse": ["/"], "cube": ["/"], "patch": ["/"]},
    "writing": {
        "write": ["plain write", "LitData"],
        "csv": [""],
        "jsonl": ["/"],
        "images": ["/"],
        "cluster": ["/"],
        "changes": [", ms", "plain copy"],
        "many-rows": ["`open`", "first shuffled batch", "peak memory"],
    },
}
# The README's rows: the case, what it streams, and its yardstick.
HEADLINES = [
    ("cached", "28 × 28 images, cached", "flat map"),
    ("large", "The same, larger than RAM", "sequential direct read"),
    ("cached-wide", "224 × 224 × 3 images, cached", "flat map"),
    ("cached-narrow", "16 floats, cached", "flat map"),
]
_BLOCK = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def filled(page: str, results: Results) -> str:
    """Return a page with each block of results made anew."""
    return _BLOCK.sub(lambda block: f"{block[1]}\n{_block(block[2], results)}\n\n{block[3]}", page)


def _block(name: str, results: Results) -> str:
    if name == "machine":
        return report.machines(results)
    if name == "headlines":
        rows = [_headline(results[case]["findings"], *words) for case, *words in HEADLINES]
        return report.table(["Rows", "Against the fastest peer", "Against the machine"], rows)
    rows = []
    for case, words in TABLES[name].items():
        measures: dict[str, dict[str, str]] = {}
        for one in results[case]["findings"]:
            if any(word in one["measure"] for word in words):
                measures.setdefault(one["measure"], {})[one["column"]] = report.figure(one["values"])
        for place, (measure, cells) in enumerate(measures.items()):
            figures = [cells.get(form, cells.get("", "")) for form in FORMATS]
            rows.append(["" if place else report.title(results[case]), measure, *figures])
    return report.table(["Work", "Measure", *FORMATS], rows)


def _headline(findings: list[dict], rows: str, yardstick: str) -> list[str]:
    ratios = [one for one in findings if one["measure"].startswith("`shuffle=True` / ")]
    peers = [one for one in ratios if not one["measure"].endswith(yardstick)]
    peer = re.sub(r".* / (fastest peer \()?|\)$|, (direct|buffered)$", "", peers[0]["measure"])
    limits = [one for one in ratios if one not in peers]
    return [rows, f"{_over_formats(peers)} × {peer}", f"{_over_formats(limits)} × a {yardstick}"]


def _over_formats(findings: list[dict]) -> str:
    medians = sorted(statistics.median(one["values"]) for one in findings)
    return "–".join(dict.fromkeys(f"{median:#.2g}" for median in medians))
