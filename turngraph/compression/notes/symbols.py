"""An index of the paths, and of the names that were defined or used, that have left the view.

A model cannot guess a name, and cannot `recall` one that it does not know to ask for. With the index it can
spell the name, and knows which file or ref to open for the rest.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import filterfalse
from typing import NamedTuple

from langchain_core.messages import AnyMessage

from turngraph.compression.actions import Action
from turngraph.compression.notes.note import Note, Sources, share_of_room
from turngraph.compression.redaction import MAX_SCANNED_CHARS, Redactor, redacted_words, words_of
from turngraph.compression.scanning import Cues, Words, matches_at
from turngraph.compression.text import TEXT, without_colours
from turngraph.compression.view.view import view_of
from turngraph.models.tokens import count_text
from turngraph.state.memo import per_message, per_message_and
from turngraph.state.messages import calls_of, full_text, ref_of, role_of, strings_in, text_of

LOOKBACK = 600
"""Messages."""
HALF_SCORE_AGE = 60
USED_WEIGHT = 3.0
"""A name that the agent or the user wrote is likelier to come back than one that a tool merely showed."""
CHANGED_FILE_WEIGHT = 2.0
LENGTH_PENALTY = 0.7

_TOKEN = re.compile(r"[~/]{0,2}\w[\w./-]{3,200}\w", re.ASCII)
_SHORTEST_NAME = 5
_UNGUESSABLE = re.compile(r"[a-z][A-Z]|[A-Za-z][_./]\w|[A-Za-z]\d|\d[A-Za-z]")
_ESCAPE = re.compile(r"\\(?:[nrt]|u[0-9a-fA-F]{4}|x[0-9a-fA-F]{2})")
_ENCODED_CHARS = 60
_ENCODED = re.compile(rf"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{{{_ENCODED_CHARS},}}+")
_QUANTITY = re.compile(r"[\d.]+(?:[mnµ]?s|[kKMG]i?B|px|bit|x)")
_TWO_WORDS = re.compile(r"[A-Za-z][a-z-]+/[A-Za-z][a-z-]+")
_PATH = re.compile(r"/[\w.-]{0,100}\w\.[a-z]{1,5}$")
_KEYWORDS = ("def", "class", "func", "function", "fn", "type", "interface", "struct", "enum", "const", "trait")
_DEFINITION = re.compile(rf"(?:{'|'.join(_KEYWORDS)}) (?:\([^()\n]{{1,80}}\) )?(\w{{5,100}})", re.ASCII)
_DEFINITION_CUES = Cues({_DEFINITION: [f"{keyword} " for keyword in _KEYWORDS]})
_words_in = Words("_./~+-")
identifiers_in = Words("_")


class _Names(NamedTuple):
    shown: list[str]
    defined: set[str]
    paths: set[str]


def _likely_words(text: str) -> list[str]:
    """Each word once, without those that are too short or too plain to hold a name. Most are, so this saves time."""
    words = set(_words_in(text))
    return [word for word in words if len(word) >= _SHORTEST_NAME and not (word.isalpha() and word[1:].islower())]


def symbols_in(text: str) -> list[str]:
    words = _likely_words(_ESCAPE.sub(" ", without_colours(text)))
    text = " ".join([_ENCODED.sub(" ", word) if len(word) >= _ENCODED_CHARS else word for word in words])
    names = filter(_UNGUESSABLE.search, set(_TOKEN.findall(text)))
    return list(filterfalse(_QUANTITY.fullmatch, names))


@per_message_and
def _names_in(message: AnyMessage, redact: Redactor) -> _Names:
    """Redacted first: `password=hunter22` is a secret only while its two halves are together."""
    text = redacted_words(message, redact)
    prose = text_of(message) if message.type != "tool" else ""
    shown = [name for name in symbols_in(text) if not (prose and _is_either_or(name, prose))]
    defined = {match[1] for match in matches_at(_DEFINITION, text, _DEFINITION_CUES.starts_in(text)[_DEFINITION])}
    return _Names(shown, defined, {name for name in shown if "/" in name and _PATH.search(name)})


def _is_either_or(name: str, prose: str) -> bool:
    """In a sentence, "red/green" is no path. A path would have been put in backticks."""
    return bool(_TWO_WORDS.fullmatch(name)) and name in prose and f"`{name}" not in prose


def topic_of(messages: Iterable[AnyMessage]) -> set[str]:
    words = {word for message in messages for word in identifiers_in(words_of(message)[:MAX_SCANNED_CHARS])}
    return {word for word in words if len(word) >= _SHORTEST_NAME and _UNGUESSABLE.search(word)}


def _file_actions(sources: Sources) -> dict[int, list[Action]]:
    """The reads, writes and edits, by the index of the call's message and by that of its result."""
    actions = defaultdict(list)
    for exchange in sources.exchanges[-LOOKBACK:]:
        if exchange.action.is_on_file:
            actions[exchange.call_index].append(exchange.action)
            actions[exchange.result_index].append(exchange.action)
    return dict(actions)


