"""The compiled core, which is optional. Where `kernels` is `None`, each caller does the same work with NumPy."""

import os

from lumen_store.native.build import library_path
from lumen_store.native.library import Kernels

_SWITCH = "LUMEN_STORE_NO_NATIVE"


def _load() -> tuple[Kernels | None, str]:
    if os.environ.get(_SWITCH, "") not in ("", "0"):
        return None, f"NumPy, since {_SWITCH} is set"
    try:
        return Kernels(str(library_path())), "the compiled core"
    except OSError:
        return None, "NumPy, since no core was compiled for this machine; install again with a C compiler"


kernels, description = _load()
