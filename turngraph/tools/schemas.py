"""The schema of a tool, as a request carries it."""

import threading
from collections.abc import Callable
from typing import Any, NamedTuple

from cachetools import LRUCache, cached
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as decorated
from langchain_core.utils.function_calling import convert_to_openai_tool

from turngraph.errors import SettingsError
from turngraph.state.messages import as_json, nests_too_deep
from turngraph.tools.mcp_calls import with_whole_calls

Schema = dict[str, Any]
AnyTool = BaseTool | dict[str, Any]
"""A LangChain tool, or the definition of one that the provider runs itself."""
ToolLike = BaseTool | Callable[..., Any]

_REMEMBERED_TOOLS = 1024


def as_tool(given: ToolLike) -> BaseTool:
    if isinstance(given, BaseTool):
        return with_whole_calls(given)
    try:
        return decorated(given, description=None if given.__doc__ else given.__name__)
    except (ValueError, TypeError, AttributeError) as error:
        raise SettingsError(f"{given!r:.100} is neither a LangChain tool nor a function: {error}") from None


def name_of_tool(tool: AnyTool) -> str:
    return tool.name if isinstance(tool, BaseTool) else str(tool.get("function", tool).get("name", ""))


class Converted(NamedTuple):
    tool: BaseTool
    """Kept with its schema, so that no other object can take its id while the entry lives."""
    schema: Schema
    problem: str = ""
    """What is wrong with the tool's own schema. The model is then given as much of it as can be used."""


def schema_of(tool: AnyTool) -> Schema:
    return tool if isinstance(tool, dict) else converted(tool).schema


def problem_of(tool: AnyTool) -> str:
    return "" if isinstance(tool, dict) else converted(tool).problem


@cached(LRUCache(_REMEMBERED_TOOLS), key=lambda tool: (id(tool), tool.name, tool.description), lock=threading.Lock())
def converted(tool: BaseTool) -> Converted:
    try:
        schema = convert_to_openai_tool(tool)
        if not isinstance(schema["function"].get("parameters", {}).get("properties", {}), dict):
            raise TypeError("its properties are not an object")
        return Converted(tool, schema)
    except Exception as error:  # noqa: BLE001 - a schema from a server may be wrong in any way
        given = tool.args_schema if isinstance(tool.args_schema, dict) else {}
        properties = given.get("properties")
        named = properties.items() if isinstance(properties, dict) else ()
        parameters = {"type": "object", "properties": {name: _usable(part) for name, part in named}}
        function = {"name": tool.name, "description": tool.description, "parameters": parameters}
        problem = f"the schema of {tool.name} is broken ({error!s:.200}), so the model is shown only its plain parts"
        return Converted(tool, {"type": "function", "function": function}, problem)


def _usable(part: Any) -> Schema:
    return part if isinstance(part, dict) and not nests_too_deep(part) and '"$ref"' not in as_json(part) else {}
