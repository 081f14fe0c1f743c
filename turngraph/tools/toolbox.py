"""An agent's tools: which are always visible, which are deferred, and which a request offers."""

import operator
import threading
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Literal, NamedTuple

from cachetools import LRUCache, cachedmethod
from langchain_core.embeddings import Embeddings
from langchain_core.tools import BaseTool

from turngraph.errors import SettingsError
from turngraph.models.tokens import count_text
from turngraph.state.messages import as_json, checksum, legal_tool_name
from turngraph.state.tool_names import ToolNames
from turngraph.storage.vectors import Vectors
from turngraph.tools import compact, edit_file, history, memory, read_file, skills, terminal
from turngraph.tools.bridges import BRIDGES, offered_bridges
from turngraph.tools.catalog import Catalog
from turngraph.tools.schemas import (
    AnyTool,
    Converted,
    Schema,
    ToolLike,
    as_tool,
    converted,
    name_of_tool,
    problem_of,
    schema_of,
)
from turngraph.tools.scope import PAGES_ITSELF, with_fixed_schema

DeferredTools = Sequence[ToolLike] | Callable[[], Sequence[ToolLike]]
BuiltinName = Literal[
    "terminal", "read_file", "write_file", "edit_file", "memory", "skills", "session_search", "compact"
]

OPTIONAL: dict[str, tuple[BaseTool, ...]] = {
    "read_file": (read_file.read_file,),
    "write_file": (edit_file.write_file,),
    "edit_file": (edit_file.edit_file,),
    "terminal": (terminal.terminal,),
    "memory": (memory.memory,),
    "skills": (skills.skills_list, skills.skill_view, skills.skill_manage),
    "session_search": (history.session_search,),
    "compact": (compact.compact,),
}
_BRIDGES = {tool.name: tool for tool in BRIDGES}
_REMEMBERED_OFFERS = 16


class Offer(NamedTuple):
    """The tools of one request."""

    tools: Sequence[AnyTool]
    schemas: Sequence[Schema]
    tokens: int
    checksum: int
    given: Sequence[AnyTool] = ()


NO_TOOLS = Offer((), (), 0, 0)


def _refuse_clashes(names: Iterable[str], taken: Collection[str]) -> None:
    seen = set(taken)
    for name in names:
        if name in seen:
            raise SettingsError(
                f"two tools are named {name!r}, counting the built-in ones; rename one, ours with history_tools="
            )
        seen.add(name)


