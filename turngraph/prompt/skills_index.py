"""The index of skills in the prompt: a name and a description each, with the text loaded on demand."""

import difflib
import platform
import sys
import threading
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby, islice
from pathlib import Path

from cachetools import LRUCache, cached

from turngraph.models.tokens import CHARS_PER_TOKEN, count_text
from turngraph.prompt.blocks import TEXT
from turngraph.prompt.skills import Library, Manifest, Skill, load_library, manifest_of, shortened
from turngraph.settings import Settings
from turngraph.state.events import NoticeEvent, warning

DESCRIPTION_CHARS = 60
WHOLE_WINDOW_SHARE = 0.05
WHOLE_MAX_TOKENS = 10_000
"""The budget within which the index shows descriptions whole."""
CACHED_INDEXES = 8
MAX_WINDOW_SHARE = 0.2
_SYSTEM_NAMES = {"darwin": "macos", "mac": "macos", "osx": "macos", "win32": "windows", "win": "windows"}
_SYSTEMS = {"macos", "linux", "windows"}
_NAMED_IN_WARNING = 20
_BUILTIN_TOOLS = ("terminal", "read_file", "write_file", "edit_file", "memory")
_SIMILAR_NAME = 0.8
_MAX_CHECKED_NAMES = 50


def disabled_names(settings: Settings) -> frozenset[str]:
    return frozenset((*settings.disabled_skills, *settings.platform_disabled_skills.get(settings.platform or "", ())))


def _system_named(name: str) -> str:
    return _SYSTEM_NAMES.get(name.lower(), name.lower())


def is_enabled(skill: Skill, disabled: Collection[str]) -> bool:
    if disabled and (skill.name in disabled or Path(skill.path).parent.name in disabled):
        return False
    systems = _SYSTEMS.intersection(map(_system_named, skill.conditions.get("platforms", ())))
    return not systems or _system_named(platform.system()) in systems


def _is_wanted(skill: Skill, kind: str, there: frozenset[str]) -> bool:
    """The agent has all the tools or toolsets that the skill requires, and none that it stands in for."""
    required = skill.conditions.get(f"requires_{kind}", ())
    return there.issuperset(required) and there.isdisjoint(skill.conditions.get(f"fallback_for_{kind}", ()))


def toolsets_of(tools: Collection[str], settings: Settings) -> frozenset[str]:
    """Those named in the settings, and each tool's first word: `web_search` stands for `web`."""
    named = {name for name, members in settings.toolsets.items() if any(member in tools for member in members)}
    return frozenset({*named, *tools, *(tool.split("_")[0] for tool in tools)})


def skills_index(
    tools: Collection[str], window: int, settings: Settings, users_files: Mapping[str, str]
) -> tuple[str, list[NoticeEvent]]:
    """The text for the prompt. The manifest is part of the key, so an edit by hand is seen without a restart."""
    return _index(
        manifest_of(settings),
        tuple(users_files.items()),
        settings.home,
        frozenset(tools),
        toolsets_of(tools, settings),
        disabled_names(settings),
        settings.folded_skill_categories,
        window,
    )


@cached(LRUCache(CACHED_INDEXES), lock=threading.Lock())
def _index(
    manifest: Manifest,
    users_files: tuple[tuple[str, str], ...],
    home: Path | None,
    tools: frozenset[str],
    toolsets: frozenset[str],
    disabled: frozenset[str],
    folded: tuple[str, ...],
    window: int,
) -> tuple[str, list[NoticeEvent]]:
    library = load_library(manifest, home, dict(users_files))
    enabled = [skill for skill in library.skills if is_enabled(skill, disabled)]
    offered = (skill for skill in enabled if not skill.is_user_only)
    skills = [s for s in offered if _is_wanted(s, "tools", tools) and _is_wanted(s, "toolsets", toolsets)]
    problems = [*library.problems, *_misspelt_needs(enabled, tools, toolsets)]
    index, notices = _fitted(library, skills, folded, window)
    parts = [TEXT["skills"].format(index=index)] if index else []
    parts += [TEXT["user_only_skills"]] if any(skill.is_user_only for skill in enabled) else []
    return "\n".join(parts), [*(warning("skill", problem) for problem in problems), *notices]


def _misspelt_needs(skills: Sequence[Skill], tools: Collection[str], toolsets: Collection[str]) -> Iterator[str]:
    """A skill may rightly need a tool that this agent lacks. A name that is nearly a tool's is more likely a typo."""
    for key, there in (("requires_tools", tools), ("requires_toolsets", toolsets)):
        known = {*there, *_BUILTIN_TOOLS}
        needed_by: dict[str, list[str]] = {}
        for skill in skills:
            for name in sorted(set(skill.conditions.get(key, ())) - known):
                needed_by.setdefault(name, []).append(skill.path)
        for name, paths in islice(needed_by.items(), _MAX_CHECKED_NAMES):
            for near in difflib.get_close_matches(name.lower(), known, 1, _SIMILAR_NAME):
                problem = f"not listed, because {key} has {name!r} (did you mean {near!r}?)"
                yield from (f"{path}: {problem}" for path in paths)


def _fitted(
    library: Library, skills: Sequence[Skill], folded: Collection[str], window: int
) -> tuple[str, list[NoticeEvent]]:
    """Whole descriptions if they fit, since their ends often say when to use a skill. Else their starts, else names."""
    index = _rendered(library, skills, folded, sys.maxsize)
    budget = min(window * WHOLE_WINDOW_SHARE, WHOLE_MAX_TOKENS)
    if len(index) <= budget * 2 * CHARS_PER_TOKEN and count_text(index) <= budget:  # Counting is the slow part.
        return index, []
    index = _rendered(library, skills, folded, DESCRIPTION_CHARS)
    if len(index) > (budget := window * MAX_WINDOW_SHARE) and count_text(index) > budget:
        notice = warning("skills_folded", f"{len(skills):,} skills are listed by name only, to fit the window")
        return _rendered(library, skills, {skill.category for skill in skills}, 0), [notice]
    if not (long := [skill.name for skill in skills if len(skill.description) > DESCRIPTION_CHARS]):
        return index, []
    names = ", ".join(long[:_NAMED_IN_WARNING]) + (", …" if len(long) > _NAMED_IN_WARNING else "")
    message = f"the index shows only {DESCRIPTION_CHARS} characters of the descriptions of these skills: {names}"
    return index, [{"type": "truncation", "reason": "skill_description", "message": message}]


def _rendered(library: Library, skills: Sequence[Skill], folded: Collection[str], chars: int) -> str:
    """A folded category keeps every name: a model does not look for what the index does not show."""
    lines = []
    for category, members in groupby(sorted(skills, key=lambda s: (s.category, s.name)), lambda s: s.category):
        if category in folded or category.split("/")[0] in folded:
            lines.append(f"{category} [names only]: {', '.join(skill.name for skill in members)}")
            continue
        about = library.categories.get(category) or library.categories.get(category.split("/")[0], "")
        lines.append(f"{category}: {shortened(about, chars)}".rstrip())
        lines += [f"- {skill.name}: {shortened(skill.description, chars)}".rstrip(": ") for skill in members]
    return "\n".join(lines)
