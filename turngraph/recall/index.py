"""The search index. It is only a cache: any worker rebuilds it from the transcript and the store."""

import threading
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

from turngraph.compression.logs import log_error
from turngraph.compression.redaction import Redactor
from turngraph.compression.text import call_line
from turngraph.errors import StorageError
from turngraph.recall.entries import CALL_CHARS, Entry, length_of, span_of
from turngraph.recall.terms import Term, WordForms, terms_for
from turngraph.state.caches import ThreadCache
from turngraph.storage.results import PIECE_CHARS
from turngraph.storage.search import TextIndex, searchable
from turngraph.storage.shelf import Shelf
from turngraph.storage.vectors import Matrix, Vectors

PASSAGE_CHARS = 2048
OVERLAP_CHARS = 200
EMBEDDED_PASSAGES = 8
"""Of one message. The rest of a very long result is found by its words alone."""
MEANING_WEIGHT = 0.7
"""What the nearest passage by meaning gains, where the best match by words scores 1."""
_NEAREST = 40
_CACHED_THREADS = 32
_PHRASE_CHARS = 200


class Match(NamedTuple):
    score: float
    key: str
    offset: int
    words: int
    """How many of the query's different words the passage holds."""


class Index:
    """It grows by the messages that are new at each search."""

    def __init__(self, own_threads: Collection[str]) -> None:
        self._lock = threading.Lock()
        self._text = TextIndex()
        self._searched = set(own_threads)
        self._forms = WordForms()
        self._passages: list[tuple[str, int]] = []
        self._keys: set[str] = set()
        self._waiting: dict[int, str] = {}
        self._embedded: list[int] = []
        self._matrix: Matrix | None = None
        self.threads: dict[str, Any] = {}
        """For the index of a user's threads: what was last read of each."""

    @property
    def thread_ids(self) -> set[str]:
        """Every thread that has rows here, also one that the last search left out."""
        return {*self._searched, *self.threads}

    def search(
        self, entries: Mapping[str, Entry], shelf: Shelf, query: str, vectors: Vectors | None, redact: Redactor
    ) -> tuple[list[Match], list[Term]]:
        """Best first. Only `entries` can match: the index may also hold messages of a fork that was abandoned."""
        with self._lock:
            self._searched = self.thread_ids
            new = [entry for key, entry in entries.items() if key not in self._keys]
            self._text.add(row for entry in new for row in self._rows(entry, shelf, redact if vectors else None))
            self._keys.update(entry.key for entry in new)
            scores, words, terms = self._by_words(entries, query)
            if vectors:
                for row, score in self._by_meaning(entries, query, vectors, redact).items():
                    scores[row] = scores.get(row, 0) + MEANING_WEIGHT * score
            ranked = sorted(scores.items(), key=lambda pair: (-pair[1], pair[0]))
            return [Match(score, *self._passages[row], words[row]) for row, score in ranked], terms

    def _rows(self, entry: Entry, shelf: Shelf, redact: Redactor | None) -> Iterator[tuple[int, list[str]]]:
        for base in range(0, max(length_of(entry.message), 1), PIECE_CHARS):
            try:
                piece = span_of(entry.message, shelf, base, base + PIECE_CHARS + OVERLAP_CHARS)
            except StorageError:  # The other results are still worth searching.
                return
            for start in range(0, min(max(len(piece), 1), PIECE_CHARS), PASSAGE_CHARS):
                row = len(self._passages)
                text = piece[start : start + PASSAGE_CHARS + OVERLAP_CHARS]
                if entry.call and not base + start:
                    text = f"{entry.call_text}\n{text}"
                self._passages.append((entry.key, base + start))
                self._forms.add(text)
                if redact and base + start < EMBEDDED_PASSAGES * PASSAGE_CHARS and text.strip():
                    self._waiting[row] = _redacted_passage(entry, piece, start, redact)
                yield row, [text]

    def _by_words(self, entries: Mapping[str, Entry], query: str) -> tuple[dict[int, float], Counter[int], list[Term]]:
        def rows_with(phrase: str) -> dict[int, float]:
            return {row: score for row, score in self._text.search([phrase], -1) if self._passages[row][0] in entries}

        terms = terms_for(query, rows_with, self._forms)
        scores = rows_with(searchable(query[:_PHRASE_CHARS]).replace("\0", " ")) if len(terms) > 1 else {}
        words: Counter[int] = Counter()
        for term in terms:
            for row, score in term.scores.items():
                scores[row] = scores.get(row, 0) + score
                words[row] += term.words
        best = max(scores.values(), default=1) or 1
        return {row: score / best for row, score in scores.items()}, words, terms

    def _by_meaning(
        self, entries: Mapping[str, Entry], query: str, vectors: Vectors, redact: Redactor
    ) -> dict[int, float]:
        """From 1 for the nearest passage to 0 for the last of those considered, since each model has its own scale."""
        try:
            if self._waiting:
                self._matrix = vectors.appended(self._matrix, list(self._waiting.values()))
                self._embedded += self._waiting
                self._waiting = {}
            among = [at for at, row in enumerate(self._embedded) if self._passages[row][0] in entries]
            if not among or self._matrix is None:
                return {}
            nearest = vectors.nearest(query, self._matrix, among, _NEAREST)
        except Exception as error:  # noqa: BLE001 - any provider's
            log_error("the embedding model failed, so the search is by words alone", error, redact)
            return {}
        high = nearest[0][1]
        low = nearest[-1][1] if len(nearest) > 1 else 0
        return {self._embedded[at]: (near - low) / (high - low) for at, near in nearest if near > low}


def _redacted_passage(entry: Entry, text: str, start: int, redact: Redactor) -> str:
    """Redacted together with the text around it, since a piece of a private key does not look like one."""
    whole = redact(text[: (EMBEDDED_PASSAGES + 4) * PASSAGE_CHARS])
    moved = len(redact(text[:start]))
    call = f"{call_line(entry.call, redact, CALL_CHARS)}\n" if entry.call and not start else ""
    return call + whole[moved : moved + PASSAGE_CHARS]


class RecallIndexes:
    """The indexes that were used last, by thread, or by user for a search of other threads."""

    def __init__(self) -> None:
        self._indexes: ThreadCache[Index] = ThreadCache(_CACHED_THREADS)

    def of(self, kind: str, name: str) -> Index:
        index = self._indexes.get((kind, name)) or Index([name] if kind == "thread" else [])
        self._indexes.put((kind, name), index)
        return index