class Toolbox:
    def __init__(
        self,
        tools: Sequence[ToolLike | Schema],
        builtin: Collection[str],
        deferred: DeferredTools,
        embeddings: Embeddings | None,
        history_tools: Mapping[str, str | None],
    ) -> None:
        if unknown := sorted(set(builtin) - OPTIONAL.keys()):
            raise SettingsError(f"unknown builtin_tools {unknown}; choose from {', '.join(OPTIONAL)}")
        chosen = [tool for name, group in OPTIONAL.items() if name in builtin for tool in group]
        self.listed: list[AnyTool] = [*(tool if isinstance(tool, dict) else as_tool(tool) for tool in tools), *chosen]
        """The tools that the caller chose. Middleware sees these; the rest are added after it has had its say."""
        if unknown := sorted(history_tools.keys() - set(ToolNames._fields)):
            raise SettingsError(f"unknown history_tools {unknown}; choose from {', '.join(ToolNames._fields)}")
        self.names = ToolNames(**history_tools)
        named = ((history.read_result, self.names.read_result), (history.recall, self.names.recall))
        self._history = [tool.model_copy(update={"name": name}) for tool, name in named if name]
        runnable = [tool for tool in (*self.listed, *self._history) if isinstance(tool, BaseTool)]
        names = [tool.name for tool in runnable]
        _refuse_clashes(names, _BRIDGES if deferred else ())
        if illegal := [name for name in names if legal_tool_name(name) != name]:
            raise SettingsError(
                f"providers take tool names of up to 64 letters, digits, _ and -, so not {illegal[0]!r}"
            )
        self.core = {tool.name: tool for tool in runnable}
        self._ours = {tool.name for tool in (*chosen, *self._history, *(BRIDGES if deferred else ()))}
        self.has_bridges = bool(deferred)
        self.paged = {name for name, tool in self.core.items() if PAGES_ITSELF in (tool.metadata or {})}
        self.searches = (self.names.recall, history.SESSION_SEARCH)
        self._source = deferred
        self.vectors = Vectors(embeddings) if embeddings else None
        self._lock = threading.Lock()
        self._given: list[ToolLike] = []
        self._entries: dict[int, Converted] = {}
        """By the id of each tool in `_given`, which keeps it alive."""
        self._catalog = Catalog({}, {}, None)
        self._offers: LRUCache[object, Offer] = LRUCache(_REMEMBERED_OFFERS)
        self.catalog()

    def catalog(self) -> Catalog:
        """The live list is asked for every time, since a remembered one drifts and tools then vanish silently."""
        given = list(self._source() if callable(self._source) else self._source)
        with self._lock:
            if len(given) != len(self._given) or not all(map(operator.is_, given, self._given)):
                entries = [self._entries.get(id(tool)) or converted(as_tool(tool)) for tool in given]
                _refuse_clashes((entry.tool.name for entry in entries), {*self.core, *_BRIDGES})
                tools = {entry.tool.name: entry.tool for entry in entries}
                schemas = {entry.tool.name: entry.schema for entry in entries}
                if {name: schema["function"] for name, schema in schemas.items()} == self._catalog.functions:
                    self._catalog.tools = tools  # New objects for the same tools keep their search index.
                else:
                    self._catalog = Catalog(tools, schemas, self.vectors)
                self._given = given
                self._entries = dict(zip(map(id, given), entries, strict=True))
            return self._catalog

    @cachedmethod(
        operator.attrgetter("_offers"),
        key=lambda _, tools, *rest: (*map(id, tools), *rest),  # An offer holds its tools, so their ids stay theirs.
        lock=operator.attrgetter("_lock"),
    )
    def offer(self, tools: Sequence[AnyTool], catalog: Catalog, listing_budget: int, takes_objects: bool) -> Offer:
        """The host's tools, then ours."""
        ours = [with_fixed_schema(tool, schema_of(tool)) for tool in self._history]
        if catalog.tools:
            ours += offered_bridges(catalog, listing_budget, takes_objects)
        _refuse_clashes([*(tool.name for tool in ours), *catalog.tools], set(map(name_of_tool, tools)))
        schemas = [schema_of(tool) for tool in (*tools, *ours)]
        extras = [tool if isinstance(tool, dict) else tool.extras or {} for tool in (*tools, *ours)]
        loaded = [schema for schema, extra in zip(schemas, extras, strict=True) if not extra.get("defer_loading")]
        own_extras = [tool.extras for tool in tools if isinstance(tool, BaseTool) and tool.extras]
        text = as_json(schemas) + (as_json(own_extras) if own_extras else "")
        offered = [schema if problem_of(tool) else tool for tool, schema in zip((*tools, *ours), schemas, strict=True)]
        return Offer(offered, schemas, count_text(as_json(loaded)), checksum(text), tools)

    def problems(self, tools: Sequence[AnyTool]) -> list[str]:
        return list(filter(None, [*map(problem_of, tools), *(entry.problem for entry in self._entries.values())]))

    def matching(self, schemas: Sequence[Schema]) -> list[AnyTool]:
        """Stored schemas, each replaced by the live tool that has it, since that also carries its `extras`."""
        live = (self.core.get(name_of_tool(schema)) for schema in schemas)
        return [
            tool if tool and schema_of(tool) == schema else schema for tool, schema in zip(live, schemas, strict=True)
        ]

    def is_ours(self, name: str) -> bool:
        """Whether the tool is one of turngraph's own, and not the caller's."""
        return name in self._ours

    def find(self, name: str, catalog: Catalog) -> BaseTool | None:
        return self.core.get(name) or catalog.tools.get(name) or (_BRIDGES.get(name) if self.has_bridges else None)
