"""Finding skills and reading what they say of themselves, with a snapshot that spares a new process the parsing."""

import contextlib
import difflib
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from turngraph.errors import InputError
from turngraph.prompt.folders import files_under, project_folders, real_path, why_refused
from turngraph.prompt.front_matter import as_names, as_text, is_true, split_front_matter
from turngraph.settings import Settings
from turngraph.textfiles import Warn, read_text, write_atomically

SKILL_FILE = "SKILL.md"
CATEGORY_FILE = "DESCRIPTION.md"
POLICY_FILE = f"agents{os.sep}openai.yaml"
SHARED_FOLDER = ".agents/skills"
SNAPSHOT_FILE = ".skills_snapshot.json"
SNAPSHOT_VERSION = 3
DEFAULT_CATEGORY = "general"
MAX_SKILL_BYTES = 1_000_000
MAX_NAME_CHARS = 100
MAX_DESCRIPTION_CHARS = 2048
TOOL_CONDITIONS = ("requires_tools", "requires_toolsets", "fallback_for_tools", "fallback_for_toolsets")
CONDITIONS = (*TOOL_CONDITIONS, "platforms")
_USER_ONLY_KEYS = ("disable-model-invocation", "disable_model_invocation", "disablemodelinvocation")
_CHECKED_KEYS = (*TOOL_CONDITIONS, *_USER_ONLY_KEYS)
_SIMILAR_KEY = 0.85
_USER_ONLY_LINE = re.compile(r"^[ \t]*disable.?model.?invocation[ \t]*:(.*)", re.IGNORECASE | re.MULTILINE)
_NO_IMPLICIT_USE = re.compile(r"allow_implicit_invocation\W{1,16}(?:false|no|off|0)\b", re.IGNORECASE)


class Skill(NamedTuple):
    name: str
    description: str
    category: str
    path: str
    conditions: dict[str, list[str]]
    is_user_only: bool
    """Its author lets only the user start it."""


class Library(NamedTuple):
    skills: list[Skill]
    categories: dict[str, str]
    problems: list[str]


class Manifest(NamedTuple):
    files: tuple[tuple[str, str, int, int], ...]
    """For each file: its skills folder, its path, its mtime in nanoseconds and its size."""
    refusals: tuple[str, ...]


def skill_roots(settings: Settings) -> dict[Path, Path | None]:
    """The folders of skills in order of priority, each with the project that it may not lead out of, if it has one.

    Only an agent that has a home folder takes on the personal skills of whoever runs it.
    """
    own = [settings.home / "skills"] if settings.home else []
    roots: dict[Path, Path | None] = {folder.absolute(): None for folder in (*own, *settings.skill_dirs)}
    project = project_folders(settings.cwd) if settings.cwd and not settings.skip_context_files else []
    for folder in project:
        if os.path.isdir(folder / SHARED_FOLDER):  # noqa: PTH112 - it never raises
            roots.setdefault(folder / SHARED_FOLDER, project[-1])
    personal = Path(os.path.expanduser("~"), SHARED_FOLDER)  # noqa: PTH111 - it never raises
    if settings.home and os.path.isdir(personal):  # noqa: PTH112
        roots[personal] = None
    return roots


def manifest_of(settings: Settings) -> Manifest:
    roots = skill_roots(settings)
    trusted = [real_path(root) for root, project in roots.items() if project is None]
    files = []
    refusals = []
    for root, project in roots.items():
        for path in files_under(root, _describes_a_skill, project):
            if project is None or not (problem := why_refused(path, project)):
                files.append((str(root), path, *_stamp_of(path)))
            elif not any(real_path(path).is_relative_to(folder) for folder in trusted):  # It is loaded from there.
                refusals.append(f"{path}: not loaded, because it leads to {real_path(path)}, and {problem}")
    return Manifest(tuple(files), tuple(refusals))


def _describes_a_skill(path: str) -> bool:
    name = path.rpartition(os.sep)[2].lower()
    return name in (SKILL_FILE.lower(), CATEGORY_FILE.lower()) or path.endswith(os.sep + POLICY_FILE)


def _stamp_of(path: str) -> tuple[int, int]:
    try:
        status = os.stat(path)  # noqa: PTH116 - making a Path for each of thousands of skills is slow
    except OSError:
        return 0, 0  # It is reported when it is read.
    return status.st_mtime_ns, status.st_size


def load_library(manifest: Manifest, home: Path | None, users_files: Mapping[str, str]) -> Library:
    """The user's own skills, whose paths are relative, and then those on disk."""
    on_disk = _library_on_disk(manifest, home)
    own = _scan((("", path) for path in users_files if _describes_a_skill(path)), lambda p, _: users_files[str(p)])
    taken = {skill.name for skill in own.skills}
    return Library(
        own.skills + [skill for skill in on_disk.skills if skill.name not in taken],
        own.categories | on_disk.categories,
        [*manifest.refusals, *on_disk.problems, *own.problems],
    )


