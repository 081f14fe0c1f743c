"""The lines of a file behind the backend, fetched in pieces so that neither a file nor a line is held whole."""

import codecs
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from langchain_core.tools import ToolException

from turngraph.backends import TIMED_OUT, CommandResult
from turngraph.textfiles import Encoding, detect_encoding
from turngraph.tools.scope import CallScope

FETCH_BYTES = 4_000_000
MAX_SCAN_BYTES = 100_000_000
_SAMPLE_CHARS = 8192
_READ_START = """\
if [ -f {file} ]; then head -c {size} < {file}; exit
elif [ -d {file} ]; then echo "is a folder"
elif [ -e {file} ]; then echo "is a pipe, socket or device, not a regular file"
elif [ -L {file} ]; then echo "is a link that leads to no file"
elif LC_ALL=C ls -d -- {file} 2>&1 | grep -q "Permission denied$"; then echo "permission denied"
else echo "no such file"
fi; exit 1"""


class Line(NamedTuple):
    text: str
    """The part that was asked for."""
    length: int
    is_measured: bool = True
    """False if the scan stopped inside the line, which is then at least `length` long."""


class FileLines:
    def __init__(self, scope: CallScope, path: str) -> None:
        self._scope = scope
        self._path = path
        self._file = in_shell(path)
        self._start = start_of(scope, path, FETCH_BYTES)
        self.encoding = text_encoding(path, _whole_characters(self._start))
        self.has_escapes = False
        """Whether bytes that are not text were met, and spelled out."""
        self._is_unfinished = False
        sample = self._start.decode(self.encoding.name, "replace")
        self._ends_lines_with_cr = "\r" in sample[:-1] and "\n" not in sample
        is_wide = len("\n".encode(self.encoding.name)) > 1
        self._can_seek = len(self._start) == FETCH_BYTES and not is_wide and not self._ends_lines_with_cr

    def read(self, first: int, start: int, chars: int) -> Iterator[Line]:
        """The lines from number `first` on. Of each, `chars` characters are kept, after the first `start`."""
        skip = 0 if self._can_seek else first - 1
        text = ""
        length = 0
        for piece in self._pieces(first if self._can_seek else 1):
            parts = piece.split("\n")
            for index in range(skip, len(parts)):
                text += parts[index][max(start - length, 0) : max(start + chars - length, 0)]
                length += len(parts[index])
                if index < len(parts) - 1:
                    yield Line(text, length)
                    text = ""
                    length = 0
            skip = max(skip - (len(parts) - 1), 0)
        if self._is_unfinished and (skip or (start and not text)):
            raise ToolException(f"{self._path}: that place is past the limit of {MAX_SCAN_BYTES:,} bytes for one read")
        if length or self._is_unfinished:
            yield Line(text, length, not self._is_unfinished)

    def length(self) -> str:
        """In lines where they can be counted quickly, and otherwise in bytes."""
        if len(self._start) < FETCH_BYTES:
            text = "".join(self._pieces(1))
            lines = len(text.removesuffix("\n").split("\n")) if text else 0
        elif (size := self._number(f"wc -c < {self._file}")) <= MAX_SCAN_BYTES and self._can_seek:
            lines = self._number(f"LC_ALL=C grep -a -c '' < {self._file}")
        else:
            return f"{size:,} bytes"
        return "1 line" if lines == 1 else f"{lines:,} lines"

    def _number(self, command: str) -> int:
        return int(self._fetch(command).split()[-1])

    def _pieces(self, first: int) -> Iterator[str]:
        """The text from line `first` on, with Unix line ends. The lines before it are skipped on the far side."""
        source = f"tail -n +{first} < {self._file} 2>/dev/null | tail" if first > 1 else f"< {self._file} tail"
        decoder = codecs.getincrementaldecoder(self.encoding.name)()
        held = ""
        for position in range(0, MAX_SCAN_BYTES, FETCH_BYTES):
            is_start = position == 0 and first == 1
            command = f"{source} -c +{position + 1} 2>/dev/null | head -c {FETCH_BYTES}"
            data = self._start if is_start else self._fetch(command)
            is_last = len(data) < FETCH_BYTES
            text = held + self._decoded(decoder, data, is_last)
            held = "\r" if text.endswith("\r") and not is_last else ""  # The next piece may start with its "\n".
            text = text.removesuffix(held).lstrip("\ufeff" if is_start else "").replace("\r\n", "\n")
            yield text.replace("\r", "\n") if self._ends_lines_with_cr else text
            if is_last:
                return
        self._is_unfinished = True

    def _decoded(self, decoder: codecs.IncrementalDecoder, data: bytes, is_last: bool) -> str:
        try:
            text = decoder.decode(data, is_last)
        except UnicodeDecodeError:
            decoder.errors = "backslashreplace"
            self.has_escapes = True
            text = decoder.decode(data, is_last)
        self.has_escapes |= "\0" in text
        return text.replace("\0", "\\x00")

    def _fetch(self, command: str) -> bytes:
        return output_of(self._scope.run_command(command), self._path)


def in_shell(path: str) -> str:
    """The path as one word of a command, which no program takes for an option."""
    if path[:2] in ("~", "~/"):
        return f'"$HOME"/{shlex.quote(path[2:])}'
    return shlex.quote(f"./{path}" if path.startswith("-") else path)


def start_of(scope: CallScope, path: str, size: int) -> bytes:
    """The first `size` bytes of a regular file."""
    return output_of(scope.run_command(_READ_START.format(file=in_shell(path), size=size)), path)


def output_of(result: CommandResult, path: str) -> bytes:
    if result.exit_code == TIMED_OUT:
        raise ToolException(f"{path}: it took too long")
    if result.exit_code:
        raise ToolException(f"{path}: {result.output[-300:].decode(errors='replace').strip()}")
    return result.output


def text_encoding(path: str, data: bytes) -> Encoding:
    encoding = detect_encoding(data)
    if "\0" in data.decode(encoding.name, "replace")[:_SAMPLE_CHARS]:
        raise ToolException(f"{path}: holds NUL bytes, so it is binary or mixes UTF-16 with another encoding")
    return encoding


def _whole_characters(start: bytes) -> bytes:
    """The first piece of a large file may end inside a character, which would hide its encoding."""
    if len(start) < FETCH_BYTES:
        return start
    best = start
    for dropped in range(4):
        cut = start[: len(start) - dropped]
        encoding = detect_encoding(cut)
        if not encoding.is_guess:
            return cut
        if encoding.name.startswith(("utf_16", "utf_32")):
            best = cut
    return best
