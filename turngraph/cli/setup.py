"""From command-line options to settings, tools and an agent that can read turngraph's manual."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from langchain_core.tools import StructuredTool, ToolException

from turngraph.errors import SettingsError
from turngraph.graph.agent import ContextAgent
from turngraph.graph.create import create_context_agent
from turngraph.prompt.guidance import manual_pages
from turngraph.prompt.skills import skill_roots
from turngraph.runtime.models import ModelLike
from turngraph.settings import Settings
from turngraph.templates import load_text
from turngraph.textfiles import read_text

DEFAULT_HOME = "~/.turngraph"
TEXT = load_text("turngraph.cli")


def assigned_values(assignments: Sequence[str]) -> dict[str, Any]:
    values = {}
    for assignment in assignments:
        name, has_value, text = assignment.partition("=")
        if not has_value:
            raise SettingsError(f"--set takes NAME=VALUE, not {assignment!r}")
        try:
            values[name.strip()] = json.loads(text) if text.startswith("{") else text
        except ValueError as error:
            raise SettingsError(f"--set {name}: the value is not valid JSON: {error}") from None
    return values


def settings_from(assignments: Sequence[str] = (), **flags: Any) -> Settings:
    """The command line serves one person, and has a home folder without being given one."""
    personal = {"home": os.environ.get("TURNGRAPH_HOME") or DEFAULT_HOME, "single_user": True}
    given = {name: value for name, value in flags.items() if value is not None}
    settings = Settings(**personal | given | assigned_values(assignments))
    if settings.cwd and not settings.cwd.is_dir():
        raise SettingsError(f"cwd: {settings.cwd} is not a folder")
    return settings.changed({"cwd": settings.cwd or Path.cwd(), "platform": settings.platform or "cli"})


def builtin_tools(chosen: str | None, settings: Settings) -> list[Any]:
    """The skill tools cost tokens on every call, so by default they wait until there is a folder of skills.

    A list that starts with `+` adds to the default tools.
    """
    if chosen is not None:
        usual = builtin_tools(None, settings) if chosen.lstrip().startswith("+") else []
        return [*usual, *filter(None, (name.strip().removeprefix("+") for name in chosen.split(",")))]
    has_memory = settings.memory_enabled or settings.user_profile_enabled
    has_skills = settings.skill_dirs or any(folder.is_dir() for folder in skill_roots(settings))
    optional = {"memory": has_memory, "skills": has_skills, "compact": settings.compression_enabled}
    return ["read_file", "write_file", "edit_file", "terminal", *(name for name in optional if optional[name])]


def create_agent(model: ModelLike, settings: Settings, tool_names: list[Any], **options: Any) -> ContextAgent:
    """A tool costs tokens at every step, so `read_manual` is added only if `read_file` is absent or runs elsewhere."""
    tools = []
    if manual_pages() and ("read_file" not in tool_names or settings.backend_command):
        tools.append(StructuredTool.from_function(read_manual, description=TEXT["read_manual"]))
    guidance = {tool.name: TEXT["manual_by_tool"] for tool in tools}
    return create_context_agent(model, tools, guidance=guidance, builtin_tools=tool_names, settings=settings, **options)


def read_manual(page: str = "README.md") -> str:
    """Only the page's name counts, so a link works as it is written and no other file can be reached."""
    pages = {path.stem.lower(): path for path in manual_pages()}
    if path := pages.get(Path(page.partition("#")[0]).stem.lower()):
        return read_text(path)
    names = ", ".join(path.name for path in pages.values())
    raise ToolException(TEXT["no_such_page"].format(page=page[:100], pages=names))
