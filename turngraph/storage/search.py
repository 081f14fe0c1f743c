"""BM25 search in memory, through SQLite FTS5, for text in any script."""

import re
import sqlite3
import threading
import unicodedata
from collections.abc import Iterable, Sequence

import sqlite_utils

MAX_QUERY_CHARS = 2000
MAX_QUERY_TERMS = 64

_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\uf900-\ufaff"
_UNSPACED_RUN = re.compile(f"[{_UNSPACED}]+")
_CAMEL_JOINT = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CAMEL_WORD = re.compile(r"\b[A-Za-z0-9]{0,40}(?:[a-z][A-Z]|[A-Z]{2}[a-z]{2})[A-Za-z0-9]{0,40}\b")
_MARKS = re.compile(
    r"[\s!-/:-@\[-`{-~\x00-\x1f\xa1\xab\xbb\xbf\u060c\u061b\u061f\u0964\u0965\u2000-\u206f\u3000-\u303f]+"
)
_ESCAPES = re.compile(r"(?<!\\)(?:\\++u[0-9a-fA-F]{4})++")
_VOWEL_POINTS = re.compile(
    "[\u0640" + "".join(char for char in map(chr, range(0x591, 0x740)) if unicodedata.combining(char)) + "]"
)
"""Arabic and Hebrew words are written with or without these."""
_FUNCTION_WORDS = frozenset(
    "a about am an and any are as at be been but by can could did do does for from had has have how i if in into is it "  # noqa: SIM905
    "its m me my of on or our please s should so some such t than that the their them then there these they this those "
    "to us was we were what when where which while who why will with would you your".split()
)


def _pairs(match: re.Match[str]) -> str:
    """Scripts written without spaces are indexed as overlapping pairs of characters, and as single ones."""
    run = match[0]
    return f" {' '.join(run[i : i + 2] for i in range(len(run) - 1))} {' '.join(run)} "


def _unescaped(escapes: re.Match[str]) -> str:
    return bytes.fromhex(escapes[0].replace("\\", "").replace("u", "")).decode("utf-16-be", errors="replace")


def searchable(text: str) -> str:
    """`getUser_id` becomes `getUser get User id`, so that the whole and its parts both match."""
    if "\\u" in text:  # as JSON writes any letter that is not ASCII
        text = _ESCAPES.sub(_unescaped, text)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text.encode(errors="replace").decode())
        text = _UNSPACED_RUN.sub(_pairs, _VOWEL_POINTS.sub("", text))
    return _CAMEL_WORD.sub(lambda word: f"{word[0]} {_CAMEL_JOINT.sub(' ', word[0])}", text.replace("_", " "))


def words_in(text: str) -> list[str]:
    """In lower case, with no punctuation left that FTS5 could read as syntax."""
    return _MARKS.sub(" ", searchable(text)).lower().split()


def terms_of(query: str, times: int = 1) -> list[str]:
    """The words to search for. Repeats stay: they count.

    A query that is a stretch of conversation may be several `times` as long as one that was typed.
    """
    words = words_in(query[: MAX_QUERY_CHARS * times])
    return ([word for word in words if word not in _FUNCTION_WORDS] or words)[: MAX_QUERY_TERMS * times]


class TextIndex:
    """Numbered rows of text. Only the index is held; the caller keeps the text."""

    def __init__(self, weights: Sequence[float] = (1.0,)) -> None:
        self._db = sqlite_utils.Database(sqlite3.connect(":memory:", check_same_thread=False), execute_plugins=False)
        self._lock = threading.Lock()
        self._weights = weights
        self._columns = ", ".join(f"c{number}" for number in range(len(weights)))
        tokenizer = "porter unicode61 remove_diacritics 2 categories 'L* N* Co M*'"
        self._db.execute(f"CREATE VIRTUAL TABLE docs USING fts5({self._columns}, content='', tokenize=\"{tokenizer}\")")

    def add(self, rows: Iterable[tuple[int, Sequence[str]]]) -> None:
        sql = f"INSERT INTO docs (rowid, {self._columns}) VALUES (?{', ?' * len(self._weights)})"
        with self._lock, self._db.atomic():
            self._db.conn.executemany(sql, ((number, *map(searchable, texts)) for number, texts in rows))

    def search(self, phrases: Sequence[str], limit: int) -> list[tuple[int, float]]:
        """(row, score) for the rows that hold any of the phrases, best first."""
        if not phrases:
            return []
        score = f"-bm25(docs, {', '.join(map(str, self._weights))})"
        sql = f"SELECT rowid, {score} AS score FROM docs WHERE docs MATCH ? ORDER BY score DESC, rowid LIMIT ?"
        match = " OR ".join('"' + phrase.replace('"', '""') + '"' for phrase in phrases)
        with self._lock:
            return self._db.execute(sql, (match, limit)).fetchall()
