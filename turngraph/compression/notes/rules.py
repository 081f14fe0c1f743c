"""The user's sentences, and how much each sounds like a standing rule.

The summarizer's naming is the main way to find rules. These phrases serve where no summary has named any.
"""

import re
import tomllib
from collections.abc import Iterator
from importlib.resources import files
from itertools import pairwise
from typing import NamedTuple

MIN_SCORE = 2
MAX_SENTENCE_CHARS = 600
_SCANNED_CHARS = 100_000
_LASTING_SCORE = 3
_ORDER_SCORE = 2
_MAX_HINTS = 3
"""Each scores 1."""
_LANGUAGES = tomllib.loads(files(__package__).joinpath("rule_phrases.toml").read_text(encoding="utf-8"))
_SENTENCE = re.compile(
    r"(?=\S)(?:\d{1,2}\. )?(?:[^\n.!?。！？؟।]++|(?<=\b\w\.\w)\.|[.!?](?![\"'”’)*]{0,4}(?:\s|$)))*+"
    r"[.!?。！？؟।]*[\"'”’)*」]*"
)
_CLAUSE_END = re.compile(r"[,;:—–，；：、،]| - ")
_WORD_EDGE = re.compile(r"[\s.!?。！？؟।¿¡\"“”()*`•#]+|^\s*-")
_LIST_ITEM = re.compile(r"[-*•]\s|\d{1,2}[.)、]")
_WRAPPER = re.compile(r"<([a-z]{1,20}(?:[-_][a-z]{1,20}){1,3})>")
"""The opening tag of output that a program has put into the user's message, such as `<task-notification>`."""


class Sentence(NamedTuple):
    start: int
    text: str
    score: int


def _phrases(kind: str) -> re.Pattern[str]:
    """Finds the phrases of that kind as whole words, or anywhere in a language that puts no spaces between words."""
    words: list[str] = []
    parts: list[str] = []
    for language in _LANGUAGES.values():
        chosen = words if language.get("has_spaces", True) else parts
        chosen += [re.escape(phrase.casefold()) for phrase in language[kind]]
    return re.compile(f" (?:{'|'.join(words)})(?= )| ?(?:{'|'.join(parts)})")


_LASTING = _phrases("lasting")
_ORDERS = _phrases("orders")
_HINTS = _phrases("hints")
_POINTS_BACK = re.compile(r"\b(?:that|this|it) again\b|\b(?:do|like) that\b|这样|那样", re.IGNORECASE)


def score_of(sentence: str) -> int:
    plain = sentence.casefold().replace("’", "'")
    clauses = [f" {' '.join(_WORD_EDGE.sub(' ', clause).split())} " for clause in _CLAUSE_END.split(plain)]
    words = ",".join(clauses)
    score = min(len(set(_HINTS.findall(words))), _MAX_HINTS)
    if _LASTING.search(words):
        score += _LASTING_SCORE
    if any(map(_ORDERS.match, clauses)):
        score += _ORDER_SCORE
    return score


def sentences_in(text: str) -> list[Sentence]:
    """The items of a list share the score of the line that announces it. Pasted text scores nothing."""
    sentences = []
    announced = 0
    for start, line, is_pasted in _lines(text[:_SCANNED_CHARS]):
        is_item = bool(_LIST_ITEM.match(line.lstrip()))
        score = 0
        for found in _SENTENCE.finditer(line):
            if sentence := found[0].rstrip():
                score = 0 if is_pasted or len(sentence) > MAX_SENTENCE_CHARS else score_of(sentence)
                sentences.append(Sentence(start + found.start(), sentence, max(score, announced) if is_item else score))
        if line.strip() and not is_item:
            announced = score
    for position, (before, after) in enumerate(pairwise(sentences)):
        # "Never do that again" means nothing alone, so the sentence before it shares its score.
        if after.score > before.score and len(before.text) <= MAX_SENTENCE_CHARS and _POINTS_BACK.search(after.text):
            sentences[position] = before._replace(score=after.score)
    return sentences


def _lines(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each line with its offset, and whether it is code, a quotation or a program's output."""
    start = 0
    block_end = ""
    for line in text.split("\n"):
        stripped = line.lstrip()
        is_pasted = bool(block_end) or stripped.startswith((">", "```"))
        if block_end:
            block_end = "" if block_end in line else block_end
        elif stripped.startswith("```"):
            block_end = "" if "```" in stripped[3:] else "```"
        elif wrapper := _WRAPPER.match(stripped):
            is_pasted = True
            block_end = "" if f"</{wrapper[1]}>" in line else f"</{wrapper[1]}>"
        yield start, line, is_pasted
        start += len(line) + 1
