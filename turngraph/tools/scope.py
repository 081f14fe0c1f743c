"""What a built-in tool may know of the call that it serves, and the way such tools are declared."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.tools import BaseTool, StructuredTool, ToolException

from turngraph.backends import Backend, Cancellation, CommandResult
from turngraph.compression.roles import GUESSED, ToolRoles
from turngraph.prompt.memory import Memory
from turngraph.recall.passages import Searcher
from turngraph.recall.sessions import ThreadReader
from turngraph.settings import Settings
from turngraph.state.events import Event
from turngraph.state.records import Compaction
from turngraph.state.tool_names import ToolNames
from turngraph.storage.shelf import Shelf
from turngraph.tools.budgets import Budget
from turngraph.tools.catalog import Catalog
from turngraph.tools.schemas import Schema
from turngraph.tools.text import TEXT

PAGES_ITSELF = "turngraph_pages_itself"
_PAGE_NOTE = Budget(120, 45)


@dataclass(frozen=True)
class CallScope:
    settings: Settings
    thread_id: str
    transcript: Sequence[AnyMessage]
    record: Compaction
    shelf: Shelf
    allowance: Budget
    """This call's share of its round, so that many calls at once cannot get round the budget."""
    backend: Backend | None
    memory: Memory | None
    catalog: Catalog
    searcher: Callable[[str, str], Searcher]
    """For the index of a thread or of a user, by name."""
    search_tokens: int
    user: str
    read_thread: ThreadReader
    emit: Callable[[Event], None]
    reviewed_tools: Collection[str]
    tool_names: ToolNames
    roles: ToolRoles = GUESSED
    cancellation: Cancellation = field(default_factory=Cancellation)

    @property
    def page(self) -> Budget:
        """The allowance, less the line that says how to read on."""
        chars = min(self.allowance.chars, self.settings.max_output_chars)
        return Budget(chars, self.allowance.tokens).less(_PAGE_NOTE)

    def run_command(self, command: str) -> CommandResult:
        if self.backend is None:
            raise ToolException("this agent has no backend")
        return self.cancellation.run(self.backend, command, self.settings.command_timeout_seconds)


CURRENT_CALL: ContextVar[CallScope] = ContextVar("turngraph_call")
"""Set by the host around each tool call."""


def current_call() -> CallScope:
    return CURRENT_CALL.get()


def with_fixed_schema(tool: BaseTool, schema: Schema) -> BaseTool:
    """A copy to offer the model. LangChain converts a JSON schema at each step much faster than a pydantic one."""
    function = schema["function"]
    return tool.model_copy(update={"description": function["description"], "args_schema": function["parameters"]})


WhyAsk = Callable[[Mapping[str, Any]], str]
"""Given a call's arguments, says why it needs the user's approval. The text is empty if it does not."""


class BuiltinTool(StructuredTool):
    why_ask: WhyAsk | None = None


def builtin(*, pages_itself: bool = False, why_ask: WhyAsk | None = None) -> Callable[[Callable[..., Any]], BaseTool]:
    """A tool that pages itself is never spilled: reading a spilled result would only spill it again."""

    def declare(function: Callable[..., Any]) -> BaseTool:
        metadata = {PAGES_ITSELF: True} if pages_itself else None
        description = TEXT[function.__name__]
        return BuiltinTool.from_function(function, description=description, metadata=metadata, why_ask=why_ask)

    return declare


def paged(part: str, start: int, chars: int) -> str:
    """One line that places the page, then the page exactly as it is."""
    stop = start + len(part)
    follows = TEXT["next_page"].format(offset=stop) if stop < chars else TEXT["last_page"]
    return f"{TEXT['page'].format(start=start, stop=stop, chars=chars, next=follows)}\n{part}"
