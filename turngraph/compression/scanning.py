"""Quick ways through long text. A regular expression that has to try every position is many times slower."""

import re
import string
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ahocorasick_rs import BytesAhoCorasick


class Cues:
    """For each pattern, the texts with which a match of it starts, in either case. One pass finds those of all."""

    def __init__(self, cues: Mapping[re.Pattern[str], Iterable[str]]) -> None:
        pairs = [(pattern, cue) for pattern in cues for cue in cues[pattern]]
        self._patterns = [pattern for pattern, _ in pairs]
        self._finder = BytesAhoCorasick([_folded(cue) for _, cue in pairs])

    def starts_in(self, text: str) -> dict[re.Pattern[str], list[int]]:
        starts = defaultdict(list)
        for number, start, _ in self._finder.find_matches_as_indexes(_folded(text), overlapping=True):
            starts[self._patterns[number]].append(start)
        return starts


def _folded(text: str) -> bytes:
    """In lower case, with one byte for each character, so that positions stay the same."""
    return text.encode("ascii", "replace").lower()


def matches_at(pattern: re.Pattern[str], text: str, starts: Iterable[int]) -> Iterator[re.Match[str]]:
    """As `finditer`, but only the given positions are tried."""
    done = 0
    for start in sorted(starts):
        if start >= done and (match := pattern.match(text, start)):
            yield match
            done = match.end()


class Words:
    """Splits text into its runs of ASCII letters, digits and the given marks."""

    def __init__(self, marks: str) -> None:
        kept = (string.ascii_letters + string.digits + marks).encode()
        self._table = bytes(byte if byte in kept else ord(" ") for byte in range(256))

    def __call__(self, text: str) -> list[str]:
        return text.encode("ascii", "replace").translate(self._table).decode().split()
