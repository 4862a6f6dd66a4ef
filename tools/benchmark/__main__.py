"""Lets `python tools/benchmark` import this folder as a package."""

import sys
from pathlib import Path

# The S3 server is shared with the tests.
root = Path(__file__).resolve().parents[2]
sys.path[:1] = [str(root / "tools"), str(root / "tests")]

from benchmark.cli import main  # noqa: E402

sys.exit(main())
