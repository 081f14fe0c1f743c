"""Guidance that costs tokens only when its tool, model or channel is there."""

import platform
from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

from turngraph.backends import Backend, LocalBackend
from turngraph.prompt.blocks import TEXT, Block
from turngraph.settings import ModelSwitch, Settings
from turngraph.state.tool_names import ToolNames

ENFORCED_MODELS = ("gpt", "codex", "gemini", "gemma", "grok", "glm", "qwen", "deepseek")
EXECUTION_MODELS = ("gpt", "codex", "grok", "deepseek", "kimi", "qwen", "glm", "minimax", "mistral")
GOOGLE_MODELS = ("gemini", "gemma")
_PACKAGE = Path(__file__).resolve().parents[1]


def manual_pages() -> list[Path]:
    """The README comes first. A wheel has the manual inside the package, and a clone has it at its root."""
    for folder in (_PACKAGE / "manual", _PACKAGE.parent):
        if (folder / "docs/compression.md").is_file():
            return [folder / "README.md", *sorted(folder.glob("docs/*.md"))]
    return []


def self_introduction(tools: Collection[str], backend: Backend | None) -> Block:
    if "read_file" in tools and isinstance(backend, LocalBackend) and (pages := manual_pages()):
        return Block("self-introduction", "stable", TEXT["manual_in_files"].format(path=pages[0]))
    return Block("self-introduction", "stable", why_absent="there is no read_file on this machine")


def _memory_guidance(settings: Settings) -> str:
    if settings.memory_enabled:
        return TEXT["memory" if settings.user_profile_enabled else "memory_notes"]
    return TEXT["memory_profile"] if settings.user_profile_enabled else ""


def _computer_use_guidance() -> str:
    system = {"Darwin": "macOS"}.get(platform.system(), platform.system())
    return TEXT["computer_use"].format(system=system, modifier="Command" if system == "macOS" else "Ctrl")


def tool_guidance(
    tools: Collection[str], settings: Settings, extra: Mapping[str, str], names: ToolNames
) -> Iterator[Block]:
    """The table maps a tool's name, or a pattern of names, to its text. `extra` adds rows, or replaces them."""
    table = {
        "memory": _memory_guidance(settings),
        names.recall or "recall": names.worded(TEXT["recall"]),
        "session_search": TEXT["session_search"],
        "skill_manage": TEXT["skill_manage"],
        "kanban*": TEXT["task_board"],
        "*": TEXT["steering"],
        "computer_use": _computer_use_guidance(),
        **extra,
    }
    for pattern, text in table.items():
        name = "steering" if pattern == "*" else f"guidance: {pattern}"
        if any(fnmatchcase(tool, pattern) for tool in tools):
            yield Block(name, "stable", text, "it is switched off")
        else:
            yield Block(name, "stable", why_absent=f"no tool is named {pattern}")


def _why_off(setting: str, switch: ModelSwitch, model: str, automatic: tuple[str, ...]) -> str:
    if isinstance(switch, bool):
        return "" if switch else f"{setting} is off"
    names = automatic if switch == "auto" else switch
    return "" if any(name.lower() in model.lower() for name in names) else f"{setting} does not list {model}"


def model_guidance(model: str, has_tools: bool, settings: Settings) -> Iterator[Block]:
    no_tools = "" if has_tools else "there are no tools"
    unenforced = no_tools or _why_off("tool_use_enforcement", settings.tool_use_enforcement, model, ENFORCED_MODELS)
    is_google = any(name in model.lower() for name in GOOGLE_MODELS)
    not_google = "" if is_google else f"{model} is not a Gemini or Gemma model"
    no_execution = no_tools or _why_off("execution_guidance", settings.execution_guidance, model, EXECUTION_MODELS)
    for name, key, why in (
        ("tool-use enforcement", "enforcement", unenforced),
        ("Gemini discipline", "gemini", unenforced or not_google),
        ("execution discipline", "execution", no_execution),
    ):
        yield Block(name, "stable", "" if why else TEXT[key], why)


def platform_hint(settings: Settings) -> Block:
    if not (channel := (settings.platform or "").lower()):
        return Block("platform", "stable", why_absent="platform is not set")
    own = {name.lower(): text for name, text in settings.platform_hints.items()}
    text = own.get(channel, TEXT.get(f"platform_{channel}", ""))
    return Block("platform", "stable", text, f"there is no hint for {channel}; add one to platform_hints")
