"""The streamed shuffle against a full permutation."""

from benchmark.bench import FORMATS, Bench
from benchmark.stores import label
from benchmark.worker import Job

FULL = "full permutation"


def quality(bench: Bench) -> None:
    bench.title = f"Shuffling {bench.source.name}, sorted by class, within a tenth of its size"
    jobs = {FULL: Job("quality:permuted", {"source": bench.source})}
    for form in bench.formats:
        path = bench.folder / f"sorted{FORMATS[form]}"
        jobs[label(form)] = Job("quality:streamed", {"source": bench.source, "path": path})
    bench.compare(jobs, repeats=1)  # The seeds are fixed.
    for form in bench.formats:
        ratio = bench(label(form), "entropy") / bench(FULL, "entropy")
        bench.find(form, "label entropy of a batch / a full permutation's", ratio, at_least=0.99)
        gap = abs(bench(label(form), "accuracy") - bench(FULL, "accuracy"))
        bench.find(form, "accuracy after an epoch: points from a full permutation's", gap, at_most=0.5)
    bench.find("", "a full permutation's deviation between seeds, points", bench(FULL, "accuracy_std"))
