"""What a command or an unknown tool does to files, as far as its text shows."""

import posixpath
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import wraps
from typing import TypeVar
from weakref import WeakKeyDictionary

from turngraph.compression.actions import Action
from turngraph.state.messages import strings_in

T = TypeVar("T")

_SCANNED_CHARS = 200_000
_PROGRAM_CHARS = 500
_COMMANDS = re.compile(r"&&|\|\||[;|\n]|\$\(|`")
_QUOTED = re.compile(r"'[^']*+'|\"[^\"]*+\"")
_HARMLESS_REDIRECT = re.compile(r"\d?> {0,4}(?:&\d|/dev/null)")
_LAUNCHERS = re.compile(
    r"^[\s(]*+(?:\w++=\S*+\s++|(?:sudo|time|env|npx|bunx|xargs|timeout \S++|(?:uv|poetry) run|python\S*+ -m)\s++)*"
)
_ONLY_LOOKS = re.compile(r"(?:cat|head|tail|less|[ef]?grep|rg|ls|wc|nl|cd|pwd|sed|awk|find|sort|uniq|cut|git diff)\b")
_ONLY_READS = re.compile(
    r"(?:cat|head|tail|less|[ef]?grep|rg|ls|wc|diff|cmp|stat|file|nl|echo|printf|cd|sed|awk|find|sort|uniq|cut|jq|"
    r"pytest|mypy|pyright|tsc|vitest|jest|(?:go|cargo|npm|pnpm|yarn|bun) (?:run )?(?:test|vet|build)|"
    r"git (?:-C \S+ )?(?:add|blame|commit|diff|grep|log|ls-files|show|status))(?:\s|$)"
)
_ONLY_USED = re.compile(
    r"(?:^|[;&|] {0,4})(?:(?:bash|sh|python[\d.]*|node|tsx|ruby|source|cp)(?: -[abd-z]++)*+ |\.?/)[\w./~-]+"
)
"""A script that is run, or a file that is copied."""
_IN_PLACE = re.compile(r"\b(?:sed|perl|awk)\b.*\s(?:-[a-zA-Z]*i|--in-place)|\s--(?:write|fix)\b|\s-(?:exec|delete)\b")
_NAMES_NO_FILE = re.compile(r"[*$]|\{\}|\s\.(?:\s|$)|\bxargs\b|/(?:\s|$)|--(?:write|fix)\s*$")
_REWRITES_THE_TREE = re.compile(
    r"git (?:-C \S+ )?(?:(?:checkout|switch|restore)(?! -[bBc]\b| --staged|.*\.\w+\s*$)|reset --hard|"
    r"stash(?! list| show)|pull|merge(?!-)|rebase|apply|am\b|revert|cherry-pick)|patch\b|"
    r"(?:black|isort|gofmt|(?:ruff|cargo|go|dotnet) f(?:orma|m)t|"
    r"(?:npm|pnpm|yarn|bun|make) (?:run )?\S*(?:format|fmt|fix))\b(?!.*--check)"
)
_NAME = re.compile(r"[\w.+@~-]+")
_HEREDOC = re.compile(r"""<<-? {0,4}["']?(\w{1,40})""")
_SHELL_WORD = re.compile(r""">>?|[;|&\n()<]|(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|[^\s'"\\;|&<>()])++""", re.DOTALL)
_PATCHED = re.compile(r"^\*\*\* (?:Update|Add|Delete) File: (.{1,300})", re.MULTILINE)
_MAY_WRITE = re.compile(r">|\b(?:sed|perl|tee|mv|cp|rm|touch)\b")


def _per_action(compute: Callable[[Action], T]) -> Callable[[Action], T]:
    """Every plan asks about every call again. The answer is kept as long as the action, and so its message, lives."""
    known: WeakKeyDictionary[Action, T] = WeakKeyDictionary()

    @wraps(compute)
    def remembered(action: Action) -> T:
        if action not in known:
            known[action] = compute(action)
        return known[action]

    return remembered


def normal_path(path: str) -> str:
    return posixpath.normpath(path.strip().removeprefix("file://").replace("\\", "/"))


def _names_in(text: str) -> list[str]:
    return [word.rstrip(".+@~-") for word in _NAME.findall(text.casefold())]


def name_of(path: str) -> str:
    """The last word of the file's name, by which a text that mentions the file is recognised."""
    return "".join(_names_in(path[-_PROGRAM_CHARS:])[-1:])


