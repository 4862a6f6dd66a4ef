"""The `lumen-store` command."""

from lumen_store.cli.app import main

__all__ = ["main"]
