"""`skills_list`, `skill_view` and `skill_manage`. No name or path given to them leads out of the skills folders."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, Literal

from langchain_core.tools import ToolException

from turngraph.errors import StorageError
from turngraph.prompt.folders import holds_credentials
from turngraph.prompt.memory import FileMemory, StoreMemory, User, why_no_memory
from turngraph.prompt.skills import (
    MAX_SKILL_BYTES,
    SKILL_FILE,
    Skill,
    load_library,
    manifest_of,
    parse_skill,
    shortened,
)
from turngraph.prompt.skills_index import DESCRIPTION_CHARS, disabled_names, is_enabled
from turngraph.state.events import warning
from turngraph.state.messages import is_from_user, text_of
from turngraph.textfiles import Warn, read_text, write_atomically
from turngraph.tools.scope import builtin, current_call, paged
from turngraph.tools.text import TEXT

MAX_STORED_CHARS = 2_000_000
"""All of a named user's skills together, since they are read as one item of the store."""
_FOLDER_NAME = re.compile(r"[^\W_][\w.-]{0,63}")
_FOLDER_VARIABLE = re.compile(r"\$\{(?:[A-Z]{1,20}_)?SKILL_DIR\}|\$(?:[A-Z]{1,20}_)?SKILL_DIR\b|\{baseDir\}")
_LISTED_FILES = 50


class _OnDisk:
    """The program's skills, and those of a single user."""

    def resolve(self, path: Path) -> Path:
        return path.resolve()

    def read(self, path: Path, warn: Warn | None = None) -> str:
        return read_text(path, MAX_SKILL_BYTES, warn)

    def under(self, folder: Path) -> Iterable[Path]:
        return (path for path in folder.rglob("[!.]*") if path.is_file())

    def write(self, path: Path, content: str) -> None:
        write_atomically(path, content)

    def delete(self, path: Path, whole_folder: bool) -> None:
        if whole_folder:
            shutil.rmtree(path)
        else:
            path.unlink()


class _InStore:
    """The skills of a named user, which every worker must see. Their paths are relative."""

    def __init__(self, memory: StoreMemory) -> None:
        self._memory = memory
        self.files = memory.skill_files()

    def resolve(self, path: Path) -> Path:
        return Path(os.path.normpath(path))

    def read(self, path: Path, warn: Warn | None = None) -> str:
        if str(path) not in self.files:
            raise ToolException(f"{path}: no such file")
        return self.files[str(path)]

    def under(self, folder: Path) -> Iterable[Path]:
        return (Path(path) for path in self.files if Path(path).is_relative_to(folder))

    def write(self, path: Path, content: str) -> None:
        def with_content(files: dict[str, str]) -> dict[str, str]:
            files[str(path)] = content
            if sum(map(len, files.values())) > MAX_STORED_CHARS:
                raise ToolException(f"a user's skills may hold {MAX_STORED_CHARS:,} characters in all; delete some")
            return files

        self._memory.update_skill_files(with_content)

    def delete(self, path: Path, whole_folder: bool) -> None:
        if not whole_folder:
            self.read(path)
        self._memory.update_skill_files(
            lambda files: {name: text for name, text in files.items() if not Path(name).is_relative_to(path)}
        )


_Files = _OnDisk | _InStore


def _own_files() -> _Files:
    memory = current_call().memory
    return _InStore(memory) if isinstance(memory, StoreMemory) else _OnDisk()


def _installed(own: _Files) -> list[Skill]:
    settings = current_call().settings
    return load_library(manifest_of(settings), settings.home, own.files if isinstance(own, _InStore) else {}).skills


def _enabled() -> tuple[list[Skill], _Files]:
    """With the store down, the program's skills are still there."""
    scope = current_call()
    try:
        own = _own_files()
    except StorageError as error:
        scope.emit(warning("store", f"the user's own skills could not be read: {error}"))
        own = _OnDisk()
    disabled = disabled_names(scope.settings)
    return [skill for skill in _installed(own) if is_enabled(skill, disabled)], own


def _named(skills: list[Skill], name: str) -> Skill | None:
    by_folder = (s for s in skills if name in (Path(s.path).parent.name, f"{s.category}/{s.name}"))
    return next((skill for skill in skills if skill.name == name), None) or next(by_folder, None)


def _inside(files: _Files, folder: Path, file: str) -> Path:
    """Links are followed before the check, so one cannot lead out either."""
    path = files.resolve(folder / file)
    if files.resolve(folder) not in path.parents:
        raise ToolException(f"{file!r} is not inside the skill's folder")
    if holds_credentials(path.relative_to(files.resolve(folder))):
        raise ToolException(f"{file!r} is closed to the skill tools, since such files hold credentials")
    return path


def _refuse_unless_asked(skills: list[Skill], files: _Files, folder: Path, path: Path) -> None:
    """A user-only skill is closed until the user names it. That holds from a skill in the folder above it too."""
    for skill in (skill for skill in skills if skill.is_user_only):
        own_folder = Path(skill.path).parent
        if not (own_folder.is_relative_to(folder) and path.is_relative_to(files.resolve(own_folder))):
            continue
        mention = re.compile(rf"(?<![\w./~])[$/]{re.escape(skill.name)}(?![\w/-]|\.\w)", re.IGNORECASE | re.ASCII)
        if not any(mention.search(text_of(m)) for m in current_call().transcript if is_from_user(m)):
            raise ToolException(TEXT["user_only_skill"].format(name=skill.name))


