"""Reading text files as people save them, and writing them so that no reader sees half."""

import codecs
import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from turngraph.errors import InputError

MAX_FILE_BYTES = 10_000_000
_WIDE_ENCODINGS = ["utf_16", "utf_16_le", "utf_16_be", "utf_32"]
_NARROW_ENCODINGS = ["utf_16", "cp1252", "cp1250", "cp1251", "gb18030", "big5", "cp932", "cp949"]
_MAX_CHAOS = 0.2
"""From this score on, charset_normalizer takes a text for garbled."""

Warn = Callable[[str], None]


class Encoding(NamedTuple):
    name: str
    is_guess: bool


def detect_encoding(data: bytes) -> Encoding:
    with suppress(UnicodeDecodeError):  # The library takes some short texts in valid UTF-8 for other encodings.
        if "\0" not in data.decode().rstrip("\0"):
            return Encoding("utf_8", is_guess=False)
    if data.startswith(codecs.BOM_UTF8):  # After one stray byte, the library would ignore the mark.
        return Encoding("utf_8", is_guess=True)
    # Offered every encoding, it takes some text with no NUL byte for UTF-16.
    candidates = _WIDE_ENCODINGS if b"\0" in data else _NARROW_ENCODINGS
    matches = from_bytes(data, cp_isolation=candidates, preemptive_behaviour=False)
    if any("cp1252" in match.could_be_from_charset for match in matches):  # One quotation mark fits any of them.
        return Encoding("cp1252", is_guess=True)
    if (best := matches.best()) is None:
        return Encoding("utf_8", is_guess=True)
    name = best.encoding
    if name in ("utf_16", "utf_32"):  # With its byte order in its name, the text encodes back to the same bytes.
        name += "_le" if data.startswith(codecs.BOM_UTF16_LE) else "_be"
    return Encoding(name, is_guess=not name.startswith("utf") or best.chaos >= _MAX_CHAOS)


def decode(data: bytes, source: object, warn: Warn | None = None) -> str:
    """Text with Unix line ends and no byte order mark. A guess at its encoding is an error unless `warn` reports it."""
    encoding = detect_encoding(data)
    text = data.decode(encoding.name, "replace").lstrip("\ufeff").rstrip("\x00\x1a")
    if "\x00" in text:
        raise InputError(f"{source}: holds NUL bytes, so it is binary or mixes UTF-16 with another encoding")
    if encoding.is_guess and warn:
        warn(f"{source}: was read as {encoding.name}, which may show some characters wrongly; save it as UTF-8")
    elif encoding.is_guess and not encoding.name.startswith(("utf_16", "utf_32")):
        raise InputError(f"{source}: is not UTF-8 or UTF-16; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_bytes(path: Path, limit: int = MAX_FILE_BYTES) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):  # opening a pipe would wait for ever
            raise InputError(f"{path}: is not a regular file")
        if status.st_size > limit:
            raise InputError(f"{path}: is {status.st_size:,} bytes, over the limit of {limit:,}")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def read_text(path: Path, limit: int = MAX_FILE_BYTES, warn: Warn | None = None) -> str:
    return decode(read_bytes(path, limit), path, warn)


def write_atomically(path: Path, text: str) -> None:
    path = path.resolve()  # a link to a file kept elsewhere stays a link
    path.parent.mkdir(parents=True, exist_ok=True)
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    draft = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(stat.S_IMODE(path.stat().st_mode))
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
