"""`terminal`, which reaches the machine only through the backend, and asks the user first."""

from typing import Any

from langchain_core.tools import ToolException

from turngraph.backends import TIMED_OUT
from turngraph.state.answers import decision_in, is_approval, is_bare_refusal
from turngraph.tools.output import cut_middle
from turngraph.tools.scope import builtin, current_call
from turngraph.tools.text import TEXT


def _approved(command: str, answer: Any) -> str:
    """The command to run. The answer is a yes, a reason, or a decision in LangChain's standard form."""
    if decision := decision_in(answer):
        edited = ((decision.get("edited_action") or {}).get("args") or {}).get("command")
        if decision["type"] == "edit" and isinstance(edited, str):
            return edited
        answer = decision.get("message")
    if decision.get("type") == "approve" or (not decision and is_approval(answer)):
        return command
    has_reason = isinstance(answer, str) and answer.strip() and not is_bare_refusal(answer)
    raise ToolException(TEXT["old_declined"].format(reason=f", saying: {answer}" if has_reason else ""))


@builtin()
def terminal(command: str) -> str:
    scope, asked = current_call(), command
    if scope.settings.approve_commands and "terminal" not in scope.reviewed_tools:
        command = _approved(command, scope.ask_user({"tool": "terminal", "command": command}))
    code, output = scope.run_command(command)
    text, cap = output.decode(errors="backslashreplace").rstrip("\n"), scope.settings.max_output_chars
    if len(text) > cap:
        message = f"terminal cut {len(text):,} characters of output to {cap:,}"
        scope.emit({"type": "truncation", "reason": "tool_output", "message": message})
    late = f", stopped after {scope.settings.command_timeout_seconds:g} seconds" if code == TIMED_OUT else ""
    edited = "" if command == asked else TEXT["command_edited"].format(command=command)
    return f"{edited}\n{cut_middle(text, cap)}\n[exit code {code}{late}]".lstrip("\n")
