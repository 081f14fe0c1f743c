"""Where commands run: on this machine, or behind a prefix such as `ssh` or `docker exec`."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import threading
import uuid
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple

from turngraph.errors import SettingsError

TIMED_OUT = 124
NOT_STOPPED = 125
NOT_STARTED = 127
MAX_OUTPUT_BYTES = 16_000_000
_READ_BYTES = 65_536
_DRAIN_SECONDS = 0.5
STOP_SECONDS = 10
_PROVIDER_KEY = re.compile(
    r"(\w+_)?API_?KEY|(ANTHROPIC|OPENAI|AZURE_OPENAI|AZURE_AI|AZURE_INFERENCE|WATSONX)_\w*(KEY|TOKEN|CREDENTIAL|HEADERS)"
    r"|HF_TOKEN|HUGGINGFACEHUB_API_TOKEN|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|BEARER_TOKEN_BEDROCK)",
    re.ASCII,
)
"""The variables that commands do not inherit, since what they print goes into the transcript."""
_START_SCRIPT = """
(: >{file}) 2>/dev/null || exec "$@"
if command -v setsid >/dev/null; then setsid sh -c 'echo $$ >"$0"; exec "$@"' {file} "$@"
else echo $$ >{file}; "$@"; fi
code=$?; rm -f {file}; exit $code"""
_STOP_SCRIPT = """[ -s {file} ] || sleep 1
read group <{file} && [ "$group" -gt 1 ] || exit
rm -f {file}
kill -KILL -$group || exit
pkill -KILL -s $group; exit 0"""


class CommandResult(NamedTuple):
    exit_code: int
    output: bytes
    """Standard output and standard error together."""


class Backend(ABC):
    """A place that runs POSIX shell commands. Subclasses write `run`."""

    name = "remote"

    @abstractmethod
    def run(self, command: str, stdin: bytes = b"", timeout: float | None = None) -> CommandResult:
        """Run `command` with `stdin` as its input. A command that outlives `timeout` exits with 124."""

    def stop(self) -> None:  # noqa: B027 - optional
        """End the commands that are running now, if this backend can."""

    @property
    def identity(self) -> Hashable:
        """Backends with the same identity reach the same machine and folder, and share one probe."""
        return self


class Cancellation:
    """Ends the commands of one tool call, and no other call's, when its run is cancelled."""

    _running: ClassVar[Counter[int]] = Counter()

    def __init__(self) -> None:
        self._is_cancelled = False
        self._stop: Callable[[], None] | None = None

    def run(self, backend: Backend, command: str, timeout: float) -> CommandResult:
        def stop_if_alone() -> None:
            if self._running[id(backend)] == 1:  # `stop` ends all of a backend's commands.
                backend.stop()

        token = _CANCELLATION.set(self)
        self._running[id(backend)] += 1
        self._stop = stop_if_alone
        try:
            return CommandResult(NOT_STARTED, b"") if self._is_cancelled else backend.run(command, timeout=timeout)
        finally:
            self._stop = None
            self._running[id(backend)] -= 1
            _CANCELLATION.reset(token)

    def watch(self, stop: Callable[[], object]) -> None:
        """Stopping may have to reach another machine, so it gets a thread, for which Python waits before it exits."""
        self._stop = lambda: threading.Thread(target=stop, daemon=False).start()
        if self._is_cancelled:
            self.cancel()

    def cancel(self) -> None:
        self._is_cancelled = True
        if stop := self._stop:
            stop()


_CANCELLATION: ContextVar[Cancellation] = ContextVar("turngraph_cancellation")


class StoppableBackend(Backend):
    def __init__(self) -> None:
        self._stops: set[Callable[[], object]] = set()

    def stop(self) -> None:
        for stop in list(self._stops):
            stop()

    @contextlib.contextmanager
    def _stopped_by(self, stop: Callable[[], object]) -> Iterator[None]:
        self._stops.add(stop)
        try:
            if cancellation := _CANCELLATION.get(None):
                cancellation.watch(stop)
            yield
        finally:
            self._stops.discard(stop)

    def _spawn(
        self, argv: list[str], stdin: bytes, timeout: float | None, stop_argv: Sequence[str] = (), **options: Any
    ) -> CommandResult:
        """`stop_argv` ends the command on another machine, where it would outlive the process that we started."""
        pipe = subprocess.PIPE
        try:
            process = subprocess.Popen(
                argv, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0, start_new_session=True, **options
            )
        except (OSError, ValueError) as error:
            return CommandResult(NOT_STARTED, f"could not start {argv[0]}: {error}".encode())

        def stop() -> bool:
            try:
                return not stop_argv or _succeeds(stop_argv)
            finally:
                _kill(process)
                process.wait()

        output = _Output()
        note = b""
        try:  # From here on, Ctrl-C must not leave the process behind.
            with self._stopped_by(stop):
                reader = threading.Thread(target=output.collect, args=(process.stdout,), daemon=True)
                reader.start()
                threading.Thread(target=_feed, args=(process.stdin, stdin), daemon=True).start()
                code = process.wait(timeout)
        except subprocess.TimeoutExpired:
            code, note = after_timeout(stop())
        finally:
            if process.poll() is None:
                stop()
        reader.join(_DRAIN_SECONDS)  # A server left in the background keeps the pipe open.
        return CommandResult(code, output.joined() + note)


