"""`read_file`: a page of numbered lines, which says what it leaves out and how to reach it."""

from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import PurePosixPath
from typing import Any

from turngraph.prompt.folders import holds_credentials, why_private
from turngraph.prompt.guidance import manual_pages
from turngraph.tools.budgets import Budget
from turngraph.tools.file_lines import FileLines, Line, in_shell
from turngraph.tools.scope import builtin, current_call
from turngraph.tools.text import TEXT

_NOTES = Budget(200, 70)
"""Room for the notes on cut lines, on the encoding and on the file's length."""
# The project's root and the file's real path, between NULs, since a backend may print warnings of its own.
_LOCATE = """\
[ -e {file} ] || exit 0
here=$(pwd -P); root=$here
while [ -n "$root" ] && [ ! -e "$root/.git" ]; do root=${{root%/*}}; done
printf '\\0%s\\0' "${{root:-$here}}" && readlink -f {file} && printf '\\0'"""


def _why_ask(arguments: Mapping[str, Any]) -> str:
    """Links are followed on the backend, where the file is."""
    path = str(arguments.get("path", ""))
    code, output = current_call().run_command(_LOCATE.format(file=in_shell(path)))
    fields = output.decode(errors="replace").split("\0")
    if code == 0 and len(fields) == 1:  # There is no such file, as the tool will say.
        return ""
    if code or len(fields) != 4:
        return TEXT["ask_unresolved_file"]
    target = PurePosixPath(fields[2].removesuffix("\n"))
    if str(target) in map(str, manual_pages()):
        return ""
    why = why_private(target, PurePosixPath(fields[1]))
    if not why and holds_credentials(PurePosixPath(PurePosixPath(path).name)):
        why = f"it is linked to as {path}, a name for credentials"
    return TEXT["ask_private_file"].format(path=target, why=why) if why else ""


@builtin(pages_itself=True, why_ask=_why_ask)
def read_file(path: str, offset: int = 1, limit: int = 0, start_column: int = 1) -> str:
    scope = current_call()
    settings = scope.settings
    first = max(offset, 1)
    start = max(start_column, 1) - 1
    budget = scope.page.less(_NOTES)
    count = min(limit, settings.max_lines) if limit > 0 else settings.max_lines
    file = FileLines(scope, path)
    lines = file.read(first, start, max(budget.chars, 1) if start else settings.max_line_length)
    fetched = _enough_for(budget, islice(lines, 1 if start else count))
    if not fetched:
        return "(the file is empty)" if first == 1 else f"(there is no line {first}: the file has {file.length()})"
    if start and start >= fetched[0].length:
        return f"(line {first} has only {fetched[0].length:,} characters)"
    shown = _fitted(fetched, first, start, budget)
    page = _numbered(shown, first, start)
    if cut := [(n, line) for n, line in enumerate(shown, first) if _rest_of(line, start)]:
        number, line = cut[0]
        page = f"{TEXT['lines_cut'].format(offset=number, column=start + len(line.text) + 1)}\n{page}"
        if not start:
            message = f"read_file cut lines of {path} to {len(line.text):,} characters"
            scope.emit({"type": "truncation", "reason": "tool_output", "message": message})
    encoding = file.encoding.name.upper().replace("_", "-")
    if file.has_escapes and "\\x" in page:
        page += f"\n{TEXT['escaped_bytes'].format(encoding=encoding)}"
    elif file.encoding.is_guess and encoding != "UTF-8" and not page.isascii():
        page += f"\n{TEXT['guessed_encoding'].format(encoding=encoding)}"
    if len(shown) < len(fetched) or (not start and next(lines, None)):
        page += f"\n{TEXT['more_lines'].format(offset=first + len(shown), length=file.length())}"
    return page


def _enough_for(budget: Budget, lines: Iterable[Line]) -> list[Line]:
    taken = []
    chars = 0
    for line in lines:
        taken.append(line)
        if (chars := chars + len(line.text)) > budget.chars:
            break
    return taken


def _fitted(lines: list[Line], first: int, start: int, budget: Budget) -> list[Line]:
    """The lines that fit whole. If not even one does, as much of it as fits."""
    numbered = _numbered(lines, first, start)
    page = budget.prefix_of(numbered)
    if page == numbered:
        return lines
    return lines[: page.count("\n")] or [lines[0]._replace(text=budget.prefix_of(lines[0].text))]


def _numbered(lines: list[Line], first: int, start: int) -> str:
    return "\n".join(f"{n}\t{line.text}{_rest_of(line, start)}" for n, line in enumerate(lines, first))


def _rest_of(line: Line, start: int) -> str:
    """The mark for what follows the shown part of a line, if anything does."""
    chars = line.length - start - len(line.text)
    if not line.is_measured:
        return TEXT["line_cut_unmeasured"].format(chars=chars)
    return TEXT["line_cut"].format(chars=chars) if chars else ""
