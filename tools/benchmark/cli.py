"""Measure lumen-store: `benchmark [CASE ...]`. `benchmark report --json FILE` makes tables and a chart."""

import argparse
import json
import platform
import subprocess
import sys
import time
import traceback
from pathlib import Path
from typing import Any

import numpy as np

from benchmark import environments, manual, report, system
from benchmark.bench import FORMATS, Bench
from benchmark.cases import CASES

QUICK_SCALE = 0.1


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python tools/benchmark", description=__doc__)
    add = parser.add_argument
    add("cases", nargs="*", metavar="CASE", help="cases to run (default: all), or `report`")
    add("--list", action="store_true", help="list the cases")
    add("--quick", action="store_true", help="the main cases at a tenth of the size, once, without peers")
    add("--scale", type=float, help="the factor on every size (default: 1)")
    add("--repeats", type=int, help="runs of each contender (default: 3)")
    add("--format", choices=FORMATS, help="measure one format only")
    add("--no-peers", action="store_true", help="neither install nor run other libraries")
    add(
        "--dir",
        type=Path,
        default=environments.CACHE,
        help="where to put data; a full run needs 1.4 times RAM",
    )
    add("--keep", action="store_true", help="keep the data, and reuse what an earlier run kept")
    add(
        "--idx",
        type=Path,
        default="/usr/share/datasets/fashion-mnist",
        help="a folder of MNIST-like IDX files",
    )
    add("--json", type=Path, metavar="FILE", help="merge each finished case into this file")
    add("--chart", type=Path, metavar="FILE", help="for `report`: draw the chart to this .png or .svg")
    add("--fill", type=Path, nargs="+", default=[], metavar="PAGE", help="for `report`: remake their tables")
    args = parser.parse_args()
    if args.cases == ["report"]:
        if not (args.json and args.json.exists()):
            parser.error("report needs --json, with the file of an earlier run")
    elif unknown := set(args.cases) - set(CASES):
        parser.error(f"no such case: {', '.join(sorted(unknown))}; see --list")
    elif not args.list and not any(args.idx.glob("train-images*")):
        parser.error(
            f"{args.idx} has no train-images file; install Debian's dataset-fashion-mnist, or pass --idx"
        )
    return args


def main() -> int:
    args = parse()
    if args.list:
        print(*(f"{name:15}{case.about}" for name, case in CASES.items()), sep="\n")
        return 0
    if args.cases == ["report"]:
        results = json.loads(args.json.read_text())
        print(report.machines(results), report.targets(results), report.rates(results), sep="\n\n")
        for page in args.fill:
            page.write_text(manual.filled(page.read_text(), results))
        if args.chart:
            from benchmark.chart import draw  # Needs matplotlib, which measuring does not.

            draw(results, args.chart)
        return 0
    results = {}
    for name in args.cases or [name for name, case in CASES.items() if case.quick or not args.quick]:
        results[name] = run(name, args)
        if args.json:
            merge(args.json, name, results[name])
    print(report.targets(results))
    return int(any(result["errors"] for result in results.values()))


def run(name: str, args: argparse.Namespace) -> dict[str, Any]:
    # A folder of its own, since all in it is deleted.
    folder = args.dir.resolve() / "lumen-store-benchmark-data"
    folder.mkdir(parents=True, exist_ok=True)
    bench = Bench(
        folder,
        source=args.idx.resolve(),
        formats=[args.format] if args.format else list(FORMATS),
        scale=args.scale or (QUICK_SCALE if args.quick else 1),
        repeats=args.repeats or (1 if args.quick else 3),
        peers=not (args.no_peers or args.quick),
        keep=args.keep,
        title=name,
    )
    print(name, file=sys.stderr)
    start = time.perf_counter()
    try:
        bench.clear()
        CASES[name].run(bench)
    except Exception as error:
        traceback.print_exc()
        bench.errors["the case"] = f"{type(error).__name__}: {error}"
    finally:
        bench.clear()
    seconds = round(time.perf_counter() - start)
    print(f"  took {seconds} s", file=sys.stderr)
    describe = ["git", "-C", Path(__file__).parent, "describe", "--always", "--dirty"]
    return {
        "title": bench.title,
        "machine": machine(),
        "commit": subprocess.run(describe, capture_output=True, text=True).stdout.strip(),
        "source": bench.source.name,
        "scale": bench.scale,
        "seconds": seconds,
        "findings": bench.findings,
        "runs": bench.runs,
        "errors": bench.errors,
    }


def machine() -> str:
    return (
        f"{system.cores()} cores of {system.proc('cpuinfo', 'model name') or platform.machine()}, "
        f"{system.ram_bytes() / 1e9:.0f} GB of RAM, Linux {platform.release().split('-')[0]}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}"
    )


def merge(file: Path, name: str, result: dict[str, Any]) -> None:
    results = (json.loads(file.read_text()) if file.exists() else {}) | {name: result}
    draft = file.with_suffix(".partial")
    draft.write_text(json.dumps({name: results[name] for name in CASES if name in results}, indent=1) + "\n")
    draft.replace(file)
