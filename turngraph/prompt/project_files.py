"""Loading a project's instructions: the first source that is there, with the files that it imports by `@path`."""

import os
import re
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from markdown_it import MarkdownIt

from turngraph.errors import InputError
from turngraph.prompt.blocks import TEXT
from turngraph.prompt.folders import files_named, files_under, project_folders, real_path, why_refused
from turngraph.prompt.front_matter import as_text, is_true, split_front_matter
from turngraph.state.events import NoticeEvent, warning
from turngraph.textfiles import MAX_FILE_BYTES, read_text

MAX_IMPORT_DEPTH = 5
MAX_IMPORTS = 200
MAX_IMPORTED_BYTES = 1_000_000
MAX_SCANNED_CHARS = 500_000

# An @ that follows a letter is part of an address, except in scripts that put no space between words.
_MENTION = re.compile(
    r"(?:(?<![\w.+/\\@-])|(?<=[\u3000-\u9fff]))"
    r"@((?:\\ |[^\s\x00-\x1f\u200b@,;:!?#*|`\"'“”‘’()<>\[\]，。、；：！？（）「」]){1,500})"
)
_CODE_OR_COMMENT = re.compile(r"(?<!`)(`{1,8})(?!`).+?(?<!`)\1(?!`)|<!--.*?(?:-->|\Z)", re.DOTALL)
_FILE_NAME = re.compile(r"\A(?:\.\.?|~)/|/[^/]*\.[a-z]\w{0,4}\Z|\.(?:md[cx]?|markdown|txt|rst|json|ya?ml|toml)\Z", re.I)

_OWN_NAMES = (".turngraph.md", "TURNGRAPH.md", ".hermes.md", "HERMES.md")
_AGENTS_NAMES = ("AGENTS.override.md", "AGENTS.md")
_OTHER_AGENTS_FILES = ("AGENT.md", "GEMINI.md", ".github/copilot-instructions.md", ".windsurfrules", ".clinerules")
_CURSOR_KEYS = {"alwaysapply", "globs", "description"}


class Group(NamedTuple):
    """Files that stand for each other. The first usable one is loaded."""

    paths: list[Path]
    kind: Literal["plain", "claude_rule", "cursor_rule"] = "plain"


def read_or_warn(path: Path, warnings: list[NoticeEvent], limit: int = MAX_FILE_BYTES) -> str:
    """One broken file never stops a turn."""
    if not os.path.lexists(path):
        return ""
    try:
        return read_text(path, limit, lambda problem: warnings.append(warning("encoding", problem))).strip()
    except InputError as error:
        warnings.append(warning("unreadable_file", f"{error}; it was left out"))
        return ""


class ProjectFiles:
    """Loads one project once. Every file that it finds is loaded, or empty, or a manual rule, or named in a warning."""

    def __init__(self, cwd: Path, warnings: list[NoticeEvent]) -> None:
        self.folders = project_folders(cwd)
        self._warnings = warnings
        self._root = self.folders[-1]
        self._texts: dict[Path, str] = {}
        self._loaded: set[str] = set()
        """Real paths, so that a link, a cycle or a second import never loads a file twice."""
        self._imports = self._imported_bytes = 0

    def load(self) -> dict[Path, str]:
        """Two sets of instructions that disagree are worse than one, so later sources are only reported."""
        for groups in _sources(self.folders):
            earlier = next(iter(self._texts), None)
            for group in groups:
                self._load_first_of(group, earlier)
        for path in _claude_files_above(self._root):
            self._report("skipped_file", path, f"not loaded, because it is outside the project, {self._root}")
        for path in () if self._texts else _files_of_other_agents(self.folders):
            self._report("skipped_file", path, "not loaded; to use it, import it with @ in an AGENTS.md")
        return self._texts

    def _load_first_of(self, group: Group, winner: Path | None) -> None:
        for path in group.paths:
            if os.path.realpath(path) in self._loaded:
                winner = winner or path
            elif winner:
                self._report("shadowed_file", path, f"not loaded, because {winner} comes first")
            elif text := self._instructions(path, group):
                winner = path
                self._keep(path, text)
                self._follow_imports(path)

    def _instructions(self, path: Path, group: Group) -> str:
        if problem := why_refused(path, self._root):
            self._report("skipped_file", path, f"not loaded, because it leads to {real_path(path)}, and {problem}")
            return ""
        text = read_or_warn(path, self._warnings)
        if group.kind == "plain" or not text:
            return text
        text, problem = _rule_text(text, path, group.kind == "cursor_rule")
        if problem:
            self._report("rule", path, problem)
        return text

    def _follow_imports(self, first: Path) -> None:
        """Nearest first, so that a file is refused for its depth only if no shorter chain leads to it."""
        waiting = deque([(first, 1)])
        while waiting and self._imports <= MAX_IMPORTS:
            importer, depth = waiting.popleft()
            if self._texts[importer].find("@", MAX_SCANNED_CHARS) >= 0:
                self._report("import", importer, f"imports after {MAX_SCANNED_CHARS:,} characters are not followed")
            for path in imports_in(self._texts[importer], importer, self._root):
                if os.path.realpath(path) in self._loaded:
                    continue
                self._imports += 1
                if problem := self._why_not_imported(path, depth):
                    self._report("import", path, f"not imported into {importer}, because {problem}")
                elif text := read_or_warn(path, self._warnings, MAX_IMPORTED_BYTES):
                    self._imported_bytes += path.stat().st_size
                    self._keep(path, text)
                    waiting.append((path, depth + 1))
                if self._imports > MAX_IMPORTS:
                    return

    def _why_not_imported(self, path: Path, depth: int) -> str:
        if self._imports > MAX_IMPORTS:
            return f"only the first {MAX_IMPORTS} imports are followed"
        if depth > MAX_IMPORT_DEPTH:
            return f"imports may nest only {MAX_IMPORT_DEPTH} deep"
        if problem := why_refused(path, self._root):
            return problem
        if not os.path.exists(path):  # noqa: PTH110 - it never raises
            return "there is no such file"
        if self._imported_bytes + path.stat().st_size > MAX_IMPORTED_BYTES:
            return f"imports may total only {MAX_IMPORTED_BYTES:,} bytes"
        return ""

    def _keep(self, path: Path, text: str) -> None:
        self._texts[path] = text
        self._loaded.add(os.path.realpath(path))

    def _report(self, reason: str, path: Path, problem: str) -> None:
        self._warnings.append(warning(reason, f"{path}: {problem}"))


