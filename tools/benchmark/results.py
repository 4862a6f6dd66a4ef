"""The file of results, and what is made from it: lines for the terminal, and the tables of the manual."""

import json
import re
from dataclasses import asdict, dataclass
from pathlib import Path

from benchmark.race import FORMATS
from benchmark.runner import Outcome, Ratio

HEADLINES = ["images", "beyond-ram", "wide", "narrow"]  # The README's cases.
_BLOCK = re.compile(r"(<!-- results: (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


@dataclass(frozen=True)
class Result:
    work: str
    published: bool
    version: str
    machine: str
    outcome: Outcome


def load(path: Path) -> dict[str, Result]:
    results = {}
    for name, record in json.loads(path.read_text()).items():
        ratios = [Ratio(**ratio) for ratio in record["outcome"]["ratios"]]
        results[name] = Result(**record | {"outcome": Outcome(**record["outcome"] | {"ratios": ratios})})
    return results


def save(path: Path, results: dict[str, Result]) -> None:
    """Write a line for each case."""
    lines = [
        f"{json.dumps(name)}: {json.dumps(asdict(one), ensure_ascii=False)}" for name, one in results.items()
    ]
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def two_digits(value: float) -> str:
    return f"{float(f'{value:.2g}'):,.0f}" if value >= 9.95 else f"{value:#.2g}"


def summary(outcome: Outcome) -> str:
    """Return each ratio beside its target, and each contender's score and memory."""
    lines = []
    for ratio in outcome.ratios:
        medians = ratio.medians()
        figures = [
            f"{form} {medians[form]:.2f} ({min(values):.2f}–{max(values):.2f})"
            for form, values in ratio.rounds.items()
        ]
        lines.append(f"  / {ratio.rival}: {', '.join(figures)}")
        if ratio.at_least is not None:
            lines[-1] += _verdict(ratio.at_least, min(medians.values()) >= ratio.at_least)
    for name, score in outcome.scores.items():
        lines.append(f"    {name:40} {score:16,.1f} {outcome.peak_mb[name]:6,} MB")
        if name in FORMATS and outcome.most_mb is not None:
            lines[-1] += _verdict(outcome.most_mb, outcome.peak_mb[name] <= outcome.most_mb)
    return "\n".join(lines)


def _verdict(target: float, met: bool) -> str:
    return f"  target {target:g}: {'met' if met else 'MISSED'}"


def filled(page: str, results: dict[str, Result]) -> str:
    """Return a page with each block of results made anew."""
    return _BLOCK.sub(lambda block: f"{block[1]}\n{_block(block[2], results)}\n\n{block[3]}", page)


def _block(name: str, results: dict[str, Result]) -> str:
    published = [result for result in results.values() if result.published]
    if name == "machine":
        runs = dict.fromkeys(f"Version {one.version}, measured on {one.machine}." for one in published)
        return "\n".join(runs)
    if name == "headlines":
        shown = [results[case] for case in HEADLINES]
        header = ["Rows", "Against the fastest peer", "Against the machine"]
    else:
        shown = published
        header = ["Work", "Against the fastest peer", "Against the limit"]
    rows = [header, ["---"] * 3]
    rows += [[one.work, _cell(one.outcome, peer=True), _cell(one.outcome, peer=False)] for one in shown]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _cell(outcome: Outcome, *, peer: bool) -> str:
    """Return the ratio to the fastest rival of a kind, as a range over the formats."""
    ratios = [ratio for ratio in outcome.ratios if ratio.peer == peer]
    if not ratios:
        return ""
    hardest = min(ratios, key=lambda ratio: min(ratio.medians().values()))
    figures = dict.fromkeys(map(two_digits, sorted(hardest.medians().values())))
    return f"{'–'.join(figures)} × {hardest.rival}"
