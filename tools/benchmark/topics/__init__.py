"""The cases. To add a topic, write a file with a list `CASES`, as `workers.py` has, and name it here.

A contender's process imports its topic, so import a heavy library in the function that uses it.
"""

from importlib import import_module

from benchmark.race import Case

TOPICS = [
    "cached",
    "codecs",
    "disk",
    "remote",
    "loop",
    "photos",
    "boxes",
    "workers",
    "sequences",
    "patches",
    "converting",
    "marks",
    "copies",
    "serving",
    "opening",
]


def cases() -> dict[str, list[Case]]:
    return {topic: import_module(f"{__name__}.{topic}").CASES for topic in TOPICS}
