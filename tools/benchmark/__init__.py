"""The benchmark. `python tools/benchmark --help` says how to run it, and `topics` how to add to it."""