def _sources(folders: Sequence[Path]) -> Iterator[list[Group]]:
    """The four sources in order of priority. `folders` runs from the working folder up to the project's root."""
    yield [Group([path for folder in folders for path in files_named(folder, *_OWN_NAMES)])]
    yield [Group(files_named(folder, *_AGENTS_NAMES)) for folder in reversed(folders)]
    yield [group for folder in reversed(folders) for group in _claude_groups(folder, folders[-1])]
    yield [group for folder in reversed(folders) for group in _cursor_groups(folder, folders[-1])]


def _claude_groups(folder: Path, root: Path) -> Iterator[Group]:
    yield Group(files_named(folder, "CLAUDE.md"))
    yield Group(files_named(folder / ".claude", "CLAUDE.md"))
    yield from (Group([path], "claude_rule") for path in _rules_in(folder / ".claude/rules", root, ".md"))
    yield Group(files_named(folder, "CLAUDE.local.md"))


def _cursor_groups(folder: Path, root: Path) -> Iterator[Group]:
    yield Group(files_named(folder, ".cursorrules"))
    yield from (Group([path], "cursor_rule") for path in _rules_in(folder / ".cursor/rules", root, ".mdc", ".md"))


def _rules_in(folder: Path, root: Path, *suffixes: str) -> list[Path]:
    """A folder that cannot be listed is returned itself, so that reading it gives a warning."""
    if os.path.lexists(folder) and not os.access(f"{folder}/.", os.R_OK):
        return [folder]
    return [Path(path) for path in files_under(folder, lambda path: path.lower().endswith(suffixes), root)]


def _claude_files_above(root: Path) -> list[Path]:
    """Claude Code also reads these, so their author expects them to count."""
    paths = (folder / name for folder in root.parents for name in ("CLAUDE.md", "CLAUDE.local.md"))
    return list(filter(os.path.lexists, paths))


def _files_of_other_agents(folders: Sequence[Path]) -> list[Path]:
    return list(filter(os.path.lexists, (folder / name for folder in folders for name in _OTHER_AGENTS_FILES)))


def _rule_text(text: str, path: Path, is_cursor_rule: bool) -> tuple[str, str]:
    """What the prompt shows of a rule, and what is wrong with the rule."""
    fields, body, problem = split_front_matter(text + "\n")
    always = is_true(fields.get("alwaysapply"))
    description = as_text(fields.get("description"))
    scope = "" if always else as_text(fields.get("globs")) or as_text(fields.get("paths"))
    if is_cursor_rule and not (always or description or scope):
        if fields.keys() & _CURSOR_KEYS:  # Cursor calls this a manual rule, and applies it only when it is named.
            return "", ""
        if path.suffix.lower() == ".md":
            return "", problem or "not loaded, because it has no front matter that says when the rule applies"
    parts = [description, TEXT["rule_scope"].format(scope=scope) if scope else "", body.strip()]
    return "\n".join(filter(None, parts)), problem


def imports_in(text: str, path: Path, root: Path) -> Iterator[Path]:
    """A name that matches no file counts only if it is plainly a file's: `@ann` and `@types/node` are not."""
    folders = (real_path(path).parent, path.parent, root)
    for name, stands_alone in _mentions(text[:MAX_SCANNED_CHARS]).items():
        places = [folder / os.path.expanduser(name) for folder in folders]  # noqa: PTH111 - it never raises
        if found := next(filter(os.path.lexists, places), None):
            yield found
        elif stands_alone or _FILE_NAME.search(name):
            yield places[1]


def _mentions(text: str) -> dict[str, bool]:
    """Each name after an @ outside code and comments, and whether it has a line to itself."""
    if not _MENTION.search(text):
        return {}
    names: dict[str, bool] = {}
    # Only blocks are parsed, and no link definitions: the parser's other rules are not linear on all input.
    for block in MarkdownIt("commonmark").disable(["inline", "reference"]).parse(text):
        if block.type not in ("inline", "html_block"):
            continue
        for line in _CODE_OR_COMMENT.sub(" ` ", block.content).split("\n"):
            alone = line.strip() if block.level <= 1 else ""  # A list of names is more often people or packages.
            for mention in _MENTION.finditer(line):
                if name := mention[1].replace("\\ ", " ").replace("\\", "/").rstrip("."):
                    names[name] = names.get(name, False) or mention[0] == alone
    return names
