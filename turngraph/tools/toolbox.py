"""An agent's tools: which are always visible, which are deferred, and the schemas that a request carries."""

import operator
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, Literal, NamedTuple

from cachetools import LRUCache
from langchain_core.embeddings import Embeddings
from langchain_core.messages import ToolCall
from langchain_core.tools import BaseTool
from langchain_core.tools import tool as as_tool
from langchain_core.utils.function_calling import convert_to_openai_tool

from turngraph.errors import SettingsError
from turngraph.models.openai_wire import parse_arguments
from turngraph.models.tokens import count_text
from turngraph.state.messages import as_json, checksum, legal_tool_name
from turngraph.tools import history, machine, memory, skills
from turngraph.tools.catalog import BRIDGES, Catalog, Schema, tool_call
from turngraph.tools.scope import PAGES_ITSELF
from turngraph.tools.tool_search import Vectors

ToolLike = BaseTool | Callable[..., Any]
DeferredTools = Sequence[ToolLike] | Callable[[], Sequence[ToolLike]]
BuiltinName = Literal["terminal", "read_file", "memory", "skills"]

OPTIONAL: dict[str, tuple[BaseTool, ...]] = {
    "read_file": (machine.read_file,),
    "terminal": (machine.terminal,),
    "memory": (memory.memory,),
    "skills": (skills.skills_list, skills.skill_view, skills.skill_manage),
}
_BRIDGES = {tool.name: tool for tool in BRIDGES}


class Offer(NamedTuple):
    """The schemas of one request."""

    schemas: list[Schema]
    tokens: int
    checksum: int


class _Entry(NamedTuple):
    given: ToolLike
    tool: BaseTool
    schema: Schema


def _entry(given: ToolLike) -> _Entry:
    try:
        tool = (
            given
            if isinstance(given, BaseTool)
            else as_tool(given, description=None if given.__doc__ else given.__name__)
        )
    except (ValueError, TypeError, AttributeError) as error:
        raise SettingsError(f"{given!r:.100} is neither a LangChain tool nor a function: {error}") from None
    return _Entry(given, tool, convert_to_openai_tool(tool))


def _refuse_clashes(names: Iterable[str], taken: Collection[str]) -> None:
    seen = set(taken)
    for name in names:
        if name in seen:
            raise SettingsError(f"two tools are named {name!r}, counting the built-in ones; rename one")
        seen.add(name)


class Toolbox:
    def __init__(
        self,
        tools: Sequence[ToolLike],
        builtin: Collection[str],
        deferred: DeferredTools,
        embeddings: Embeddings | None,
    ) -> None:
        if unknown := sorted(set(builtin) - OPTIONAL.keys()):
            raise SettingsError(f"unknown builtin_tools {unknown}; choose from {', '.join(OPTIONAL)}")
        ours = [tool for name, group in OPTIONAL.items() if name in builtin for tool in group]
        entries = [_entry(tool) for tool in (*tools, *ours, history.read_result, history.recall)]
        _refuse_clashes((entry.tool.name for entry in entries), _BRIDGES if deferred else ())
        if illegal := [entry.tool.name for entry in entries if legal_tool_name(entry.tool.name) != entry.tool.name]:
            raise SettingsError(
                f"providers take tool names of up to 64 letters, digits, _ and -, so not {illegal[0]!r}"
            )
        self.core = {entry.tool.name: entry.tool for entry in entries}
        self.has_own_tools = bool(tools or builtin or deferred)
        self.paged = {name for name, tool in self.core.items() if PAGES_ITSELF in (tool.metadata or {})}
        self._schemas = [entry.schema for entry in entries]
        self._deferred, self._vectors = deferred, Vectors(embeddings) if embeddings else None
        self._lock = threading.Lock()
        self._given: list[ToolLike] = []
        self._entries: dict[int, _Entry] = {}
        self._catalog = Catalog({}, {}, None)
        self._offers: LRUCache[tuple[Catalog, int], Offer] = LRUCache(8)
        self.catalog()

    def catalog(self) -> Catalog:
        """The live list is asked for every time, since a remembered one drifts and tools then vanish silently."""
        given = list(self._deferred() if callable(self._deferred) else self._deferred)
        with self._lock:
            if len(given) != len(self._given) or not all(map(operator.is_, given, self._given)):
                entries = [self._entries.get(id(tool)) or _entry(tool) for tool in given]
                _refuse_clashes((entry.tool.name for entry in entries), {*self.core, *_BRIDGES})
                tools = {entry.tool.name: entry.tool for entry in entries}
                schemas = {entry.tool.name: entry.schema for entry in entries}
                if {name: schema["function"] for name, schema in schemas.items()} == self._catalog.functions:
                    self._catalog.tools = tools  # new objects for the same tools keep their index
                else:
                    self._catalog = Catalog(tools, schemas, self._vectors)
                self._given, self._entries = given, {id(entry.given): entry for entry in entries}
            return self._catalog

    def offer(self, catalog: Catalog, listing_budget: int) -> Offer:
        with self._lock:
            if (offer := self._offers.get((catalog, listing_budget))) is None:
                schemas = self._schemas + (catalog.bridge_schemas(listing_budget) if catalog.tools else [])
                text = as_json(schemas)
                offer = self._offers[catalog, listing_budget] = Offer(schemas, count_text(text), checksum(text))
            return offer

    def find(self, name: str, catalog: Catalog) -> BaseTool | None:
        return self.core.get(name) or catalog.tools.get(name) or (_BRIDGES.get(name) if self._deferred else None)

    def unwrap(self, call: ToolCall) -> ToolCall:
        """A bridged call as the direct call that it stands for, so that both take one path from here on."""
        name, arguments = call["args"].get("name"), call["args"].get("arguments")
        if call["name"] != tool_call.name or tool_call.name in self.core or not isinstance(name, str):
            return call
        parsed = parse_arguments(arguments)  # models often send the object as a string
        return call if parsed is None else {**call, "name": name, "args": parsed}
