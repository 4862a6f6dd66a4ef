"""The adapter against hand-written NumPy."""

from benchmark.bench import Bench
from benchmark.worker import Job

BY_HAND = ("cast_first", "multiply_first", "in_blocks")


def adapter(bench: Bench) -> None:
    bench.title = "`Adapter` to standardized `float32`, channels first"
    for kind in ("image", "wide"):
        arguments = {"rows": bench.rows(kind), "seconds": bench.seconds(0.5)}
        names = {way: f"{way.replace('_', ' ')}, {kind} rows" for way in ("adapter", *BY_HAND)}
        bench.compare(
            {name: Job("adapter:standardize", arguments | {"way": way}) for way, name in names.items()}
        )
        best = bench.fastest([names[way] for way in BY_HAND])
        bench.find(
            "", f"{kind} rows / the best NumPy by hand", bench(names["adapter"]) / bench(best), at_least=1
        )
