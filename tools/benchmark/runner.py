"""Runs a race, with a process for each contender. As a script, it is one of those processes."""

from __future__ import annotations

import os
import pickle
import select
import signal
import statistics
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmark import environments, machine
from benchmark.race import Contender, Race

SAMPLE_SECONDS = 0.01  # Between looks at a contender's memory.
EXIT_SECONDS = 3


class ContenderError(Exception):
    """A contender's process ended. It has printed why."""


@dataclass(frozen=True)
class Ratio:
    """Our score over a rival's: by format, for each round."""

    rival: str
    peer: bool
    at_least: float | None
    rounds: dict[str, list[float]]

    def medians(self) -> dict[str, float]:
        return {form: statistics.median(values) for form, values in self.rounds.items()}


@dataclass(frozen=True)
class Outcome:
    """The ratios, and by contender the median score and the peak memory."""

    ratios: list[Ratio]
    scores: dict[str, float]
    peak_mb: dict[str, float]
    most_mb: float | None


class Process:
    """A contender. Between its turns it is stopped, so it can neither work ahead nor slow the others."""

    def __init__(self, name: str, contender: Contender, python: str) -> None:
        paths = [*filter(None, [os.environ.get("PYTHONPATH")]), str(Path(__file__).parents[1])]
        self.name = name
        self.peak_mb = 0.0
        self._child = subprocess.Popen(
            [python, "-m", "benchmark.runner"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
            env=os.environ | environments.OFFLINE | {"PYTHONPATH": os.pathsep.join(paths)},
            process_group=0,
        )
        self._request = pickle.dumps(contender)

    def turn(self) -> float:
        child = self._child
        os.killpg(child.pid, signal.SIGCONT)
        child.stdin.write(self._request + b"\n")
        self._request = b""
        while child.poll() is None and not select.select([child.stdout], [], [], SAMPLE_SECONDS)[0]:
            self.peak_mb = max(self.peak_mb, machine.own_mb(child.pid))
        answer = child.stdout.readline() if child.returncode is None else b""
        if not answer:
            raise ContenderError(f"{self.name} failed.")
        self.peak_mb = max(self.peak_mb, machine.own_mb(child.pid))
        os.killpg(child.pid, signal.SIGSTOP)
        return float(answer)

    def close(self) -> None:
        """Let it end by itself, so that it removes what it made, and then end whatever is left."""
        with self._child as child, suppress(ProcessLookupError):
            child.stdin.close()
            os.killpg(child.pid, signal.SIGCONT)
            with suppress(subprocess.TimeoutExpired):
                child.wait(EXIT_SECONDS)
            os.killpg(child.pid, signal.SIGTERM)


def run(race: Race, peers: Path | None) -> Outcome:
    """Run a race. Without a folder for their environments, the peers that need one are left out."""
    rivals = [rival for rival in race.rivals if peers or not rival.environment]
    entries = {form: (contender, sys.executable) for form, contender in race.ours.items()}
    for rival in rivals:
        python = environments.python(peers, rival.environment) if rival.environment else sys.executable
        if callable(rival.contender):
            entries[rival.name] = (rival.contender, python)
        else:
            entries |= {f"{rival.name}, {form}": (rival.contender[form], python) for form in race.ours}

    scores = {name: [] for name in entries}
    with ExitStack() as stack:
        processes = [stack.enter_context(closing(Process(name, *entry))) for name, entry in entries.items()]
        if race.warm_up:
            for process in processes:
                process.turn()
        for _ in range(race.rounds):
            for process in processes:
                scores[process.name].append(process.turn())

    def over(form: str, rival: str) -> list[float]:
        theirs = scores.get(rival) or scores[f"{rival}, {form}"]
        return [round(one / other, 4) for one, other in zip(scores[form], theirs, strict=True)]

    ratios = [
        Ratio(rival.name, rival.peer, rival.at_least, {form: over(form, rival.name) for form in race.ours})
        for rival in rivals
    ]
    medians = {name: round(statistics.median(values), 3) for name, values in scores.items()}
    return Outcome(ratios, medians, {one.name: round(one.peak_mb) for one in processes}, race.most_mb)


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # What a library prints must not be taken for a score.
    scores = pickle.load(sys.stdin.buffer)()
    while sys.stdin.buffer.readline():
        print(next(scores), file=answers, flush=True)


if __name__ == "__main__":
    _serve()
