"""Imports of optional dependencies."""

import importlib
from types import ModuleType

from lumen_store.core.errors import MissingExtraError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"{purpose} needs {module}, which could not be imported ({error}). "
            f'Install it with `pip install {module.partition(".")[0]}`, or `pip install ".[{extra}]"` '
            "in a clone of lumen-store."
        ) from error
