"""Lets `python tools/benchmark` import this folder as a package."""

import sys
from pathlib import Path

sys.path[0] = str(Path(__file__).resolve().parents[1])

from benchmark.cli import main  # noqa: E402

sys.exit(main())
