"""What each tool does: as the caller declared it, or else as its name and arguments suggest."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from langchain_core.messages import ToolCall

from turngraph.errors import SettingsError

Kind = Literal["shell", "read", "write", "edit", "search", "plan", "skill", "compact", "other"]

USUAL_ARGUMENTS = {
    "path": ("filepath", "path", "filename", "file", "targetfile", "absolutepath", "relativepath", "notebookpath"),
    "command": ("command", "cmd", "script"),
    "query": ("pattern", "query", "regex", "glob", "q"),
    "content": ("content", "contents", "filetext", "text"),
    "old": ("oldstring", "oldstr", "oldtext", "search", "find"),
    "new": ("newstring", "newstr", "newtext", "replace", "replacement"),
}
"""The names that tools commonly give each argument, in lower case and without underscores."""
_FIELD_OF = {name: field for field, names in USUAL_ARGUMENTS.items() for name in names}

_READ_WORDS = {"read", "view", "open", "cat", "readfile", "getfile"}
_WRITE_WORDS = {"write", "create", "save", "put", "overwrite", "writefile"}
_EDIT_WORDS = {"edit", "patch", "replace", "insert", "append", "update", "delete", "remove", "multiedit"}
_SEARCH_WORDS = {"search", "grep", "glob", "find", "lookup", "rg", "ripgrep", "websearch", "recall"}
_TODO_WORDS = {"todo", "todos", "todowrite", "todolist", "checklist"}
_TASK_VERBS = {"create", "add", "update", "complete", "finish", "delete", "remove", "set", "write", "tracker", "list"}
_PLAN_VERBS = {"plan", "update", "write", "set", "create", "make", "save", "exit", "mode"}
_PLAN_ARGUMENTS = {"plan", "steps", "items", "explanation", "title", "content", "text"}
_SKILL_TOOLS = {"skill_view", "skill", "load_skill", "activate_skill", "use_skill"}
_NAME_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


@dataclass(frozen=True)
class Role:
    """What a tool does. Name an argument only if the tool calls it something unusual."""

    kind: Kind
    path: str | None = None
    command: str | None = None
    query: str | None = None
    content: str | None = None
    """The argument that holds the text which a "write" tool writes."""
    old: str | None = None
    new: str | None = None
    """`old` and `new` are the arguments that hold the text which an "edit" tool replaces, and its replacement."""

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind):
            raise SettingsError(f"unknown tool role {self.kind!r}; choose from {', '.join(get_args(Kind))}")

    def argument(self, arguments: Mapping[str, Any], field: str) -> str | None:
        """The text that a call gave for one of this class's fields, such as "path"."""
        declared = getattr(self, field)
        if declared is None:
            return first_text(arguments, USUAL_ARGUMENTS[field])
        value = arguments.get(declared)
        return value if isinstance(value, str) else None


_OTHER = Role("other")
_BUILTIN = {
    "terminal": {"terminal": Role("shell")},
    "read_file": {"read_file": Role("read")},
    "write_file": {"write_file": Role("write")},
    "edit_file": {"edit_file": Role("edit")},
    "memory": {"memory": _OTHER},
    "skills": {"skill_view": Role("skill"), "skills_list": _OTHER, "skill_manage": _OTHER},
    "session_search": {"session_search": Role("search")},
    "compact": {"compact": Role("compact", query="focus", content="note")},
}
"""For each name in `builtin_tools`, the roles of the tools that it installs."""


class ToolRoles:
    """The roles of one agent's tools. A declared role wins over a guess."""

    def __init__(self, declared: Mapping[str, Kind | Role] | None = None, builtin: Collection[str] = ()) -> None:
        self._declared = {name: role for group in builtin for name, role in _BUILTIN.get(group, {}).items()}
        for name, role in (declared or {}).items():
            self._declared[name] = role if isinstance(role, Role) else Role(role)
        self.has_compact_tool = "compact" in builtin

    def of(self, call: ToolCall) -> Role:
        return self._declared.get(call["name"]) or Role(_guessed_kind(call))


GUESSED = ToolRoles()
"""For a caller that has no agent, and so no declared roles."""


def _plain(name: object) -> str:
    return str(name).lower().replace("_", "")


def first_text(arguments: Mapping[str, Any], names: Sequence[str]) -> str | None:
    plain = {_plain(key): value for key, value in arguments.items()}
    return next((plain[name] for name in names if isinstance(plain.get(name), str)), None)


def words_in_name(name: str) -> list[str]:
    return [word.lower() for word in _NAME_WORD.findall(name)]


def _guessed_kind(call: ToolCall) -> Kind:
    arguments = call["args"]
    words = set(words_in_name(call["name"]))
    plain = {_plain(key): value for key, value in arguments.items()}
    given = {_FIELD_OF[name] for name, value in plain.items() if name in _FIELD_OF and isinstance(value, str)}
    if call["name"].lower() in _SKILL_TOOLS:
        return "skill"
    if "path" not in given and _is_plan(words, arguments):
        return "plan"
    if "query" in given and words & _SEARCH_WORDS and not words & _EDIT_WORDS:
        return "search"
    if "path" not in given:
        return "shell" if "command" in given else "other"
    if command := first_text(arguments, USUAL_ARGUMENTS["command"]):  # One tool for many jobs names the job there.
        words = set(words_in_name(command))
    if "new" in given or isinstance(arguments.get("edits"), list) or words & _EDIT_WORDS:
        return "edit"
    if "content" in given and words & _WRITE_WORDS:
        return "write"
    return "read" if words & _READ_WORDS or words >= {"get", "file"} else "other"


def _is_plan(words: set[str], arguments: Mapping[str, Any]) -> bool:
    """A plan may also be a tariff or a journey. The agent's own plan belongs to no customer and has no other name."""
    if words & _TODO_WORDS or (words & {"task", "tasks"} and words & _TASK_VERBS):
        return True
    return "plan" in words and words <= _PLAN_VERBS and set(map(_plain, arguments)) <= _PLAN_ARGUMENTS
