"""Running commands in a Deep Agents sandbox."""

import base64
import math
import shlex
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from turngraph.backends import (
    MAX_OUTPUT_BYTES,
    STOP_SECONDS,
    CommandResult,
    RemoteCommand,
    StoppableBackend,
    after_timeout,
    gap_note,
)
from turngraph.errors import SettingsError

_UPLOAD_BYTES = 60_000
"""In base64, this stays under Linux's limit on one argument."""
_DOWNLOAD_BYTES = 960_000
_FIRST_BYTES = 3000
"""Most outputs are shorter, and so take no further round trip."""


class Sandbox(Protocol):
    """What we use of Deep Agents' `SandboxBackendProtocol`."""

    @property
    def id(self) -> str: ...

    def execute(self, command: str, *, timeout: int | None = None) -> Any: ...


class SandboxBackend(StoppableBackend):
    """Runs commands in a Deep Agents sandbox, such as `ModalSandbox` or `DaytonaSandbox`.

    A sandbox takes no input, and decorates and cuts its output, so both pass through files there, in base64.
    """

    def __init__(self, sandbox: Sandbox, cwd: str | None = None) -> None:
        super().__init__()
        if not callable(getattr(sandbox, "execute", None)):
            raise SettingsError(f"a sandbox needs Deep Agents' execute method, which {type(sandbox).__name__} lacks")
        self.name = type(sandbox).__name__
        self.sandbox = sandbox
        self.cwd = cwd
        self._page_bytes = _DOWNLOAD_BYTES

    def run(self, command: str, stdin: bytes = b"", timeout: float | None = None) -> CommandResult:
        remote = RemoteCommand(command, self.cwd, shell='"$(command -v bash || echo sh)"')
        file = remote.file
        try:
            for start in range(0, len(stdin), _UPLOAD_BYTES):
                encoded = base64.b64encode(stdin[start : start + _UPLOAD_BYTES]).decode()
                self._ask(f"umask 077; echo {encoded} | base64 -d >>{file}.in")
            code, note = self._wait_for(remote, timeout)
            return CommandResult(code, self._output_in(f"{file}.out") + note)
        finally:
            self._ask(f"rm -f {file}.in {file}.out")

    def _wait_for(self, remote: RemoteCommand, timeout: float | None) -> tuple[int, bytes]:
        """We stop the command ourselves, since a sandbox's own timeout may only stop waiting for it."""
        file = remote.file
        make_files = f"(umask 077; : >>{file}.in; : >{file}.out) || exit"
        script = f"{make_files}\n({remote.start}) <{file}.in >{file}.out 2>&1; echo $?"

        def stop() -> bool:
            return self._ask(f"({remote.stop}) >/dev/null 2>&1; echo $?") == "0"

        pool = ThreadPoolExecutor(1)
        try:
            with self._stopped_by(stop):
                seconds = math.ceil(timeout) + STOP_SECONDS if timeout else None
                return int(pool.submit(self._ask, script, seconds).result(timeout)), b""
        except TimeoutError:
            return after_timeout(stop())
        except BaseException:
            stop()
            raise
        finally:
            pool.shutdown(wait=False)

    def _output_in(self, file: str) -> bytes:
        """The start and the end, as for any other backend."""
        size, _, encoded = self._ask(f"wc -c <{file}; head -c {_FIRST_BYTES} {file} | base64").partition("\n")
        first = base64.b64decode(encoded)
        dropped = max(int(size) - MAX_OUTPUT_BYTES, 0)
        middle = MAX_OUTPUT_BYTES // 2 if dropped else int(size)
        head = first + self._read(file, len(first), middle)
        return head + gap_note(dropped) + self._read(file, middle + dropped, int(size))

    def _read(self, file: str, start: int, end: int) -> bytes:
        pages = []
        while start < end:
            count = min(self._page_bytes, end - start)
            try:
                pages.append(base64.b64decode(self._ask(f"tail -c +{start + 1} {file} | head -c {count} | base64")))
                start += count
            except _OutputCut:
                if count <= _FIRST_BYTES:
                    raise
                self._page_bytes = count // 2
        return b"".join(pages)

    def _ask(self, script: str, seconds: int | None = 60) -> str:
        """The script's own output, without what the sandbox adds to it."""
        framed = f"echo '<turngraph>'; ({script}) && echo '</turngraph>'"
        response = self.sandbox.execute(shlex.join(["sh", "-c", framed]), timeout=seconds)
        inside, is_whole, _ = str(response.output).partition("<turngraph>")[2].partition("</turngraph>")
        if is_whole:
            return inside.strip()
        if response.truncated:
            raise _OutputCut(f"{self.name} cuts even a short output")
        raise OSError(f"{self.name} could not run the command: {response.output[-300:]}")


class _OutputCut(OSError):
    """The sandbox has cut an output at its own limit."""