@builtin()
def skills_list(category: str = "") -> str:
    offered = (skill for skill in _enabled()[0] if not skill.is_user_only)
    skills = [skill for skill in offered if not category or f"{skill.category}/".startswith(f"{category}/")]
    return "\n".join(f"{skill.name} ({skill.category}): {skill.description}" for skill in skills) or "No skills."


@builtin(pages_itself=True)
def skill_view(name: str, file: str = "", offset: int = 0) -> str:
    scope = current_call()
    skills, own = _enabled()
    if (skill := _named(skills, name)) is None:
        raise ToolException(f"there is no skill named {name[:100]!r}; see skills_list")
    main = Path(skill.path)
    files = _OnDisk() if main.is_absolute() else own
    path = _inside(files, main.parent, file) if file else files.resolve(main.parent) / main.name
    _refuse_unless_asked(skills, files, main.parent, path)
    text = files.read(path, lambda problem: scope.emit(warning("encoding", problem)))
    if main.is_absolute() and path.suffix.lower() == ".md":
        text = _FOLDER_VARIABLE.sub(lambda _: main.parent.as_posix(), text)
    others = islice((path for path in files.under(main.parent) if path != main), _LISTED_FILES)
    if not file and (names := sorted(str(path.relative_to(main.parent)) for path in others)):
        listing = TEXT["skill_files" if main.is_absolute() else "stored_skill_files"]
        text += "\n\n" + listing.format(folder=main.parent, names=", ".join(names))
    start = min(max(offset, 0), len(text))
    page = scope.page.prefix_of(text[start:])
    return page if page == text else paged(page, start, len(text))


def _why_ask(arguments: Mapping[str, Any]) -> str:
    return TEXT["ask_delete_skill"] if arguments.get("action") == "delete" else ""


@builtin(why_ask=_why_ask)
def skill_manage(
    action: Literal["write", "patch", "delete"],
    name: str,
    content: str = "",
    old_text: str = "",
    file: str = "",
    category: str = "",
) -> str:
    root = _writable_root()
    files = _own_files()
    skills = _installed(files)
    skill = _named(skills, name)
    if skill is None and (action != "write" or file not in ("", SKILL_FILE)):
        raise ToolException(f"there is no skill named {name[:100]!r}; write its {SKILL_FILE} first")
    main = Path(skill.path) if skill else _new_folder(root, category, name) / SKILL_FILE
    if files.resolve(root) not in files.resolve(main.parent).parents:
        raise ToolException(f"{name} is read-only, since it is not among the user's own skills")
    path = _inside(files, main.parent, file or main.name)
    _refuse_unless_asked(skills, files, main.parent, path)
    is_main = path == files.resolve(main)
    if action == "delete":
        holds_other_skills = any(other.name == SKILL_FILE and other != main for other in files.under(main.parent))
        whole_folder = is_main and not holds_other_skills
        files.delete(main.parent if whole_folder else path, whole_folder)
        return "Deleted."
    if action == "patch":
        content = _patched(files.read(path), old_text, content, main.parent)
    if len(content.encode(errors="replace")) > MAX_SKILL_BYTES:
        raise ToolException(f"a skill's file may hold at most {MAX_SKILL_BYTES:,} bytes")
    written, problem = parse_skill(content, main, category)
    if is_main and (problem or written.name != (skill.name if skill else name)):
        raise ToolException(
            f"nothing was saved: {problem or 'the name in the front matter must stay the same as name'}"
        )
    files.write(path, content)
    if not is_main:
        return f"Saved {path}."
    shown = shortened(written.description, DESCRIPTION_CHARS)
    key = "skill_saved" if shown == written.description else "skill_saved_cut"
    return TEXT[key].format(path=path, shown=shown)


def _writable_root() -> Path:
    """The folder of this person's own skills."""
    scope = current_call()
    if isinstance(scope.memory, FileMemory):
        return (scope.memory.home / "skills").absolute()
    if isinstance(scope.memory, StoreMemory):
        return Path()
    problem = why_no_memory("skill_manage", User(*json.loads(scope.user)), scope.settings)
    scope.emit(warning("no_user", problem))
    raise ToolException(f"nothing was changed, because {problem}")


def _patched(text: str, old_text: str, new_text: str, folder: Path) -> str:
    """`skill_view` shows the skill's folder in place of its variable, so that is how the model quotes it."""
    if old_text not in text and (variable := _FOLDER_VARIABLE.search(text)):
        old_text = old_text.replace(folder.as_posix(), variable[0])
        new_text = new_text.replace(folder.as_posix(), variable[0])
    if not old_text or text.count(old_text) != 1:
        raise ToolException("old_text must occur exactly once in the file")
    return text.replace(old_text, new_text)


def _new_folder(root: Path, category: str, name: str) -> Path:
    parts = [*(category.split("/") if category else ()), name]
    if not all(map(_FOLDER_NAME.fullmatch, parts)):
        raise ToolException("a name or category may hold only letters, digits, dots, hyphens and underscores")
    return root.joinpath(*parts)
