"""Deferred tools: a catalog in place of their schemas, and the three tools that reach it."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain_core.tools import BaseTool, ToolException
from langchain_core.utils.function_calling import convert_to_openai_tool

from turngraph.compression.text import one_line
from turngraph.models.tokens import count_text
from turngraph.state.messages import as_json
from turngraph.tools.schemas import Schema
from turngraph.tools.scope import builtin, current_call, with_fixed_schema
from turngraph.tools.text import TEXT
from turngraph.tools.tool_search import ToolSearch

if TYPE_CHECKING:
    from turngraph.storage.vectors import Vectors

MAX_DESCRIPTION_CHARS = 1024
"""Azure and OpenAI have refused a tool with a longer description."""
MAX_HITS = 25
_LISTED_CHARS = 60
INSTRUCTIONS = "server_instructions"
"""The key in a tool's `metadata` for what its MCP server says about using its tools."""
_FOUND_CHARS = 300


class Catalog:
    """The deferred tools of one moment, sorted by name so that their order never changes a byte."""

    def __init__(self, tools: Mapping[str, BaseTool], schemas: Mapping[str, Schema], vectors: "Vectors | None") -> None:
        self.tools = tools
        self._vectors = vectors
        self.functions = {name: schemas[name]["function"] for name in sorted(tools)}

    @cached_property
    def search(self) -> ToolSearch:
        return ToolSearch(list(self.functions.values()), self._vectors)

    def listing(self, budget: int) -> str:
        """Descriptions if they fit, else names, else nothing. Servers' instructions follow if they fit too."""
        described = "\n".join(f"{name}: {self.about(name, _LISTED_CHARS)}" for name in self.functions)
        listing = next((text for text in (described, ", ".join(self.functions)) if count_text(text) <= budget), "")
        instructed = "\n".join([listing, *self.instructions(self.functions)])
        return instructed if listing and count_text(instructed) <= budget else listing

    def instructions(self, names: Iterable[str]) -> list[str]:
        """What the servers of these tools say about using them, once for each server."""
        said = {name.partition("__")[0]: (self.tools[name].metadata or {}).get(INSTRUCTIONS) for name in names}
        return [f"The server {server} says of its tools: {text}" for server, text in said.items() if text]

    def about(self, name: str, chars: int) -> str:
        return one_line(self.functions[name].get("description") or "", chars)

    def bridges(self, budget: int, takes_objects: bool) -> list[BaseTool]:
        """The three tools as the model is offered them, with a listing of the catalog within `budget` tokens."""
        schemas = [convert_to_openai_tool(tool) for tool in BRIDGES]
        search = schemas[0]["function"]
        if not takes_objects:
            as_text = {"type": "string", "description": TEXT["arguments_as_text"]}
            schemas[-1]["function"]["parameters"]["properties"]["arguments"] = as_text
        if listing := self.listing(budget):
            text = TEXT["listing"].format(listing=listing)
            if len(search["description"]) + len(text) < MAX_DESCRIPTION_CHARS:
                search["description"] += f" {text}"
            else:  # no provider is known to limit the description of a parameter
                search["parameters"]["properties"]["query"]["description"] = text
        return list(map(with_fixed_schema, BRIDGES, schemas))

    def suggestion(self, name: str) -> str:
        near = self.search.find(name, 3) if self.tools else []
        return f"Closest: {', '.join(near)}." if near else "Look for one with tool_search."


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
    return as_json(catalog.functions[name])


@builtin()
def tool_call(name: str, arguments: dict[str, Any]) -> str:
    """Reached only by a call that `direct_call` could not turn into a direct one."""
    raise ToolException("name must be a tool found with tool_search, and arguments a JSON object")


BRIDGES = (tool_search, tool_describe, tool_call)