class LocalBackend(StoppableBackend):
    """Runs commands on this machine, in bash where there is one. They get no provider's key unless `env` has it."""

    name = "local"

    def __init__(self, cwd: str | Path | None = None, env: Mapping[str, str] | None = None) -> None:
        super().__init__()
        self.cwd = None if cwd is None else Path(cwd)
        self._env = dict(env or {})

    def run(self, command: str, stdin: bytes = b"", timeout: float | None = None) -> CommandResult:
        env = {name: value for name, value in os.environ.items() if not _PROVIDER_KEY.fullmatch(name)} | self._env
        return self._spawn([shutil.which("bash") or "sh", "-c", command], stdin, timeout, cwd=self.cwd, env=env)


class RemoteCommand:
    """The scripts that start and stop one command on another machine. It notes its process group in a file there."""

    def __init__(self, command: str, cwd: str | None, shell: str = "sh") -> None:
        self.file = f'"${{TMPDIR:-/tmp}}"/turngraph-{uuid.uuid4().hex}'
        keys = [name for name in os.environ if _PROVIDER_KEY.fullmatch(name)]
        setup = [f"cd {shlex.quote(cwd)} || exit"] if cwd else []
        if keys:  # Some programs, such as singularity, pass our environment on.
            setup.append(f"unset {' '.join(keys)}")
        setup.append(f"set -- {shell} -c {shlex.quote(command)}")
        self.start = "\n".join(setup) + _START_SCRIPT.format(file=self.file)
        self.stop = _STOP_SCRIPT.format(file=self.file)


class CommandBackend(StoppableBackend):
    """Runs commands behind a prefix: `ssh host`, `docker exec -i box`, `singularity exec image.sif`.

    ssh joins its arguments and hands them to a shell, so they need quoting once more.
    That is done for a prefix that names `ssh`; set `requote` for other programs that behave so.
    """

    def __init__(self, prefix: str | Sequence[str], cwd: str | None = None, requote: bool | None = None) -> None:
        super().__init__()
        try:
            self.prefix = shlex.split(prefix) if isinstance(prefix, str) else list(prefix)
        except ValueError as error:
            raise SettingsError(f"the backend's command {prefix!r} cannot be split: {error}") from None
        if not self.prefix:
            raise SettingsError("a backend's command cannot be empty")
        self.name = Path(self.prefix[0]).stem
        self.cwd = cwd
        self.requote = any(Path(word).stem == "ssh" for word in self.prefix) if requote is None else requote

    @property
    def identity(self) -> Hashable:
        return (*self.prefix, self.cwd)

    def run(self, command: str, stdin: bytes = b"", timeout: float | None = None) -> CommandResult:
        remote = RemoteCommand(command, self.cwd)
        return self._spawn(self._argv(remote.start), stdin, timeout, stop_argv=self._argv(remote.stop))

    def _argv(self, script: str) -> list[str]:
        shell = ["sh", "-c", script]
        return self.prefix + ([shlex.join(shell)] if self.requote else shell)


class _Output:
    """The start and the end of a command's output, so that one that never stops cannot fill memory."""

    def __init__(self) -> None:
        self.head = bytearray()
        self.tail = bytearray()
        self.dropped = 0

    def collect(self, pipe: IO[bytes]) -> None:
        with pipe:
            while piece := pipe.read(_READ_BYTES):
                if len(self.head) < MAX_OUTPUT_BYTES // 2:
                    self.head += piece
                    continue
                self.tail += piece
                excess = max(len(self.tail) - MAX_OUTPUT_BYTES // 2, 0)
                del self.tail[:excess]
                self.dropped += excess

    def joined(self) -> bytes:
        return bytes(self.head) + gap_note(self.dropped) + bytes(self.tail)


def gap_note(dropped: int) -> bytes:
    return f"\n[{dropped:,} bytes dropped]\n".encode() if dropped else b""


def after_timeout(has_stopped: bool) -> tuple[int, bytes]:
    """The exit code of a command that ran out of time, and what to add to its output."""
    if has_stopped:
        return TIMED_OUT, b""
    return NOT_STOPPED, b"\n[The command timed out, but could not be stopped. It may still be running.]"


def _succeeds(argv: Sequence[str]) -> bool:
    nothing = subprocess.DEVNULL
    try:
        return subprocess.call(argv, stdin=nothing, stdout=nothing, stderr=nothing, timeout=STOP_SECONDS) == 0
    except (OSError, subprocess.TimeoutExpired):
        return False


def _feed(pipe: IO[bytes], data: bytes) -> None:
    left = memoryview(data)
    with contextlib.suppress(OSError), pipe:  # a command need not read its input
        while left:
            left = left[pipe.write(left) :]


def _kill(process: subprocess.Popen[bytes]) -> None:
    """End its whole session, since a child such as `timeout` makes a process group of its own."""
    with contextlib.suppress(OSError):  # It ended by itself.
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
            _succeeds(["pkill", "-KILL", "-s", str(process.pid)])