def _ranked(sources: Sources, on_files: dict[int, list[Action]]) -> list[tuple[str, int]]:
    """By how often and how lately each came up. With it comes a message that has it, if possible as a definition."""
    transcript = sources.job.transcript
    changed = {action.target for actions in on_files.values() for action in actions if action.kind != "read"}
    scores: dict[str, float] = defaultdict(float)
    first_shown: dict[str, int] = {}
    first_in_file: dict[str, int] = {}
    defined_in_file: dict[str, int] = {}
    meaningful: set[str] = set()
    for index in range(max(len(transcript) - LOOKBACK, 0), len(transcript)):
        message = transcript[index]
        names = _names_in(message, sources.job.redact)
        weight = 1 / (1 + (len(transcript) - index) / HALF_SCORE_AGE)
        if any(action.target in changed for action in on_files.get(index, ())):
            weight *= CHANGED_FILE_WEIGHT
        if message.type != "tool":
            weight *= USED_WEIGHT
        # What a program prints is mostly noise. What stands in a file, or was written by either side, is in use.
        meaningful.update(names.shown if index in on_files or message.type != "tool" else names.defined | names.paths)
        firsts = first_in_file if index in on_files else first_shown
        for name in names.shown:
            scores[name] += weight
            firsts.setdefault(name, index)
        if index in on_files:
            defined_in_file |= dict.fromkeys(names.defined, index)
    origins = first_shown | first_in_file | defined_in_file
    ranked = sorted((-scores[name] / (len(name) + 4) ** LENGTH_PENALTY, name) for name in meaningful & scores.keys())
    return [(name, origins[name]) for _, name in ranked]


def _tokens_in(text: str) -> list[str]:
    return _TOKEN.findall(" ".join(_likely_words(text)))


@per_message
def _tokens_shown(message: AnyMessage) -> list[str]:
    return _tokens_in(full_text(message))


def write(sources: Sources, tokens: int) -> str:
    transcript = sources.job.transcript
    visible = set(_tokens_in("\n".join(sources.written.values())))
    visible.update(*map(_tokens_shown, view_of(transcript, sources.record)))
    on_files = _file_actions(sources)

    def label_of(name: str, index: int) -> str:
        message = transcript[index]
        for action in on_files.get(index, ()):
            if not calls_of(message) or any(name in text for text in strings_in(action.call["args"])):
                return sources.short_path(action.target)
        return f"{role_of(message)}, ref {ref_of(message)}"

    groups: dict[str, list[str]] = {}
    sources.shared.symbols = sources.shared.symbols or _ranked(sources, on_files)
    for name, index in sources.shared.symbols:
        if name in visible:
            continue
        label = label_of(name, index)
        tokens -= count_text(f" {name}") + (0 if label in groups else count_text(label) + 3)
        if tokens < 0:
            break
        groups.setdefault(label, []).append(name)
    lines = [f"- {label}: {' '.join(names)}" for label, names in groups.items()]
    return f"{TEXT['symbols_note']}\n{sources.with_folder_note(lines)}" if lines else ""


NOTE = Note("symbols", share_of_room(0.025, at_most=2500), write, is_rewritten_on_prune=True, is_extra=True)
