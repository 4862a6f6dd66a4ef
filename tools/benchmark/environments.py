"""Installs the heavy peers from PyPI, apart from the project's own packages."""

import subprocess
import sys
from pathlib import Path

# The arguments of each `pip install`, in order.
STEPS = {
    "annbatch": ["annbatch==0.3.1 zarrs==0.2.3"],
    "arrow": ["datasets==5.2.0 pylance==15.0.0"],
    # It runs without a GPU. It then prints that the GPU's decoders are missing, which does no harm.
    "dali": [
        "numpy astunparse gast six dm-tree packaging nvtx makefun optree",
        "--no-deps --only-binary=:all: nvidia-dali-cuda120==2.4.0 nvidia-nvimgcodec-cu12==0.9.*",
    ],
    "imagehash": ["imagehash==4.3.2"],
    "torchio": ["torch==2.13.0 torchio==0.21.*"],
    "litdata": [
        "torch==2.13.0 numpy boto3 lightning-utilities obstore requests tifffile tqdm",
        # It asks for torchvision, which it uses for media only, and which would replace torch.
        "--no-deps litdata==0.2.76",
    ],
}
OFFLINE = dict.fromkeys(
    ["HF_HUB_OFFLINE", "HF_HUB_DISABLE_TELEMETRY", "HF_DATASETS_OFFLINE", "LITDATA_DISABLE_VERSION_CHECK"],
    "1",
)


def python(folder: Path, name: str) -> str:
    """Return the interpreter of an environment, which is installed on first use."""
    interpreter = folder / name / "bin" / "python"
    record = folder / name / "installed.txt"
    wanted = "\n".join(STEPS[name])
    if not record.exists() or record.read_text() != wanted:
        print(f"Installing {folder / name}", file=sys.stderr)
        too_old = name == "annbatch" and sys.version_info < (3, 12)
        subprocess.run(["python3.12" if too_old else sys.executable, "-m", "venv", folder / name], check=True)
        for step in STEPS[name]:
            subprocess.run(
                [interpreter, "-m", "pip", "install", "-qq", "--no-compile", *step.split()], check=True
            )
        record.write_text(wanted)
    return str(interpreter)
