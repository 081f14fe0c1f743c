"""Telling the command line's agent where turngraph's manual is, and making sure that it can read it."""

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from turngraph.cli.text import TEXT
from turngraph.prompt.guidance import manual_pages
from turngraph.settings import Settings
from turngraph.textfiles import read_text


class ManualAccess(NamedTuple):
    tools: list[BaseTool]
    guidance: dict[str, str]


def manual_access(builtin_tools: Collection[str], settings: Settings) -> ManualAccess:
    """A tool costs tokens at every step, so one is added only if `read_file` is absent or runs on another machine."""
    if not manual_pages() or ("read_file" in builtin_tools and not settings.backend_command):
        return ManualAccess([], {})
    tool = StructuredTool.from_function(read_manual, description=TEXT["read_manual"])
    return ManualAccess([tool], {tool.name: TEXT["manual_by_tool"]})


def read_manual(page: str = "README.md") -> str:
    """Only the page's name counts, so a link works as it is written and no other file can be reached."""
    pages = {path.stem.lower(): path for path in manual_pages()}
    if path := pages.get(Path(page.partition("#")[0]).stem.lower()):
        return read_text(path)
    names = ", ".join(path.name for path in pages.values())
    raise ToolException(TEXT["no_such_page"].format(page=page[:100], pages=names))
