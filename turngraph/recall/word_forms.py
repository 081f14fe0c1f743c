"""Other forms of a word, in any language: the indexed words that share most of its groups of three letters.

This finds other endings, joined prefixes and compounds with no table for any language.
"""

import unicodedata
from collections import Counter
from itertools import chain

from turngraph.storage.search import words_in

MIN_LIKENESS = 0.35
MAX_FORMS = 12
MAX_CHARS = 5_000_000
"""Words that first come after this much text, as in a huge log, are found only as they were written."""
_MAX_LETTERS = 40


def _is_right_to_left(word: str) -> bool:
    return unicodedata.bidirectional(word[0]) in ("R", "AL")


def _trigrams(word: str) -> set[str]:
    """The word's start counts, except in Arabic and Hebrew script, where articles and prepositions are joined to it."""
    letters = "".join(char for char in unicodedata.normalize("NFD", word.upper()) if unicodedata.combining(char) < 200)
    if letters and not _is_right_to_left(letters):
        letters = f" {letters}"
    return {letters[at : at + 3] for at in range(len(letters) - 2)}


class WordForms:
    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        """For each word, how many trigrams it has."""
        self._holders: dict[str, list[str]] = {}
        self._chars = 0

    def add(self, text: str) -> None:
        self._chars += len(text)
        if self._chars > MAX_CHARS:
            return
        for word in set(words_in(text)) - self._sizes.keys():
            if 3 <= len(word) <= _MAX_LETTERS and not any(map(str.isdigit, word)):
                trigrams = _trigrams(word)
                self._sizes[word] = len(trigrams)
                for trigram in trigrams:
                    self._holders.setdefault(trigram, []).append(word)

    def of(self, word: str) -> dict[str, float]:
        """Each with its likeness, from 0 to 1. A word with a digit in it is an id, and has no other forms."""
        if len(word) > _MAX_LETTERS or any(map(str.isdigit, word)):
            return {}
        trigrams = _trigrams(word)
        forms = {}
        for other, shared in Counter(chain.from_iterable(self._holders.get(each, ()) for each in trigrams)).items():
            overlap = shared / min(len(trigrams), self._sizes[other])
            likeness = 2 * shared / (len(trigrams) + self._sizes[other])
            is_most = overlap >= 0.5 if _is_right_to_left(word) else overlap > 0.5
            if is_most and likeness >= MIN_LIKENESS and other != word:
                forms[other] = likeness
        return dict(sorted(forms.items(), key=lambda form: (-form[1], form[0]))[:MAX_FORMS])