def _library_on_disk(manifest: Manifest, home: Path | None) -> Library:
    """Any change of mtime or size voids the whole snapshot: coarse, but never stale."""
    if home:
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # It is only a cache.
            saved = json.loads((home / SNAPSHOT_FILE).read_bytes())
            if saved["version"] == SNAPSHOT_VERSION and tuple(map(tuple, saved["manifest"])) == manifest.files:
                skills, categories, problems = saved["library"]
                return Library([Skill(*skill) for skill in skills], categories, problems)
    files = ((root, path) for root, path, _, _ in manifest.files)
    library = _scan(files, lambda path, warn: read_text(path, MAX_SKILL_BYTES, warn))
    if home and manifest.files:
        snapshot = {"version": SNAPSHOT_VERSION, "manifest": manifest.files, "library": library}
        with contextlib.suppress(OSError):
            write_atomically(home / SNAPSHOT_FILE, json.dumps(snapshot))
    return library


def _scan(files: Iterable[tuple[str, str]], read: Callable[[Path, Warn], str]) -> Library:
    skills: dict[str, Skill] = {}
    user_only: set[Path] = set()
    library = Library([], {}, [])
    for root, name in files:
        path = Path(name)
        try:
            text = read(path, library.problems.append)
        except InputError as error:
            library.problems.append(f"{error}; it was left out")
            continue
        if name.endswith(POLICY_FILE):
            if _forbids_implicit_use(text):
                user_only.add(path.parent.parent)
            continue
        folders = path.parent.relative_to(root).parts
        skill, problem = parse_skill(text, path, "/".join(folders[:-1]) or DEFAULT_CATEGORY)
        if path.name.lower() == CATEGORY_FILE.lower():
            library.categories.setdefault("/".join(folders) or DEFAULT_CATEGORY, skill.description)
            continue
        if (first := skills.setdefault(skill.name, skill)) is not skill:
            is_same_file = os.path.realpath(first.path) == os.path.realpath(path)  # Installers link one copy in twice.
            problem = "" if is_same_file else f"not loaded, because {first.path} has the same name"
        if problem:
            library.problems.append(f"{path}: {problem}")
    for skill in skills.values():
        library.skills.append(skill._replace(is_user_only=True) if Path(skill.path).parent in user_only else skill)
    return library


def parse_skill(text: str, path: Path, category: str) -> tuple[Skill, str]:
    """The skill, and what is wrong with it. A missing name is its folder's; a missing description, its first line."""
    fields, body, problem = split_front_matter(text + "\n")
    description = as_text(fields.get("description"))
    if not description:
        lines = (as_text(line.strip("#- \t")) for line in body.split("\n", 200))
        stated = re.search(r"^description:(.+)", body, re.MULTILINE) if problem else None
        description = as_text(stated[1]) if stated else next(filter(None, lines), "")
        problem = problem or "it has no description in its front matter, so its first line is used"
    when = as_text(fields.get("when_to_use") or fields.get("when-to-use"))
    description = " ".join(shortened(part, MAX_DESCRIPTION_CHARS) for part in (description, when) if part)
    entries = _with_metadata(fields)
    conditions = {key: as_names(entries[key], key.endswith("tools")) for key in CONDITIONS if key in entries}
    # Broken front matter must not hand the model a skill that was meant for the user.
    marks = [entries.get(key) for key in _USER_ONLY_KEYS] + (_USER_ONLY_LINE.findall(body) if problem else [])
    name = as_text(fields.get("name"))[:MAX_NAME_CHARS] or path.parent.name
    skill = Skill(name, description, category, str(path), conditions, any(map(is_true, marks)))
    return skill, "; ".join(filter(None, (problem, *map(_misspelling, entries))))


def _forbids_implicit_use(policy: str) -> bool:
    """Codex keeps the mark of a user-only skill in a file of its own. No flaw elsewhere in that file may void it."""
    return any(_NO_IMPLICIT_USE.search(line.partition("#")[0]) for line in policy.splitlines())


def shortened(text: str, chars: int) -> str:
    return text if len(text) <= chars else text[: chars - 3] + "..."


def _with_metadata(fields: dict[str, Any]) -> dict[str, Any]:
    """Each agent keeps its keys under its own name in `metadata`, so all of those are looked in."""
    metadata = fields.get("metadata")
    places = [fields, *((metadata, *metadata.values()) if isinstance(metadata, dict) else ())]
    return {key.lower(): value for place in places if isinstance(place, dict) for key, value in place.items()}


def _misspelling(key: str) -> str:
    if key in _CHECKED_KEYS or not (near := difflib.get_close_matches(key, _CHECKED_KEYS, 1, _SIMILAR_KEY)):
        return ""
    return f"its key {key!r} has no effect (did you mean {near[0]!r}?)"
