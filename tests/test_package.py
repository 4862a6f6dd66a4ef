import subprocess
import sys

import pytest

import lumen_store as ls


def run(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_heavy_imports_wait_until_they_are_used():
    loaded = run("import sys; from lumen_store import *; print(*sys.modules)").stdout.split()
    heavy = {
        "PIL",
        "dask",
        "filelock",
        "h5py",
        "numcodecs",
        "obstore",
        "pooch",
        "pyarrow",
        "rich",
        "torch",
        "zarr",
    }
    assert "numpy" in loaded
    assert not heavy & set(loaded)


@pytest.mark.parametrize(
    ("module", "use"), [("torch", "import lumen_store.torch"), ("obstore", "ls.open('s3://b/s.zarr')")]
)
def test_a_missing_extra_gives_its_install_command(module, use):
    message = run(f"import sys, lumen_store as ls; sys.modules[{module!r}] = None; {use}").stderr
    assert f"pip install {module}" in message
    assert "MissingExtraError" in message


def test_every_error_is_also_a_built_in_one():
    errors = [
        getattr(ls, name) for name in ls.__all__ if name.endswith("Error") and name != "LumenStoreError"
    ]
    assert len(errors) == 11
    for error in errors:
        assert issubclass(error, ls.LumenStoreError)
        assert issubclass(error, ValueError | LookupError | OSError | ImportError)
