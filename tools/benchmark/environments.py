"""Installs the peers from PyPI, apart from the project's own packages."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lumen-store-benchmark")

# The arguments of each `pip install`, in order.
STEPS = {
    "annbatch": ["annbatch==0.3.1 zarrs==0.2.3"],
    "arrow": ["datasets==5.2.0 pylance==15.0.0"],
    "torch": [
        "torch==2.13.0",
        "tensordict==0.15.7 h5py==3.16.0 zarr==3.1.6",
        # LitData asks for torchvision, which it uses for media only, and which would replace torch.
        "boto3 lightning-utilities obstore requests tifffile tqdm",
        "--no-deps litdata==0.2.76",
    ],
}
OFFLINE = dict.fromkeys(
    ["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_DATASETS_OFFLINE", "LITDATA_DISABLE_VERSION_CHECK"],
    "1",
)


def python(name: str | None) -> str:
    """Return the interpreter of an environment, which is installed on first use."""
    if name is None:
        return sys.executable
    folder = CACHE / "envs" / name
    interpreter, record = folder / "bin" / "python", folder / "installed.json"
    if not record.exists() or json.loads(record.read_text()) != STEPS[name]:
        print(f"Installing {folder}", file=sys.stderr)
        if not interpreter.exists():
            too_old = name == "annbatch" and sys.version_info < (3, 12)
            subprocess.run(["python3.12" if too_old else sys.executable, "-m", "venv", folder], check=True)
        for step in STEPS[name]:
            subprocess.run([interpreter, "-m", "pip", "install", "-qq", *step.split()], check=True)
        record.write_text(json.dumps(STEPS[name]))
    return str(interpreter)


def weed() -> str:
    """Return the SeaweedFS program: the one on the PATH, or else conda-forge's."""
    if found := shutil.which("weed"):
        return found
    folder = CACHE / "envs" / "seaweedfs"
    if not (folder / "bin" / "weed").exists():
        subprocess.run(
            ["micromamba", "create", "-qy", "-p", folder, "-c", "conda-forge", "seaweedfs"], check=True
        )
    return str(folder / "bin" / "weed")
