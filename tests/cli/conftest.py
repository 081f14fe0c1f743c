import io
import os
import sys
from typing import NamedTuple

import pytest

from turngraph.cli.main import main


class Done(NamedTuple):
    code: int
    out: str
    err: str


@pytest.fixture
def variables(provider, home):
    provider.listed = {"max_model_len": 50_000}
    return {"TURNGRAPH_HOME": str(home), "OPENAI_BASE_URL": provider.url, "TURNGRAPH_MODEL": "test"}


@pytest.fixture
def command(variables, project, tmp_path, monkeypatch, capfd):
    """Run the command in this process, which saves its imports. `stdin` is a file's bytes, or an open descriptor."""
    monkeypatch.chdir(project)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["turngraph", *map(str, arguments)])
        (path := tmp_path / "stdin").write_bytes(stdin if isinstance(stdin, bytes) else b"")
        before = os.dup(0)
        with path.open("rb") as file, pytest.raises(SystemExit) as exited:
            os.dup2(file.fileno() if isinstance(stdin, bytes) else stdin, 0)
            monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.FileIO(0, closefd=False)))
            try:
                main()
            finally:
                os.dup2(before, 0)
                os.close(before)
        return Done(exited.value.code or 0, *capfd.readouterr())

    return run
