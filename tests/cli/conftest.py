from typing import NamedTuple

import pytest

from lumen_store.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    def rows(self):
        return [line.split() for line in self.out.splitlines()]


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Run a command in an empty folder, and check its exit status."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as stopped:
            main([str(argument) for argument in arguments])
        result = Result(stopped.value.code, *capsys.readouterr())
        assert result.status == status, result
        return result

    return run
