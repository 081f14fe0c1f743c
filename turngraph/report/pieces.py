"""A request as a list of pieces of text, in the order in which a cache matches them: tools, prompt, messages."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AnyMessage, ToolMessage

from turngraph.compression.notes.table import NOTES, REWRITTEN_ON_PRUNE
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import HANDOFF_CLOSE
from turngraph.models.media import Media
from turngraph.models.tokens import count_message, count_text
from turngraph.state.messages import CALL_BLOCKS, as_json, blocks_of, calls_of, content_hash, is_media, is_text, type_of
from turngraph.threads.requests import Request

Kind = Literal["tools", "system", "handoff", "notes", "user", "assistant", "result"]

_NOTE_TAGS = [note.tag for note in REWRITTEN_ON_PRUNE]
_KINDS: dict[str, Kind] = {"system": "system", "ai": "assistant", "tool": "result"}
_KIND_NAMES = {"tools": "tool", "system": "system prompt"}
_SECTION_TAGS = "|".join([handoff.SUMMARY, *(note.tag for note in NOTES if note.tag != handoff.PINNED)])
_SECTION = re.compile(rf"^<({_SECTION_TAGS})>\n.*?(?:\n</\1>$|\Z)", re.MULTILINE | re.DOTALL)
_OPAQUE = ("signature", "encrypted_content", "encrypted_index", "redacted_content", "data")
_LONGEST_OPAQUE = 80
_DIGEST_CHARS = 8


class Piece(NamedTuple):
    """A tool's schema, a message, or one section of what a compaction wrote."""

    kind: Kind
    label: str
    text: str
    tokens: int
    """By our own count."""
    key: str
    """Stays the same when the piece is rewritten: a message's id, or the name of a tool or a section."""

    @property
    def content(self) -> tuple[str, str, str]:
        """What a cache matches. A provider is not sent our ids."""
        return self.kind, self.label, self.text

    @property
    def name(self) -> str:
        return f"{_KIND_NAMES.get(self.kind, self.kind)} {self.label}".strip()


class Splitter:
    """Splits the requests of one thread. What they share is worked out once, and is the same object in each."""

    def __init__(self) -> None:
        self._known: dict[int, tuple[object, list[Piece]]] = {}
        self._distinct: dict[Piece, Piece] = {}

    def pieces(self, request: Request) -> list[Piece]:
        pieces = [*self._of(request.tools)]
        for message in request.messages:
            pieces += self._of(message)
        return pieces

    def marked(self, request: Request) -> list[int]:
        """The positions of the pieces that carry a cache mark."""
        end = len(self._of(request.tools))
        marked = []
        for message in request.messages:
            end += len(self._of(message))
            if not isinstance(message.content, str) and any("cache_control" in b for b in blocks_of(message.content)):
                marked.append(end - 1)
        return marked

    def _of(self, source: Any) -> list[Piece]:
        if (known := self._known.get(id(source))) is None:
            made = map(_tool_piece, source) if isinstance(source, list | tuple) else message_pieces(source)
            # The source is kept, so that no other object can take its id.
            known = self._known[id(source)] = source, [self._distinct.setdefault(piece, piece) for piece in made]
        return known[1]


def _tool_piece(schema: Mapping[str, Any]) -> Piece:
    name = str((schema.get("function") or schema).get("name") or schema.get("type") or "tool")
    text = json.dumps(schema, indent=2, ensure_ascii=False, default=str)
    return Piece("tools", name, text, count_text(as_json(schema)), f"tool {name}")


def message_pieces(message: AnyMessage) -> list[Piece]:
    text = "\n".join(filter(None, _lines(message)))
    tokens = count_message(message)
    if handoff.split_handoff(message):
        first, *rest = _handoff_pieces(text, message.id or "")
        return [first._replace(tokens=max(tokens - sum(piece.tokens for piece in rest), 0)), *rest]
    if isinstance(message, ToolMessage):
        label = f"{message.name or 'tool'}{', error' if message.status == 'error' else ''} ({message.tool_call_id})"
        text, notes = _without_notes(text)
        tokens = max(tokens - sum(piece.tokens for piece in notes), 0)
        return [Piece("result", label, text, tokens, message.id or message.tool_call_id), *notes]
    kind = _KINDS.get(message.type, "user")
    speaker = message.name if kind == "user" else None
    return [Piece(kind, speaker or "", text, tokens, "system prompt" if kind == "system" else message.id or "")]


def _without_notes(result: str) -> tuple[str, list[Piece]]:
    """A compaction that only prunes writes no handoff, and puts its notes at the end of a result."""
    notes: list[Piece] = []
    for _ in _NOTE_TAGS:
        name = next((name for name in _NOTE_TAGS if result.endswith(f"\n</{name}>")), None)
        if not name or (start := result.rfind(f"\n<{name}>\n")) < 0:
            break
        section = result[start + 1 :]
        result = result[:start].removesuffix("\n")
        notes.insert(0, Piece("notes", name, section, count_text(section), f"notes {name}"))
    return result, notes


def _handoff_pieces(text: str, message_id: str) -> Iterator[Piece]:
    """The user's words that share the handoff's message are a piece of their own."""
    body, close, words = text.partition(HANDOFF_CLOSE)
    body += close
    done = 0
    sections = []
    for match in _SECTION.finditer(body):
        sections.append(("other text" if done else "opening and conversation", body[done : match.start()]))
        sections.append((match[1], match[0]))
        done = match.end()
    sections.append(("closing" if done else "opening and conversation", body[done:]))
    for name, section in sections:
        if section := section.strip("\n"):
            yield Piece("handoff", name, section, count_text(section), f"handoff {name}")
    if words := words.lstrip("\n"):
        yield Piece("user", "", words, count_text(words), message_id)


def _lines(message: AnyMessage) -> Iterator[str]:
    if reasoning := message.additional_kwargs.get("reasoning_content"):
        yield f"[reasoning]\n{reasoning}"
    for block in blocks_of(message.content):
        if is_text(block):
            yield block["text"]
        elif is_media(block):
            unmarked = {key: value for key, value in block.items() if key != "cache_control"}
            yield f"[{Media.of(unmarked).description}, {_stand_in(as_json(unmarked))}]"
        elif type_of(block) not in CALL_BLOCKS:
            yield f"[{type_of(block) or 'block'}]"
            yield from _fields({key: value for key, value in block.items() if key not in ("type", "cache_control")})
    for call in calls_of(message):
        yield f"calls {call['name']} ({call['id']})"
        yield from (f"  {name}: {_value(value)}" for name, value in call["args"].items())


def _fields(block: Mapping[str, Any]) -> Iterator[str]:
    for name, value in block.items():
        is_opaque = name in _OPAQUE and len(str(value)) > _LONGEST_OPAQUE
        yield f"  {name}: {f'[{_stand_in(str(value))}]' if is_opaque else _value(value)}"


def _value(value: Any) -> str:
    """A string is not escaped, so that a search finds it. Its quotes let the redactor see a password in it."""
    return f'"{value}"' if isinstance(value, str) else as_json(value)


def _stand_in(data: str) -> str:
    """The digest lets two images or signatures differ as text when they differ as data."""
    return f"{len(data):,} characters, digest {content_hash(data)[:_DIGEST_CHARS]}"
