"""`terminal`, which reaches the machine only through the backend, and asks the user first."""

from turngraph.backends import TIMED_OUT
from turngraph.tools.scope import builtin, current_call
from turngraph.tools.spill import run_with_spilled_files
from turngraph.tools.text import TEXT


@builtin(why_ask=lambda _: TEXT["ask_command"])
def terminal(command: str) -> str:
    scope = current_call()
    code, output = run_with_spilled_files(scope, command)
    text = output.decode(errors="backslashreplace").rstrip("\n")
    late = f", stopped after {scope.settings.command_timeout_seconds:g} seconds" if code == TIMED_OUT else ""
    return f"{text}\n[exit code {code}{late}]".lstrip("\n")
