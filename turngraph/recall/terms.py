"""What a query asks for, in any form of its words, and the part of a passage that shows the most of it."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import accumulate, chain
from typing import NamedTuple

from turngraph.storage.search import MAX_QUERY_CHARS, MAX_QUERY_TERMS, terms_of, words_in

NAME_WEIGHT = 2
FORM_WEIGHT = 0.7
"""What another form of a word scores, times its likeness, where the word itself scores 1."""
_NAME = re.compile(r"\w++(?:[./]\w++)*+")
_JOINT = re.compile(r"[^\W_][_./]++[^\W_]|[a-z][A-Z]")
_QUOTED_WORD = re.compile(r"""(?<!\w)["'`](\w+)["'`]""")
_PIECE = re.compile(r"[^\n]{1,100}(?:\n|\Z)|[^\n]{1,100} |\n|(?:\\u\w{4}|.){1,50}")
"""A line, or some whole words of a long one, or part of a text that has no spaces."""
_LEAD_SHARE = 0.2
MIN_LIKENESS = 0.35
MAX_FORMS = 12
MAX_CHARS = 5_000_000
"""Words that first come after this much text, as in a huge log, are found only as they were written."""
_MAX_LETTERS = 40


class Term(NamedTuple):
    """A word or a name of the query."""

    spellings: list[str]
    scores: dict[int, float]
    """Of the passages that hold it, by row."""
    words: int = 1


def _is_right_to_left(word: str) -> bool:
    return unicodedata.bidirectional(word[0]) in ("R", "AL")


def _trigrams(word: str) -> set[str]:
    """The word's start counts, except in Arabic and Hebrew script, where articles and prepositions are joined to it."""
    letters = "".join(char for char in unicodedata.normalize("NFD", word.upper()) if unicodedata.combining(char) < 200)
    if letters and not _is_right_to_left(letters):
        letters = f" {letters}"
    return {letters[at : at + 3] for at in range(len(letters) - 2)}


class WordForms:
    """Other forms of a word: the indexed words that share most of its groups of three letters.

    This finds other endings, joined prefixes and compounds with no table for any language.
    """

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


def terms_for(query: str, rows_with: Callable[[str], dict[int, float]], forms: WordForms) -> list[Term]:
    """A name such as `parse_args` is split into its words only if no passage has it whole."""
    query = query[:MAX_QUERY_CHARS]
    names: dict[str, Term] = {}

    def without_name(name: re.Match[str]) -> str:
        words = words_in(name[0]) if _JOINT.search(name[0]) and len(names) < MAX_QUERY_TERMS else []
        if words and (rows := rows_with(phrase := " ".join(words))):
            names[phrase] = Term([phrase], {row: score * NAME_WEIGHT for row, score in rows.items()}, len(words))
            return " "
        return name[0]

    rest = _NAME.sub(without_name, query)
    asked = set(terms_of(query))
    words = Counter(word for word in terms_of(rest) if word in asked or not names)
    for word in _QUOTED_WORD.findall(rest.lower())[:MAX_QUERY_TERMS]:  # Even a common word counts, in quotes.
        words.setdefault(word, 1)
    return [*names.values(), *(_word_term(word, repeats, rows_with, forms) for word, repeats in words.items())]


def _word_term(word: str, repeats: int, rows_with: Callable[[str], dict[int, float]], forms: WordForms) -> Term:
    scores = rows_with(word)
    best = max(scores.values(), default=float("inf"))  # A rare form of a common word says no more than the word.
    others = forms.of(word)
    for form, likeness in others.items():
        for row, score in rows_with(form).items():
            scores[row] = max(scores.get(row, 0), min(score, best) * likeness * FORM_WEIGHT)
    return Term([word, *others], {row: score * repeats for row, score in scores.items()})


def best_excerpt(text: str, terms: Sequence[Term], chars: int, starts_cut: bool, ends_cut: bool) -> range:
    """Whole lines, or else whole words, that hold the most of the terms. A piece that was cut is left out."""
    pieces = _PIECE.findall(text)
    starts = list(accumulate(map(len, pieces), initial=0))
    held = [_terms_in(piece, terms) for piece in pieces]
    first = 1 if starts_cut and len(pieces) > 2 else 0
    last = len(pieces) - 1 if ends_cut and len(pieces) > 2 and not held[-1] else len(pieces)
    weights = [max(term.scores.values(), default=0) for term in terms]

    def window(anchor: int) -> range:
        start = anchor
        while start > first and starts[anchor] - starts[start - 1] <= chars * _LEAD_SHARE:
            start -= 1
        stop = anchor + 1
        while stop < last and starts[stop + 1] - starts[start] <= chars:
            stop += 1
        return range(start, stop)

    def worth(span: range) -> float:
        return sum(weights[number] for number in set().union(*held[span.start : span.stop]))

    anchors = [at for at in range(first, last) if held[at]] or [first]
    best = max(map(window, anchors), key=worth)
    return range(starts[best.start], starts[best.stop])


def _terms_in(piece: str, terms: Sequence[Term]) -> set[int]:
    words = f" {' '.join(words_in(piece))} "
    return {number for number, term in enumerate(terms) if any(f" {each} " in words for each in term.spellings)}
