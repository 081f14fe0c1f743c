"""How a request differs from the one before it, and so where the provider's cache had to end."""

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from turngraph.report.pieces import Piece
from turngraph.report.records import Step

_EXCERPT_CHARS = 60
_WHITESPACE_SIGNS = {"\n": "↵", "\t": "⇥"}
_CACHE_BLOCK_TOKENS = 128
"""Providers cache whole blocks, so they may report up to this much less than the last request."""


class Excerpt(NamedTuple):
    """Two texts around the first character in which they differ, with what is invisible made visible."""

    place: str
    line: int = 1
    column: int = 1
    shared: str = ""
    before: str = ""
    after: str = ""


class Difference(NamedTuple):
    """The first place where a request stops repeating the one before it."""

    position: int
    before: Piece
    after: Piece | None
    """None when the request ends here."""

    def excerpt(self, text_filter: Callable[[str], str] = str) -> Excerpt:
        before = text_filter(self.before.text)
        if self.after is None:
            return Excerpt(f"{self.before.name} is gone from the end", before=_start_of(before))
        after = text_filter(self.after.text)
        if (self.before.name, self.before.key) != (self.after.name, self.after.key):
            place = f"{self.after.name} stands where {self.before.name} stood"
            if self.before.name == self.after.name:
                place = f"another {self.after.name} message stands here"
            return Excerpt(place, before=_start_of(before), after=_start_of(after))
        at = _shared_length(self.before.text, self.after.text)
        line = self.before.text.count("\n", 0, at) + 1
        column = at - self.before.text.rfind("\n", 0, at)
        place = f"{self.after.name}, line {line:,}, column {column:,}"
        differing = self.before.text[at : at + 1], self.after.text[at : at + 1]
        at = _shared_length(before, after)
        if differing != (before[at : at + 1], after[at : at + 1]):
            return Excerpt(f"{place}, in text that this page hides", line, column)
        return Excerpt(place, line, column, _end_of(before[:at]), _start_of(before[at:]), _start_of(after[at:]))


class Changes(NamedTuple):
    first_difference: Difference | None
    """None when the request starts with the whole of the one before it."""
    removed: list[Piece]
    rewritten: dict[int, tuple[Piece, Piece]]
    """Like `added`, by position in the request, since two of its pieces may be alike."""
    added: dict[int, Piece]


def changes_between(before: Sequence[Piece], after: Sequence[Piece]) -> Changes:
    differing = (i for i, old in enumerate(before) if i == len(after) or old.content != after[i].content)
    if after[: len(before)] == before or (start := next(differing, None)) is None:
        return Changes(None, [], {}, dict(enumerate(after[len(before) :], len(before))))
    # A message that repeats an earlier one is told from it by its id, unless the caller gave every message a new id.
    keeps_ids = not _message_ids(before).isdisjoint(_message_ids(after))
    was: list[Hashable] = [piece if keeps_ids else piece.content for piece in before[start:]]
    now: list[Hashable] = [piece if keeps_ids else piece.content for piece in after[start:]]
    # Of pieces that are alike, the oldest leave first and the newest are the new ones.
    gone = {index: before[index] for index in sorted(len(before) - 1 - back for back in _surplus(was[::-1], now))}
    originals = {piece.key: index for index, piece in gone.items() if piece.key}
    rewritten = {}
    added = {}
    for position in (start + offset for offset in _surplus(now, was)):
        if (index := originals.pop(after[position].key, None)) is None:
            added[position] = after[position]
        else:
            rewritten[position] = gone.pop(index), after[position]
    difference = Difference(start, before[start], after[start] if start < len(after) else None)
    return Changes(difference, list(gone.values()), rewritten, added)


def _message_ids(pieces: Sequence[Piece]) -> set[str]:
    return {piece.key for piece in pieces if piece.key and piece.kind in ("user", "assistant", "result")}


def _surplus(items: Sequence[Hashable], others: Sequence[Hashable]) -> Iterator[int]:
    """The indexes of the items that are left when each of `others` cancels the first item that equals it."""
    left = Counter(others)
    for index, item in enumerate(items):
        left[item] -= 1
        if left[item] < 0:
            yield index


def signed_lines(before: Sequence[str], after: Sequence[str]) -> Iterator[str]:
    """Every line, after a space, `-` or `+`. It takes linear time, where difflib can take cubic time."""
    surplus = Counter(before)
    surplus.subtract(after)
    old = new = 0
    while old < len(before) or new < len(after):
        if before[old : old + 1] == after[new : new + 1]:
            yield f" {before[old]}"
            old += 1
            new += 1
        elif old == len(before) or (new < len(after) and surplus[before[old]] <= 0 and surplus[after[new]] < 0):
            yield f"+{after[new]}"
            surplus[after[new]] += 1
            new += 1
        else:
            yield f"-{before[old]}"
            surplus[before[old]] -= 1
            old += 1


def _shared_length(before: str, after: str) -> int:
    return len(os.path.commonprefix([before, after]))  # noqa: RUF071 - these are texts, not paths


def _start_of(text: str) -> str:
    """Whole words where there are any. A space at the start is the difference itself, so it gets a sign."""
    if len(text) > _EXCERPT_CHARS:
        cut = text.rfind(" ", _EXCERPT_CHARS // 2, _EXCERPT_CHARS)
        text = text[: cut if cut > 0 else _EXCERPT_CHARS] + "…"
    rest = text.lstrip(" ")
    return "␣" * (len(text) - len(rest)) + _visible(rest)


def _end_of(text: str) -> str:
    line = text.rpartition("\n")[2]
    if len(line) > _EXCERPT_CHARS:
        line = line[-_EXCERPT_CHARS:]
        line = "…" + line[line.find(" ", 0, _EXCERPT_CHARS // 2) + 1 :]
    return _visible(line)


def _visible(text: str) -> str:
    return "".join(char if char.isprintable() else _WHITESPACE_SIGNS.get(char, ascii(char)[1:-1]) for char in text)


def cached_pieces(pieces: Sequence[Piece], step: Step, last: tuple[int, int] | None) -> int:
    """How many pieces at the start were read from the cache. The provider gives only tokens, so this is an estimate.

    `last` is the number of pieces and of prompt tokens in the request before, if this one starts with all of it.
    """
    if not step.cached_tokens:
        return 0
    if last and 0 <= last[1] - step.cached_tokens <= _CACHE_BLOCK_TOKENS:
        return last[0]
    ends = list(accumulate((piece.tokens for piece in pieces), initial=0))
    cached_by_our_count = step.cached_tokens * ends[-1] / max(step.prompt_tokens, 1)
    return min(range(len(ends)), key=lambda count: abs(ends[count] - cached_by_our_count))
