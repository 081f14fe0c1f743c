"""The three tools through which a model finds and calls the deferred ones."""

from typing import Any

from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

from turngraph.state.messages import as_json
from turngraph.tools.catalog import Catalog
from turngraph.tools.scope import builtin, current_call, with_fixed_schema
from turngraph.tools.text import TEXT

MAX_DESCRIPTION_CHARS = 1024
"""Azure and OpenAI have refused a tool with a longer description."""
MAX_HITS = 25
_FOUND_CHARS = 300


@builtin()
def tool_search(query: str, limit: int = 5) -> str:
    catalog = current_call().catalog
    found = catalog.search.find(query, min(max(limit, 1), MAX_HITS))
    return "\n".join(f"{name}: {catalog.about(name, _FOUND_CHARS)}" for name in found) or TEXT["no_match"]


@builtin()
def tool_describe(name: str) -> str:
    catalog = current_call().catalog
    if name not in catalog.functions:
        raise ToolException(f"there is no deferred tool named {name[:100]!r}. {catalog.suggestion(name)}")
    return "\n".join([as_json(catalog.functions[name]), *catalog.instructions([name])])


@builtin()
def tool_call(name: str, arguments: dict[str, Any]) -> str:
    """Reached only by a call that `direct_call` could not turn into a direct one."""
    raise ToolException("name must be a tool found with tool_search, and arguments a JSON object")


BRIDGES = (tool_search, tool_describe, tool_call)


def offered_bridges(catalog: Catalog, budget: int, takes_objects: bool) -> list[BaseTool]:
    """The three tools as the model is offered them, with a listing of the catalog within `budget` tokens."""
    schemas = [convert_to_openai_tool(tool) for tool in BRIDGES]
    search = schemas[0]["function"]
    if not takes_objects:
        as_text = {"type": "string", "description": TEXT["arguments_as_text"]}
        schemas[-1]["function"]["parameters"]["properties"]["arguments"] = as_text
    if listing := catalog.listing(budget):
        text = TEXT["listing"].format(listing=listing)
        if len(search["description"]) + len(text) < MAX_DESCRIPTION_CHARS:
            search["description"] += f" {text}"
        else:  # No provider is known to limit the description of a parameter.
            search["parameters"]["properties"]["query"]["description"] = text
    return list(map(with_fixed_schema, BRIDGES, schemas))
