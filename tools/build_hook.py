"""Compiles the core when a wheel is built or the project is installed. With no compiler, the wheel is pure Python."""

import runpy
import sysconfig
import tempfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileCore(BuildHookInterface):
    def initialize(self, version: str, build_data: dict) -> None:
        build = runpy.run_path(str(Path(self.root, "src/lumen_store/native/build.py")))
        if version == "editable":
            build["build_in_place"]()
            return
        self._folder = tempfile.TemporaryDirectory()  # Removed with this object.
        library = Path(self._folder.name, build["library_path"]().name)
        if build["compile_to"](library):
            platform = sysconfig.get_platform().replace("-", "_").replace(".", "_")
            build_data["force_include"][str(library)] = f"lumen_store/native/{library.name}"
            build_data.update(pure_python=False, tag=f"py3-none-{platform}")
