"""Results as Markdown. A figure is the median of the runs, with their range in brackets."""

import statistics
from collections.abc import Iterable, Sequence
from typing import Any

from benchmark.bench import FORMATS

Results = dict[str, dict[str, Any]]  # By case.


def number(value: float) -> str:
    return (
        f"{float(f'{value:.3g}'):,.0f}"
        if abs(value) >= 99.95
        else f"{value:#.{5 if 1 < value < 1.005 else 3}g}"
    )


def figure(values: Sequence[float]) -> str:
    median = number(statistics.median(values))
    return median if len(values) == 1 else f"{median} ({number(min(values))}–{number(max(values))})"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def title(result: dict[str, Any]) -> str:
    return result["title"] + ("" if result["scale"] == 1 else f" (scale {result['scale']:g})")


def target(finding: dict[str, Any]) -> str:
    if finding["at_least"] is not None:
        return f"≥ {finding['at_least']:g}"
    if finding["at_most"] is not None:
        return f"≤ {finding['at_most']:g}"
    return "works" if finding["works"] else ""


def outcome(finding: dict[str, Any]) -> str:
    if not finding["values"]:
        return "**failed**"
    if not target(finding):
        return figure(finding["values"])
    median = statistics.median(finding["values"])
    met = (finding["at_least"] or median) <= median <= (finding["at_most"] or median)
    return f"{figure(finding['values'])}, {'met' if met else '**missed**'}"


def targets(results: Results) -> str:
    """Return each measure beside its target, and then the failures."""
    rows, failures = [], []
    for result in results.values():
        measures: dict[tuple[str, str], dict[str, str]] = {}
        for finding in result["findings"]:
            cells = measures.setdefault((finding["measure"], target(finding)), {})
            cells[finding["column"]] = outcome(finding)
        for i, (start, cells) in enumerate(measures.items()):
            # A measure that involves no format stands in both columns.
            outcomes = [cells.get(form, cells.get("", "")) for form in FORMATS]
            rows.append(["" if i else title(result), *start, *outcomes])
        failures += [f"- {result['title']}: {name} failed. {why}" for name, why in result["errors"].items()]
    return "\n".join([table(["Work", "Measure", "Target", *FORMATS], rows), "", *failures]).strip()


def rates_of(result: dict[str, Any]) -> dict[str, list[float]]:
    """Return the rows a second of each contender that has them, fastest first."""
    found = {
        name: [run["rate"] for run in runs] for name, runs in result["runs"].items() if "rate" in runs[0]
    }
    return dict(sorted(found.items(), key=lambda item: -statistics.median(item[1])))


def rates(results: Results) -> str:
    rows = [
        ["" if i else title(result), name, figure(values)]
        for result in results.values()
        for i, (name, values) in enumerate(rates_of(result).items())
    ]
    return table(["Work", "Contender", "Rows a second"], rows)


def machines(results: Results) -> str:
    return "\n".join(sorted({f"Measured on {result['machine']}." for result in results.values()}))