@dataclass(frozen=True)
class Changes:
    """The files that a call may have changed. Call it with a path to ask about one."""

    names: frozenset[str] = frozenset()
    path: str = ""
    """If the call gave a path, only other spellings of that path."""
    is_everything: bool = False

    def __call__(self, path: str) -> bool:
        if not self.path:
            return self.is_everything or name_of(path) in self.names
        # We do not know a tool's working folder, so `src/a.py` may be `/project/src/a.py`.
        shorter, longer = sorted((each.lstrip("~/.").casefold() for each in (path, self.path)), key=len)
        return longer == shorter or longer.endswith((f"/{shorter}", f"/.{shorter}"))


def _programs(command: str) -> tuple[list[str], list[str]]:
    """The simple commands in it, without their quoted text, and each again without what only launches it."""
    plain = _QUOTED.sub("''", _HARMLESS_REDIRECT.sub("", command[:_SCANNED_CHARS]))
    parts = [part[:_PROGRAM_CHARS] + (">" if ">" in part else "") for part in _COMMANDS.split(plain) if part.strip()]
    return parts, [_LAUNCHERS.sub("", part) for part in parts]


@_per_action
def only_looks(action: Action) -> bool:
    """Whether the call only shows what is in files, so that the word "error" in its output reports none."""
    if action.kind != "shell":
        return action.kind in ("search", "read")
    parts, programs = _programs(action.target[:_PROGRAM_CHARS])
    writes = any(">" in program for program in programs) or any(map(_IN_PLACE.search, parts))
    return not writes and all(map(_ONLY_LOOKS.match, programs))


@_per_action
def unfollowed_changes(action: Action) -> Changes | None:
    """What the call may have changed, besides its own target. None if it can have changed nothing."""
    if action.kind in ("write", "edit"):
        path = normal_path(action.target)
        return Changes(frozenset([name_of(path)]), path)
    if action.kind == "other":  # A patch tool, a script, a move or a sub-agent: any that is told of the file.
        return Changes(frozenset(_names_in("\n".join(strings_in(action.call["args"]))[:_SCANNED_CHARS])))
    if action.kind != "shell":
        return None
    parts, programs = _programs(action.target)
    in_place = list(filter(_IN_PLACE.search, parts))
    if any(map(_REWRITES_THE_TREE.match, programs)) or any(map(_NAMES_NO_FILE.search, in_place)):
        return Changes(is_everything=True)
    if not in_place and all(_ONLY_READS.match(program) and ">" not in program for program in programs):
        return None
    return Changes(frozenset(_names_in(_ONLY_USED.sub("", action.target[:_SCANNED_CHARS]))))


@_per_action
def files_written(action: Action) -> list[str]:
    """The files that a command or a patch plainly writes, moves or removes. What a script does is not seen."""
    if action.kind == "other":
        return [path for text in strings_in(action.call["args"]) for path in _PATCHED.findall(text[:_SCANNED_CHARS])]
    if action.kind != "shell":
        return []
    command = action.target[:_SCANNED_CHARS]
    paths: list[str] = _PATCHED.findall(command)
    words: list[str] = []
    for word in [*_SHELL_WORD.findall(_without_documents(command)), ";"] if _MAY_WRITE.search(command) else ():
        if word in (";", "|", "&", "\n", "(", ")"):
            paths += _written_by(words)
            words = []
        else:
            words.append(word)
    paths = [path.strip("'\"") for path in paths]
    return [path for path in paths if path and not path.startswith("/dev/") and not set(path) & set("$`{\n")]


def _without_documents(command: str) -> str:
    """Without the text of here-documents, which is data and no command."""
    kept = []
    end = None
    for line in command.split("\n"):
        if end is None:
            kept.append(line)
            opened = _HEREDOC.search(line)
            end = opened[1] if opened else None
        elif line.strip() == end:
            end = None
    return "\n".join(kept)


def _written_by(words: Sequence[str]) -> Iterator[str]:
    if words[:1] in (["[["], ["test"]):
        return
    arguments = []
    for before, word, after in zip(["", *words], words, [*words[1:], ""], strict=False):
        if before in (">", ">>"):
            yield word
        elif word not in (">", ">>", "<") and before != "<" and not (word.isdigit() and after.startswith(">")):
            arguments.append(word)
    program, *rest = _LAUNCHERS.sub("", " ".join(word.replace(" ", "\0") for word in arguments)).split(" ")
    if program == "git" and rest[:1] in (["mv"], ["rm"]):
        program, *rest = rest
    names = [word.replace("\0", " ") for word in rest if not word.startswith("-") and word not in ("''", '""')]
    if program in ("tee", "mv", "rm", "touch"):
        yield from names
    elif program == "cp":
        yield from names[-1:]
    elif program in ("sed", "perl") and _IN_PLACE.search(" ".join([program, *rest])[:_PROGRAM_CHARS]):
        scripts = sum(1 for word in rest if word in ("-e", "-f", "-pe"))
        yield from names[max(scripts, 1) :]
