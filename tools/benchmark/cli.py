"""Measures lumen-store against yardsticks and peers, on Linux. It needs the machine to itself."""

import argparse
import os
import shutil
import tempfile
import time
import traceback
from dataclasses import replace
from pathlib import Path

import lumen_store as ls
from benchmark import machine, results, runner, topics
from benchmark.race import Bench, Case

ROOT = Path(__file__).parents[2]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lumen-store-benchmark")
DATA = "benchmark-data"  # A folder of our own within the user's, so that `clean` deletes nothing else.
PUBLISHED = ROOT / "docs/performance.json"
PAGES = [ROOT / "README.md", ROOT / "docs/performance.md"]


def _parser() -> argparse.ArgumentParser:
    data = argparse.ArgumentParser(add_help=False)
    data.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("LUMEN_BENCHMARK_DATA", CACHE),
        help="where generated data is kept between runs (LUMEN_BENCHMARK_DATA)",
    )
    parser = argparse.ArgumentParser(prog="python tools/benchmark", description=__doc__)
    commands = parser.add_subparsers(required=True)
    run = commands.add_parser("run", parents=[data], help="run cases")
    run.add_argument("names", nargs="+", help='cases, topics, "published", or "all" but the optional cases')
    run.add_argument("--quick", action="store_true", help="tiny sizes, which show only that a case works")
    run.add_argument("--peers", action="store_true", help="also run the peers that need environments")
    run.add_argument(
        "--environments",
        type=Path,
        default=os.environ.get("LUMEN_BENCHMARK_ENVIRONMENTS", CACHE / "environments"),
        help="where those are installed (LUMEN_BENCHMARK_ENVIRONMENTS)",
    )
    run.add_argument("--json", type=Path, help="put the results in this file, which keeps its other cases")
    run.set_defaults(command=_run)
    commands.add_parser("list", help="name the topics and their cases").set_defaults(command=_list)
    commands.add_parser("report", help="rewrite the manual's tables from its JSON").set_defaults(
        command=_report
    )
    commands.add_parser("clean", parents=[data], help="delete the generated data").set_defaults(
        command=_clean
    )
    return parser


def main() -> int | None:
    arguments = _parser().parse_args()
    return arguments.command(arguments)


def _chosen(names: list[str]) -> list[Case]:
    by_topic = topics.cases()
    cases = [case for own in by_topic.values() for case in own]
    sets = {topic: [case for case in own if not case.optional] for topic, own in by_topic.items()}
    sets["all"] = [case for case in cases if not case.optional]
    sets["published"] = [case for case in cases if case.published]
    sets |= {case.name: [case] for case in cases}
    for name in names:
        if name not in sets:
            raise SystemExit(f"No case or topic is named {name!r}. `python tools/benchmark list` names them.")
    return [case for case in cases if any(case in sets[name] for name in names)]


def _measure(case: Case, arguments: argparse.Namespace) -> results.Result:
    folder = (arguments.data / DATA / ("quick" if arguments.quick else "full")).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        bench = Bench(folder, Path(scratch), arguments.quick)
        with bench.stack:
            race = case.prepare(bench)
            if arguments.quick:
                race = replace(race, rounds=1, warm_up=False)
            outcome = runner.run(race, arguments.environments.resolve() if arguments.peers else None)
    return results.Result(case.work, case.published, ls.__version__, machine.description(), outcome)


def _run(arguments: argparse.Namespace) -> int:
    cases, path = _chosen(arguments.names), arguments.json
    if path and path.resolve() == PUBLISHED and (arguments.quick or not arguments.peers):
        raise SystemExit("The manual's figures come from a run with --peers and without --quick.")
    print(f"lumen-store {ls.__version__} in {Path(ls.__file__).parent}")
    found = results.load(path) if path and path.exists() else {}
    failed = []
    for case in cases:
        start = time.perf_counter()
        try:
            found[case.name] = _measure(case, arguments)
        except Exception:  # The other cases are still worth their time.
            traceback.print_exc()
            failed.append(case.name)
            continue
        print(f"{case.name}: {case.work} [{time.perf_counter() - start:.0f} s]")
        print(results.summary(found[case.name].outcome), flush=True)
        if path:
            names = [one.name for own in topics.cases().values() for one in own]
            results.save(path, {name: found[name] for name in names if name in found})
    if failed:
        print(f"FAILED: {' '.join(failed)}")
    return 1 if failed else 0


def _list(_: argparse.Namespace) -> None:
    for topic, cases in topics.cases().items():
        print(topic)
        for case in cases:
            kind = "published" if case.published else "optional" if case.optional else ""
            print(f"  {case.name:18} {kind:10} {case.work}")


def _report(_: argparse.Namespace) -> None:
    for page in PAGES:
        page.write_text(results.filled(page.read_text(), results.load(PUBLISHED)))


def _clean(arguments: argparse.Namespace) -> None:
    if (arguments.data / DATA).exists():
        shutil.rmtree(arguments.data / DATA)
