"""`terminal`, which reaches the machine only through the backend, and `limit_output` for a caller's own such tool."""

import re
import shlex
from collections.abc import Iterable

from langchain_core.tools import ToolException

from turngraph.backends import TIMED_OUT, Backend, CommandResult
from turngraph.recall.entries import span_of
from turngraph.settings import Settings
from turngraph.state.messages import ref_of, spill_of
from turngraph.tools.scope import CallScope, builtin, current_call
from turngraph.tools.spill import MAX_RESULT_CHARS, SHOWN_PATH
from turngraph.tools.text import TEXT

_HEAD_SHARE = 0.4
_BACKEND_SECONDS = 60
# Through standard input: as an argument, the text would pass the system's limit just when it needs spilling.
_WRITE_FILE = """\
f=$(mktemp "${TMPDIR:-/tmp}/turngraph-result.XXXXXXXX") || exit
cat > "$f" && echo "$f" || { rm -f "$f"; exit 1; }"""
_OUR_FILE = re.compile(r"/.{0,400}turngraph-result\.\w{8}")


@builtin(why_ask=lambda _: TEXT["ask_command"])
def terminal(command: str) -> str:
    scope = current_call()
    code, output = _run_with_spilled_files(scope, command)
    text = output.decode(errors="backslashreplace").rstrip("\n")
    late = f", stopped after {scope.settings.command_timeout_seconds:g} seconds" if code == TIMED_OUT else ""
    return f"{text}\n[exit code {code}{late}]".lstrip("\n")


def _run_with_spilled_files(scope: CallScope, command: str) -> CommandResult:
    """Each spilled result that the command names is a private file for as long as the command runs, and no longer."""
    if SHOWN_PATH not in command or scope.backend is None:
        return scope.run_command(command)
    spilled = {SHOWN_PATH + ref_of(message): message for message in scope.transcript if spill_of(message)}
    copies: dict[str, str] = {}
    try:
        for shown, message in spilled.items():
            if shown in command:
                copies[shown] = _write_file(scope.backend, span_of(message, scope.shelf, 0, MAX_RESULT_CHARS))
                command = command.replace(shown, shlex.quote(copies[shown]))
        code, output = scope.run_command(command)
    finally:
        remove_files(scope.backend, copies.values())
    for shown, path in copies.items():
        output = output.replace(path.encode(), shown.encode())
    return CommandResult(code, output)


def _write_file(backend: Backend, text: str) -> str:
    code, output = backend.run(_WRITE_FILE, text.encode(), _BACKEND_SECONDS)
    said = output.decode(errors="replace").strip().rpartition("\n")[2]
    if code or not _OUR_FILE.fullmatch(said):
        raise ToolException(f"the command did not run, because the result could not be copied to a file: {said[:200]}")
    return said


def remove_files(backend: Backend, paths: Iterable[str]) -> None:
    for path in filter(_OUR_FILE.fullmatch, paths):
        backend.run(f"rm -f -- {shlex.quote(path)}", timeout=_BACKEND_SECONDS)


def limit_output(text: str, settings: Settings | None = None) -> str:
    """Hold a tool's output to `max_lines`, `max_line_length` and `max_output_chars`. Each cut is marked.

    What is cut here is gone. Output that the model may need whole is better returned whole, to be spilled.
    """
    settings = settings or Settings.model_construct()
    lines = text.split("\n")
    if text.removesuffix("\n").count("\n") >= settings.max_lines:
        head = int(settings.max_lines * _HEAD_SHARE)
        gone = slice(head, len(lines) - (settings.max_lines - head - 1))
        lines[gone] = [TEXT["output_cut"].format(chars=sum(len(line) + 1 for line in lines[gone]))]
    lines = [_cut_line(line, settings.max_line_length) for line in lines]
    return _cut_middle("\n".join(lines), settings.max_output_chars)


def _cut_line(line: str, chars: int) -> str:
    return line if len(line) <= chars else line[:chars] + TEXT["line_cut"].format(chars=len(line) - chars)


def _cut_middle(text: str, chars: int) -> str:
    """More of the end is kept than of the start, since errors come last."""
    if len(text) <= chars:
        return text
    kept = max(chars - len(TEXT["output_cut"].format(chars=len(text))) - 2, 0)
    head = int(kept * _HEAD_SHARE)
    return f"{text[:head]}\n{TEXT['output_cut'].format(chars=len(text) - kept)}\n{text[len(text) - (kept - head) :]}"
