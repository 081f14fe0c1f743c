"""From matches to the text that the model reads: the best passages that fit a budget, each with its neighbours."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from turngraph.compression.redaction import Redactor
from turngraph.compression.text import call_line
from turngraph.errors import StorageError
from turngraph.models.tokens import CHARS_PER_TOKEN, count_text
from turngraph.recall.entries import CALL_CHARS, Entry, length_of, span_of
from turngraph.recall.index import OVERLAP_CHARS, PASSAGE_CHARS, Index, Match
from turngraph.state.messages import media_of
from turngraph.storage.search import terms_of
from turngraph.storage.shelf import Shelf

if TYPE_CHECKING:
    from turngraph.storage.vectors import Vectors

NEIGHBOUR_SHARES = {1: 0.5, -1: 0.3, 2: 0.2, -2: 0.15}
"""The part of a message's score that passes to those near it. An answer seldom repeats the words of its question."""
WHOLE_CHARS = 1200
SNIPPET_CHARS = 600
HITS_PER_MESSAGE = 2
_LEAD_CHARS = 120
_SPREADING = 100
_CANDIDATES = 150


class _Hit(NamedTuple):
    score: float
    entry: Entry
    offset: int


class _Passage(NamedTuple):
    score: float
    entry: Entry
    who: str
    where: str
    """How `read_result` opens the rest. Empty if there is no more to it."""
    text: str

    def follows(self, other: "_Passage") -> bool:
        return (self.entry.source, self.entry.position) == (other.entry.source, other.entry.position + 1)

    def repeats(self, other: "_Passage") -> bool:
        return (self.entry.source, self.who, self.text) == (other.entry.source, other.who, other.text)

    def shown(self, opens_run: bool) -> str:
        """Only the first of a run says its thread and turn, which can take as many tokens as a short message."""
        source, turn = (self.entry.source, f"turn {self.entry.turn}") if opens_run else ("", "")
        return f"[{', '.join(filter(None, [source, self.who, turn, self.where]))}]\n{self.text}"


@dataclass(frozen=True)
class Searcher:
    index: Index
    shelf: Shelf
    vectors: "Vectors | None"
    redact: Redactor

    def search(
        self,
        entries: Sequence[Entry],
        query: str,
        tokens: int,
        is_wanted: Callable[[Entry], bool] = lambda _: True,
        min_words: int = 0,
        min_share: float = 0,
    ) -> str:
        """Runs of neighbouring messages, the best run first.

        Nothing is returned unless a passage holds `min_words` of the query's, nor a hit under `min_share` of the best.
        """
        matches = self.index.search(
            {entry.ref: entry for entry in entries}, self.shelf, query, self.vectors, self.redact
        )
        if not any(match.words >= min_words for match in matches):
            return ""
        hits = [hit for hit in _with_neighbours(entries, matches, is_wanted) if hit.score > 0]
        chosen: list[_Passage] = []
        seen: set[tuple[str, int]] = set()
        chars = min(WHOLE_CHARS, tokens * CHARS_PER_TOKEN // 2)
        for hit in hits[:_CANDIDATES]:
            if hit.score < hits[0].score * min_share or (hit.entry.ref, hit.offset) in seen:
                continue
            seen.add((hit.entry.ref, hit.offset))
            if (passage := self._passage(hit, query, chars)) and not any(map(passage.repeats, chosen)):
                opens_run = not any(passage.follows(other) or other.follows(passage) for other in chosen)
                if (size := count_text(passage.shown(opens_run)) + 1) <= tokens:
                    chosen.append(passage)
                    tokens -= size
        return _in_runs(chosen)

    def _passage(self, hit: _Hit, query: str, whole_chars: int) -> _Passage | None:
        entry, is_whole = hit.entry, length_of(hit.entry.message) <= whole_chars
        try:
            text = span_of(entry.message, self.shelf, hit.offset, hit.offset + PASSAGE_CHARS + OVERLAP_CHARS)
        except StorageError:
            return None
        who = call_line(entry.call, self.redact, CALL_CHARS) if entry.call else entry.role
        start = 0 if is_whole else _best_start(text, query)
        can_open = not entry.source and (not is_whole or entry.call or media_of(entry.message))
        where = f"ref {entry.ref}, offset {hit.offset + start}" if can_open else ""
        text = text if is_whole else text[start : start + min(SNIPPET_CHARS, whole_chars)]
        return _Passage(hit.score, entry, who, where, text.strip())


def _with_neighbours(
    entries: Sequence[Entry], matches: Sequence[Match], is_wanted: Callable[[Entry], bool]
) -> list[_Hit]:
    by_ref: dict[str, list[Match]] = {}
    for match in matches:
        if len(found := by_ref.setdefault(match.ref, [])) < HITS_PER_MESSAGE:
            found.append(match)
    own = {(e.source, e.position): by_ref[e.ref][0].score for e in entries if e.ref in by_ref}
    passed: dict[tuple[str, int], float] = {}
    for source, position in sorted(own, key=own.__getitem__, reverse=True)[:_SPREADING]:
        for distance, share in NEIGHBOUR_SHARES.items():
            place = (source, position + distance)
            passed[place] = passed.get(place, 0) + share * own[source, position]
    hits = []
    for entry in entries:
        gained = passed.get((entry.source, entry.position), 0)
        if not (gained or entry.ref in by_ref) or not is_wanted(entry):
            continue
        if entry.ref in by_ref:  # Results that follow each other are seldom about one thing, as remarks are.
            hits += [_Hit(match.score + gained * (not entry.call), entry, match.offset) for match in by_ref[entry.ref]]
        elif length_of(entry.message) <= WHOLE_CHARS:
            hits.append(_Hit(gained * (not entry.call), entry, 0))
    return sorted(hits, key=lambda hit: (-hit.score, -hit.entry.position))


def _best_start(passage: str, query: str) -> int:
    """A little before the whole query, or else before its rarest word."""
    lowered = passage.lower()
    words = [query.strip().lower(), *sorted(terms_of(query), key=lambda word: (lowered.count(word), -len(word)))]
    stems = [word[: max(len(word) - 3, 4)] for word in words]
    return max(next((at for word in (*words, *stems) if (at := lowered.find(word)) >= 0), 0) - _LEAD_CHARS, 0)


def _in_runs(chosen: Sequence[_Passage]) -> str:
    runs: list[list[_Passage]] = []
    for passage in sorted(chosen, key=lambda passage: (passage.entry.source, passage.entry.position)):
        if not (runs and passage.follows(runs[-1][-1])):
            runs.append([])
        runs[-1].append(passage)
    runs.sort(key=lambda run: -max(passage.score for passage in run))
    return "\n\n".join("\n".join(passage.shown(passage is run[0]) for passage in run) for run in runs)
