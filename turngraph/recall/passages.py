"""From matches to the text that the model reads: the best passages that fit a budget, each with its neighbours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from turngraph.compression.redaction import Redactor
from turngraph.compression.text import call_line
from turngraph.errors import StorageError
from turngraph.models.tokens import CHARS_PER_TOKEN, count_text
from turngraph.recall.entries import CALL_CHARS, TEXT, Entry, length_of, span_of
from turngraph.recall.index import OVERLAP_CHARS, PASSAGE_CHARS, Index, Match
from turngraph.recall.staleness import FileChanges
from turngraph.recall.terms import Term, best_excerpt
from turngraph.state.messages import media_of
from turngraph.storage.shelf import Shelf
from turngraph.storage.vectors import Vectors

NEIGHBOUR_SHARES = {1: 0.5, -1: 0.3, 2: 0.2, -2: 0.15}
"""The part of a message's score that passes to those near it. An answer seldom repeats the words of its question."""
WHOLE_CHARS = 1200
SNIPPET_CHARS = 600
IN_VIEW_CHARS = 120
HITS_PER_MESSAGE = 2
_IN_VIEW_RANKS = 3
_SMALLEST_PASSAGE_TOKENS = 8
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
    note: str = ""
    """That the file which it shows has changed since."""

    def follows(self, other: "_Passage") -> bool:
        return (self.entry.source, self.entry.position) == (other.entry.source, other.entry.position + 1)

    def repeats(self, other: "_Passage") -> bool:
        return (self.entry.source, self.who, self.text) == (other.entry.source, other.who, other.text)

    def shown(self, opens_run: bool) -> str:
        """Only the first of a run says its thread and turn, which can take as many tokens as a short message."""
        labels = [self.entry.source, self.who, f"turn {self.entry.turn}"] if opens_run else [self.who]
        return f"[{', '.join(filter(None, [*labels, self.where, self.note]))}]\n{self.text}"


@dataclass(frozen=True)
class Searcher:
    index: Index
    shelf: Shelf
    vectors: Vectors | None
    redact: Redactor

    def search(
        self,
        entries: Sequence[Entry],
        query: str,
        tokens: int,
        changes: FileChanges | None,
        is_wanted: Callable[[Entry], bool] = lambda _: True,
        min_words: int = 0,
        min_share: float = 0,
    ) -> str:
        """Runs of neighbouring messages, the best run first. `changes` are those of the entries' own thread.

        Nothing is returned unless a passage holds `min_words` of the query's, nor a hit under `min_share` of the best.
        """
        by_key = {entry.key: entry for entry in entries}
        matches, terms = self.index.search(by_key, self.shelf, query, self.vectors, self.redact)
        if not any(match.words >= min_words for match in matches):
            return ""
        hits = [hit for hit in _with_neighbours(entries, matches, is_wanted) if hit.score > 0]
        chosen: list[_Passage] = []
        chars = min(WHOLE_CHARS, tokens * CHARS_PER_TOKEN // 2)
        for hit in _candidates(hits, min_share):
            if tokens < _SMALLEST_PASSAGE_TOKENS:
                break
            if not (passage := self._passage(hit, terms, chars)) or any(map(passage.repeats, chosen)):
                continue
            opens_run = not any(passage.follows(other) or other.follows(passage) for other in chosen)
            if changes and count_text(passage.shown(opens_run)) < tokens:
                passage = passage._replace(note=self.redact(changes.note(hit.entry.position, passage.text)))
            if (size := count_text(passage.shown(opens_run)) + 1) <= tokens:
                chosen.append(passage)
                tokens -= size
        return _in_runs(chosen)

    def _passage(self, hit: _Hit, terms: Sequence[Term], whole_chars: int) -> _Passage | None:
        entry = hit.entry
        lead = min(hit.offset, _LEAD_CHARS)  # The index cuts anywhere, so a passage may start inside a word.
        try:
            text = span_of(entry.message, self.shelf, hit.offset - lead, hit.offset + PASSAGE_CHARS + OVERLAP_CHARS)
        except StorageError:
            return None
        who = call_line(entry.call, self.redact, CALL_CHARS) if entry.call else entry.role
        chars = IN_VIEW_CHARS if entry.is_in_view else min(SNIPPET_CHARS, whole_chars)
        is_whole = length_of(entry.message) <= (chars if entry.is_in_view else whole_chars)
        is_last = hit.offset + PASSAGE_CHARS + OVERLAP_CHARS >= length_of(entry.message)
        span = range(len(text)) if is_whole else best_excerpt(text, terms, chars, hit.offset > lead, not is_last)
        where = ""
        if entry.is_in_view:
            where = TEXT["in_view"]
        elif not entry.source and (not is_whole or entry.call or media_of(entry.message)):
            where = f"ref {entry.ref}, offset {hit.offset - lead + span.start}"
        return _Passage(hit.score, entry, who, where, text[span.start : span.stop].strip())


def _candidates(hits: Sequence[_Hit], min_share: float) -> Iterator[_Hit]:
    """Each passage once. What is still in view is named only where it is among the very best."""
    seen: set[tuple[str, int]] = set()
    for rank, hit in enumerate(hits[:_CANDIDATES]):
        place = (hit.entry.key, 0 if hit.entry.is_in_view else hit.offset)
        is_worth_naming = not hit.entry.is_in_view or rank < _IN_VIEW_RANKS
        if is_worth_naming and hit.score >= hits[0].score * min_share and place not in seen:
            seen.add(place)
            yield hit


def _with_neighbours(
    entries: Sequence[Entry], matches: Sequence[Match], is_wanted: Callable[[Entry], bool]
) -> list[_Hit]:
    by_key: dict[str, list[Match]] = {}
    for match in matches:
        if len(found := by_key.setdefault(match.key, [])) < HITS_PER_MESSAGE:
            found.append(match)
    own = {(entry.source, entry.position): found for entry in entries if (found := by_key.get(entry.key, []))}
    passed: dict[tuple[str, int], float] = {}
    for source, position in sorted(own, key=lambda place: -own[place][0].score)[:_SPREADING]:
        for distance, share in NEIGHBOUR_SHARES.items():
            place = (source, position + distance)
            passed[place] = passed.get(place, 0) + share * own[source, position][0].score
    hits = []
    for entry in entries:
        place = (entry.source, entry.position)
        # Results that follow each other are seldom about one thing, as remarks are.
        gained = 0 if entry.call else passed.get(place, 0)
        if not (gained or place in own) or not is_wanted(entry):
            continue
        if place in own:
            hits += [_Hit(match.score + gained, entry, match.offset) for match in own[place]]
        elif not entry.is_in_view and length_of(entry.message) <= WHOLE_CHARS:
            hits.append(_Hit(gained, entry, 0))
    return sorted(hits, key=lambda hit: (-hit.score, -hit.entry.position))


def _in_runs(chosen: Sequence[_Passage]) -> str:
    runs: list[list[_Passage]] = []
    for passage in sorted(chosen, key=lambda passage: (passage.entry.source, passage.entry.position)):
        if not (runs and passage.follows(runs[-1][-1])):
            runs.append([])
        runs[-1].append(passage)
    runs.sort(key=lambda run: -max(passage.score for passage in run))
    return "\n\n".join("\n".join(passage.shown(passage is run[0]) for passage in run) for run in runs)
