"""Finding skills on disk, with a snapshot that spares a new process from parsing them all again."""

import contextlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from turngraph.errors import InputError
from turngraph.prompt.front_matter import as_names, as_text, split_front_matter
from turngraph.textfiles import read_text, write_atomically

SKILL_FILE = "SKILL.md"
CATEGORY_FILE = "DESCRIPTION.md"
SNAPSHOT_FILE = ".skills_snapshot.json"
SNAPSHOT_VERSION = 1
DEFAULT_CATEGORY = "general"
MAX_SKILL_BYTES = 1_000_000
MAX_DEPTH = 8
MAX_NAME_CHARS = 100
MAX_DESCRIPTION_CHARS = 1024
CONDITIONS = ("requires_tools", "requires_toolsets", "fallback_for_tools", "fallback_for_toolsets", "platforms")

Manifest = tuple[tuple[str, str, int, int], ...]
"""For each file: its skills folder, its path, its mtime in nanoseconds and its size."""


class Skill(NamedTuple):
    name: str
    description: str
    category: str
    path: str
    conditions: dict[str, list[str]]


class Library(NamedTuple):
    skills: list[Skill]
    categories: dict[str, str]
    problems: list[str]


def manifest_of(roots: Sequence[Path]) -> Manifest:
    seen: set[str] = set()
    return tuple((str(root), *found) for root in roots for found in _walk(str(root), 0, seen))


def _walk(folder: str, depth: int, linked: set[str]) -> Iterator[tuple[str, int, int]]:
    try:
        with os.scandir(folder) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
    except OSError:
        return
    for entry in entries:
        if entry.name.lower() in (SKILL_FILE.lower(), CATEGORY_FILE.lower()):
            try:
                status = entry.stat()
                yield entry.path, status.st_mtime_ns, status.st_size
            except OSError:
                yield entry.path, 0, 0  # reported when it is read
        elif depth < MAX_DEPTH and not entry.name.startswith((".", "__", "node_modules")) and os.path.isdir(entry):  # noqa: PTH112
            if entry.is_symlink():
                target = os.path.realpath(entry)
                if target in linked or Path(os.path.realpath(folder)).is_relative_to(target):
                    continue
                linked.add(target)
            yield from _walk(entry.path, depth + 1, linked)


def load_library(manifest: Manifest, home: Path) -> Library:
    """Any change of mtime or size voids the whole snapshot: coarse, but never stale."""
    snapshot = home / SNAPSHOT_FILE
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # it is only a cache
        saved = json.loads(snapshot.read_bytes())
        if saved["version"] == SNAPSHOT_VERSION and tuple(map(tuple, saved["manifest"])) == manifest:
            skills, categories, problems = saved["library"]
            return Library([Skill(*skill) for skill in skills], categories, problems)
    library = _scan(manifest)
    if manifest:
        with contextlib.suppress(OSError):
            write_atomically(
                snapshot, json.dumps({"version": SNAPSHOT_VERSION, "manifest": manifest, "library": library})
            )
    return library


def _scan(manifest: Manifest) -> Library:
    skills: dict[str, Skill] = {}
    library = Library([], {}, [])
    for root, name, _, _ in manifest:
        path = Path(name)
        try:
            text = read_text(path, MAX_SKILL_BYTES)
        except InputError as error:
            library.problems.append(f"{error}; it was left out")
            continue
        folders = path.parent.relative_to(root).parts
        skill, problem = parse_skill(text, path, "/".join(folders[:-1]) or DEFAULT_CATEGORY)
        if path.name.lower() == CATEGORY_FILE.lower():
            library.categories.setdefault("/".join(folders) or DEFAULT_CATEGORY, skill.description)
            continue
        if (first := skills.setdefault(skill.name, skill)) is not skill:
            problem = f"not loaded, because {first.path} has the same name"
        if problem:
            library.problems.append(f"{path}: {problem}")
    library.skills.extend(skills.values())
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
    name = as_text(fields.get("name"))[:MAX_NAME_CHARS] or path.parent.name
    return Skill(name, description[:MAX_DESCRIPTION_CHARS], category, str(path), _conditions(fields)), problem


def _conditions(fields: dict[str, Any]) -> dict[str, list[str]]:
    """Each agent keeps these under its own name in `metadata`, so all of those are looked in."""
    metadata = fields.get("metadata")
    places = [fields, *((metadata, *metadata.values()) if isinstance(metadata, dict) else ())]
    return {
        key: as_names(place[key]) for place in places if isinstance(place, dict) for key in CONDITIONS if key in place
    }
