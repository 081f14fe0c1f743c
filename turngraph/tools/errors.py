"""The results that tell a model why its call failed or was not run."""

from collections.abc import Iterable

from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.tools import BaseTool, ToolException

from turngraph.errors import TurngraphError
from turngraph.state.bridge import DOTTED
from turngraph.state.messages import MALFORMED
from turngraph.tools.catalog import Catalog
from turngraph.tools.text import TEXT

_OPENS_A_SCHEMA = ("additionalProperties", "patternProperties", "allOf", "anyOf", "oneOf")


def error_result(call: ToolCall, text: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"] or "", status="error")


def describe_error(error: Exception) -> str:
    speaks_for_itself = isinstance(error, ToolException | TurngraphError)
    # LangGraph's own wording repeats the arguments, which the model has just sent and which may be huge.
    problems = getattr(error, "filtered_errors", None)
    if problems is not None:
        detail = "; ".join(f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" for problem in problems)
        return TEXT["tool_failed"].format(error=f"bad arguments: {detail or error.__cause__}")
    return TEXT["tool_failed"].format(error=error if speaks_for_itself else f"{type(error).__name__}: {error}")


def why_not_run(call: ToolCall, tool: BaseTool, catalog: Catalog) -> str | None:
    """LangChain checks nothing against a JSON schema, so what is plainly wrong is caught here."""
    if set(call["args"]) == {MALFORMED}:
        return TEXT["malformed"].format(name=call["name"])
    if call["name"] in catalog.functions and (unused := _unused_arguments(call, tool, catalog)):
        problem = f"nothing ran, since these arguments are unknown or ambiguous: {', '.join(unused):.300}"
        return TEXT["tool_failed"].format(error=problem)
    required = tool.args_schema.get("required") if isinstance(tool.args_schema, dict) else None
    if missing := [name for name in (required if isinstance(required, list) else ()) if name not in call["args"]]:
        return TEXT["missing_arguments"].format(name=call["name"], missing=", ".join(missing))
    return None


def _unused_arguments(call: ToolCall, tool: BaseTool, catalog: Catalog) -> list[str]:
    """A model may never have read a deferred tool's schema. A misspelt `dry_run` must not be dropped in silence."""
    schema = catalog.functions[call["name"]].get("parameters") or {}
    known = {*(schema.get("properties") or ()), *getattr(tool.args_schema, "model_fields", ())}
    takes_any = "properties" not in schema or any(map(schema.get, _OPENS_A_SCHEMA))
    return [name for name in call["args"] if name not in known and (name.startswith(DOTTED) or not takes_any)]


def unknown_tool(name: str, visible: Iterable[str], catalog: Catalog) -> str:
    hint = f"The tools are: {', '.join(visible)}." + (f" {catalog.suggestion(name)}" if catalog.tools else "")
    return TEXT["unknown_tool"].format(name=name[:100], hint=hint)
