"""`write_file` and `edit_file`. A file keeps its encoding, line ends and mode, and is never left half written."""

import re
import threading
import uuid
from typing import NamedTuple
from weakref import WeakKeyDictionary

from cachetools import cached
from langchain_core.tools import ToolException

from turngraph.backends import Backend
from turngraph.textfiles import MAX_FILE_BYTES
from turngraph.tools.file_lines import in_shell, output_of, start_of, text_encoding
from turngraph.tools.scope import CallScope, builtin, current_call
from turngraph.tools.text import TEXT

_BYTE_ORDER_MARK = "\ufeff"
_LINE_END = re.compile(r"\r\n|\n")
# The draft starts as a copy, which gives it the file's mode. A link stays a link, since its target is what is replaced.
_WRITE = """\
mkdir -p "$(dirname {file})" || exit
target={file}; [ ! -L "$target" ] || target=$(readlink -f "$target") || exit
draft="$(dirname "$target")/.turngraph-draft.{name}"; trap 'rm -f "$draft"' EXIT
[ ! -e "$target" ] || {{ [ -w "$target" ] && cp -p "$target" "$draft"; }} || {{ echo "cannot be written"; exit 1; }}
cat > "$draft" && [ $(wc -c < "$draft") -eq {size} ] && mv -f "$draft" "$target\""""


class _File(NamedTuple):
    text: str = ""
    """With its own line ends, and without its byte order mark."""
    encoding: str = "utf_8"
    mark: str = ""

    @property
    def has_only_cr(self) -> bool:
        return "\r" in self.text and "\n" not in self.text

    def with_line_ends(self, text: str, near: int = 0) -> str:
        """The text with the line end that the file has at the offset `near`."""
        if self.has_only_cr:
            return _LINE_END.sub("\r", text)
        found = _LINE_END.search(self.text, near) or _LINE_END.search(self.text)
        return _LINE_END.sub(found[0], text) if found else text


@builtin(why_ask=lambda _: TEXT["ask_change_file"])
def write_file(path: str, content: str) -> str:
    scope = current_call()
    with _lock_of(scope.backend):
        exists = scope.run_command(f"[ -e {in_shell(path)} ]").exit_code == 0
        file = _read(scope, path) if exists else _File()
        _write(scope, path, file._replace(text=file.with_line_ends(content)))
    return f"{'Replaced' if exists else 'Created'} {path}."


@builtin(why_ask=lambda _: TEXT["ask_change_file"])
def edit_file(path: str, old_text: str, new_text: str) -> str:
    scope = current_call()
    with _lock_of(scope.backend):
        file = _read(scope, path)
        start, stop, line = _place_of(old_text.replace("\r\n", "\n"), file, path)
        text = file.text[:start] + file.with_line_ends(new_text, near=start) + file.text[stop:]
        _write(scope, path, file._replace(text=text))
    return f"Edited {path} at line {line}."


@cached(WeakKeyDictionary(), key=lambda backend: backend, lock=threading.Lock())
def _lock_of(backend: Backend | None) -> threading.Lock:
    """The calls of a round run at once, and of two edits to one file, the second must see the first."""
    return threading.Lock()


def _place_of(old_text: str, file: _File, path: str) -> tuple[int, int, int]:
    """Where the text starts and stops in the file, and its line. The model quotes Unix line ends."""
    own = file.text.replace("\r", "\n") if file.has_only_cr else file.text
    shown = own.replace("\r\n", "\n")
    if not old_text:
        raise ToolException("nothing was changed, because old_text is empty")
    start = shown.find(old_text)
    if start < 0:
        differs_in_space = old_text.strip() and "".join(old_text.split()) in "".join(shown.split())
        advice = "it is there with other spaces or indentation" if differs_in_space else "read the file again"
        raise ToolException(f"nothing was changed, because old_text is not in {path}; {advice}")
    line = shown.count("\n", 0, start) + 1
    if (second := shown.find(old_text, start + 1)) >= 0:
        lines = f"{line} and {shown.count(chr(10), 0, second) + 1}"
        raise ToolException(
            f"nothing was changed, because old_text occurs more than once in {path}, first at lines {lines}; "
            "quote more of what is around it"
        )
    return _own_offset(own, shown, start), _own_offset(own, shown, start + len(old_text)), line


def _own_offset(own: str, shown: str, offset: int) -> int:
    lines_before = shown.count("\n", 0, offset)
    column = offset - (shown.rfind("\n", 0, offset) + 1)
    return len(own) - len(own.split("\n", lines_before)[-1]) + column


def _read(scope: CallScope, path: str) -> _File:
    data = start_of(scope, path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ToolException(f"{path}: is over the limit of {MAX_FILE_BYTES:,} bytes, so it was not changed")
    encoding = text_encoding(path, data).name
    text = data.decode(encoding, "surrogateescape")
    if text.encode(encoding, "surrogateescape") != data:
        raise ToolException(f"{path}: was not changed, because saving it as {encoding} would alter other text in it")
    mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
    return _File(text.removeprefix(mark), encoding, mark)


def _write(scope: CallScope, path: str, file: _File) -> None:
    try:
        data = (file.mark + file.text).encode(file.encoding, "surrogateescape")
    except UnicodeEncodeError as error:
        character = ascii(error.object[error.start])
        raise ToolException(
            f"{path}: was not changed, because its encoding, {file.encoding}, lacks {character}"
        ) from None
    if not path or path.endswith("/"):
        raise ToolException("path must name a file")
    command = _WRITE.format(file=in_shell(path), name=uuid.uuid4().hex, size=len(data))
    if scope.backend:
        output_of(scope.backend.run(command, data, scope.settings.command_timeout_seconds), path)
