"""Both sides of the earlier conversation, copied by code: the user's words, and the replies that closed each turn."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from langchain_core.messages import AnyMessage

from turngraph.compression.notes.note import LOOKBACK, Note, Sources
from turngraph.compression.notes.rules import MIN_SCORE, Sentence, sentences_in
from turngraph.compression.redaction import Redactor
from turngraph.compression.text import TEXT, abridge, call_line, two_ends
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import defused
from turngraph.compression.view.view import window_start
from turngraph.models.tokens import count_text
from turngraph.state.answers import answer_of
from turngraph.state.memo import per_message_and
from turngraph.state.messages import calls_of, encodable, is_from_user, is_pinned, media_of, ref_of, text_of
from turngraph.state.tool_names import ToolNames

SHARE, SHARE_WITHOUT_FILES = 0.2, 0.3
"""Of the room for history. A thread with no files needs no room for a working set."""
USERS_SHARE, MAX_USERS_SHARE = 0.35, 0.85
"""Of the budget: what the user's words may always take, and what they may take so that no message is left out."""
NAMED_RULES_SHARE, LIKELY_RULES_SHARE = 0.75, 0.4
"""Of the user's part: the most that rules take when whole messages must give way to them."""
SHORTEST_QUOTE, SHORTEST_REPLY = 120, 50
"""Tokens. Below this an abridged message says too little, so older ones are left out instead."""
SHORT_ANSWER = 12
"""Tokens. A message as short as "the second one" cannot be understood without the reply before it."""
REPEAT_CHARS = 200
"""A passage of this length is quoted once, however often it was sent."""
_TAG_TOKENS = 12
_NAMED_SCORE = 100
_SHORTEST_NAMED = 4
_PART_END = re.compile(r"(?<=\n)|(?<=[.!?] )|(?<=。)")


@dataclass(frozen=True)
class Quote:
    text: str
    ref: str
    is_reply: bool = False
    name: str | None = None
    lead: str = ""
    """Says what an answer at an interrupt answers. It is not the user's, so it stands outside the tag."""

    @cached_property
    def tokens(self) -> int:
        return count_text(self.text)

    @cached_property
    def overhead(self) -> int:
        return _TAG_TOKENS + count_text(self.lead + (self.name or ""))

    @cached_property
    def sentences(self) -> list[Sentence]:
        return sentences_in(self.text)

    @cached_property
    def parts(self) -> list[str]:
        """Its lines and sentences, which give the text again when they are joined."""
        return _PART_END.split(self.text)


Spoken = tuple[int, Quote]
"""A quote, with the index of its message."""


@per_message_and
def _quotes_in(message: AnyMessage, redact: Redactor) -> list[Quote]:
    if message.type == "ai":
        text = "" if calls_of(message) else text_of(message).strip()
        return [Quote(defused(redact(text)), ref_of(message), is_reply=True)] if text else []
    imported = handoff.split_handoff(message)
    text = encodable(imported.rest if imported else text_of(message))
    if media_of(message):
        text += f"\n{TEXT['media_removed']}"
    if message.name:  # In a group chat, nobody may write a tag with another's name.
        text = defused(text)
    quotes = [Quote(said.text, ref_of(message), said.is_reply, said.name) for said in imported.said] if imported else []
    quotes.append(Quote(text, ref_of(message), name=message.name))
    return [quote for quote in quotes if quote.text.strip()]


def spoken_in(sources: Sources, indexes: Iterable[int]) -> list[Spoken]:
    """The user's messages and answers at interrupts among those messages, and the replies that make no call."""
    job = sources.job
    calls = {exchange.result_index: exchange.action.call for exchange in sources.exchanges}
    spoken = []
    for index in indexes:
        message = job.transcript[index]
        if index in calls:
            if answer := answer_of(message):
                lead = defused(TEXT["in_answer"].format(call=call_line(calls[index], job.redact)))
                spoken.append((index, Quote(answer, ref_of(message), lead=f"{lead}\n")))
        elif (message.type == "ai" or is_from_user(message)) and not is_pinned(message):
            spoken += [(index, quote) for quote in _quotes_in(message, job.redact)]
    return spoken


def sentences_named(spoken: Sequence[Spoken], words: str) -> tuple[int, list[str]]:
    """The user's whole sentences in which the words last stand, and where. Part of one could mean the opposite."""
    for index, quote in reversed(spoken if len(words) >= _SHORTEST_NAMED else ()):
        if not quote.is_reply and (at := quote.text.find(words)) >= 0:
            return index, [s.text for s in quote.sentences if at - len(s.text) < s.start < at + len(words)]
    return -1, []


def _size(quotes: Iterable[Quote], each_at_most: float = float("inf")) -> int:
    return sum(int(min(quote.tokens, each_at_most)) + quote.overhead for quote in quotes)


def _budget(sources: Sources) -> int:
    """An early compaction is made only to save money, so it keeps all of the conversation that is in view."""
    job = sources.job
    has_files = any(exchange.action.is_on_file for exchange in sources.exchanges[-LOOKBACK:])
    tokens = int(job.room * (SHARE if has_files else SHARE_WITHOUT_FILES))
    if job.trigger != "early":
        return tokens
    start = window_start(job.transcript, job.record)
    was_kept = {pointer["index"] for pointer in (*job.record.get("head", ()), *job.record.get("carried", ()))}
    leaving = spoken_in(sources, (index for index in sources.gone if index >= start or index in was_kept))
    quoted = count_text(job.record.get("handoff", {}).get(handoff.CONVERSATION, ""))
    return max(tokens, int(quoted * 1.1) + _size(quote for _, quote in leaving))


def write(sources: Sources, tokens: int) -> str:
    """If not all fits, the longest lose their middles, and then the oldest go. The user's words and rules go last."""
    spoken = spoken_in(sources, sources.gone)
    turns = [sources.turns[index] for index, _ in spoken]
    quotes = _without_repeats([quote for _, quote in spoken], turns)
    users = {at: quote for at, quote in enumerate(quotes) if not quote.is_reply}
    replies = {at: quote for at, quote in enumerate(quotes) if quote.is_reply}
    for_users = max(
        int(tokens * USERS_SHARE),
        tokens - _size(replies.values()),
        min(_size(users.values(), SHORTEST_QUOTE), int(tokens * MAX_USERS_SHARE)),
    )
    names = sources.job.tool_names
    shown, rules = _users_within(users, for_users, names, set(sources.record.get("rules", ())))
    spent = _cost(rules) + sum(count_text(text) + users[at].overhead for at, text in shown.items())
    left_out = [at for at in users if at not in shown]
    # A reply stays only beside a message that it answers, or that answers it.
    replies = {at: quote for at, quote in replies.items() if at - 1 not in users or at - 1 in shown or at + 1 in shown}
    shown |= _replies_within(replies, users, tokens - spent)

    parts = []
    for at in sorted([*shown, *left_out[:1]]):
        if at in shown:
            parts.append(_tagged(quotes[at], _with_rules(shown[at], quotes[at], rules.get(at, [])), turns[at]))
        else:
            parts += _left_out({at: users[at] for at in left_out}, rules, names)
    if len(shown) < len(quotes) - len(left_out):
        parts.append(names.worded(TEXT["replies_left_out"]))
    return "\n".join(parts)


def _tagged(quote: Quote, text: str, turn: int) -> str:
    if quote.is_reply:
        return handoff.tagged(handoff.REPLY, text, {"ref": None if text == quote.text else quote.ref})
    return quote.lead + handoff.tagged(handoff.USER, text, {"turn": str(turn), "name": quote.name})


def _left_out(users: dict[int, Quote], rules: dict[int, list[Sentence]], names: ToolNames) -> list[str]:
    by_speaker: list[tuple[str | None, list[str]]] = []
    for at in sorted(users.keys() & rules.keys()):
        if not by_speaker or by_speaker[-1][0] != users[at].name:
            by_speaker.append((users[at].name, []))
        by_speaker[-1][1].append(" ".join(rule.text for rule in rules[at]))
    note = names.worded(TEXT["rules_kept" if by_speaker else "messages_left_out"]).format(count=len(users))
    excerpts = [
        handoff.tagged(handoff.USER, "\n".join(lines), {"excerpts": "true", "name": name}) for name, lines in by_speaker
    ]
    return [note, *excerpts]


def _with_rules(abridged: str, quote: Quote, rules: Sequence[Sentence]) -> str:
    """The rules stand where the message was cut, which keeps them in order."""
    if not rules:
        return abridged
    head = next((at for at, (a, b) in enumerate(zip(abridged, quote.text, strict=False)) if a != b), 0)
    cut = abridged.find("…]\n", head) + 3
    return "".join([abridged[:cut], *(f"{rule.text}\n" for rule in rules), "[…]\n", abridged[cut:]])


def _without_repeats(quotes: Sequence[Quote], turns: Sequence[int]) -> list[Quote]:
    """A repeated passage stays in the message that is kept longest: the first of the thread, or else the newest."""
    result = list(quotes)
    seen: dict[tuple[bool, str], int] = {}
    for at in [0, *reversed(range(1, len(quotes)))] if quotes else ():
        quote = quotes[at]
        if len(quote.text) < REPEAT_CHARS:
            continue
        keys = [(quote.is_reply, part.strip()) for part in quote.parts]
        text = _pointing_at(quote.parts, [seen.get(key) for key in keys])
        if text != quote.text:
            result[at] = replace(quote, text=text)
        for key in keys:
            seen.setdefault(key, turns[at])
    return result


def _pointing_at(parts: Sequence[str], turns: Sequence[int | None]) -> str:
    """The text, with a note in place of each long run of parts that another turn holds too."""
    runs: list[tuple[int | None, list[str]]] = []
    written = 0
    for part, turn in zip(parts, turns, strict=True):
        is_in_opening = written < REPEAT_CHARS and bool(runs) and runs[-1][0] is None
        holder = None if is_in_opening else turn  # An opening of its own stays whole, to say what the message is.
        if not runs or (part.strip() and holder != runs[-1][0]):
            runs.append((holder, []))
        runs[-1][1].append(part)
        written += len(part)
    texts = []
    for holder, run in runs:
        is_repeat = holder is not None and sum(map(len, run)) >= REPEAT_CHARS
        texts.append(TEXT["same_as_turn"].format(turn=holder) + "\n" if is_repeat else "".join(run))
    return "".join(texts)


def _users_within(
    users: dict[int, Quote], budget: int, names: ToolNames, named: Collection[str]
) -> tuple[dict[int, str], dict[int, list[Sentence]]]:
    """The text of each message that stays, and the rules from what does not."""
    if _size(users.values()) <= budget:
        return {at: quote.text for at, quote in users.items()}, {}
    spare = budget - _size(users.values(), SHORTEST_QUOTE)
    cut = {at: quote for at, quote in users.items() if spare < 0 or quote.tokens > SHORTEST_QUOTE}
    for_likely = spare // 2 if spare >= 0 else int(budget * LIKELY_RULES_SHARE)
    rules = _best_rules(cut, named, int(budget * NAMED_RULES_SHARE), for_likely)
    shown: dict[int, str] = {}
    missing = rules
    for _ in range(2):  # A rule in a message that stays costs nothing more, which the second pass allows for.
        fewer = _first_and_newest(users, budget - _cost(missing), names)
        absent = {at: [rule for rule in found if rule.text not in fewer.get(at, "")] for at, found in rules.items()}
        if not shown or _cost(absent) <= _cost(missing):
            shown = fewer
            missing = absent
    return shown, {at: found for at, found in missing.items() if found}


def _cost(rules: dict[int, list[Sentence]]) -> int:
    return sum(count_text(rule.text) + 1 for found in rules.values() for rule in found)


def _best_rules(
    users: dict[int, Quote], named: Collection[str], for_named: int, for_likely: int
) -> dict[int, list[Sentence]]:
    """Named rules first, then the likeliest. Of equals the later wins. A repeated rule stands where it last did."""
    latest = {sentence.text: (at, sentence) for at, quote in users.items() for sentence in quote.sentences}
    scored = [
        (_NAMED_SCORE if text in named else sentence.score, at, sentence) for text, (at, sentence) in latest.items()
    ]
    chosen: dict[int, list[Sentence]] = {}
    spent = 0
    for score, at, sentence in sorted((entry for entry in scored if entry[0] >= MIN_SCORE), reverse=True):
        size = count_text(sentence.text) + 1
        if spent + size <= (for_named if score == _NAMED_SCORE else for_likely):
            spent += size
            chosen.setdefault(at, []).append(sentence)
    return {at: sorted(found) for at, found in chosen.items()}


def _first_and_newest(users: dict[int, Quote], budget: int, names: ToolNames) -> dict[int, str]:
    """The first message often sets the task for all the rest, so it may take up to half of the budget."""
    first, *rest = users.values()
    places = list(users)
    share = max(budget // 2, budget - _size(rest))
    shortest = _size(rest, SHORTEST_QUOTE)
    if shortest + SHORTEST_QUOTE < budget:
        share = min(share, budget - shortest)
    if share < _TAG_TOKENS * 2:
        return {}
    opening = abridge(first.text, share - first.overhead, first.ref, names)
    newest = newest_within(rest, budget - count_text(opening) - first.overhead, names)
    return {places[0]: opening, **dict(zip(places[len(places) - len(newest) :], newest, strict=True))}


def newest_within(quotes: Sequence[Quote], budget: int, names: ToolNames) -> list[str]:
    """The newest quotes that fit at their shortest, with the rest of the budget shared among the long ones."""
    kept = _as_many_as_fit(reversed(quotes), SHORTEST_QUOTE, budget)[::-1]
    cap = _longest_allowed(kept, budget)
    return [quote.text if quote.tokens <= cap else abridge(quote.text, cap, quote.ref, names) for quote in kept]


def _replies_within(replies: dict[int, Quote], users: dict[int, Quote], budget: int) -> dict[int, str]:
    """Those that a short answer depends on have first claim, and then the newest."""

    def is_needed(at: int) -> bool:
        answer = users.get(at + 1)
        return answer is None or answer.tokens <= SHORT_ANSWER

    ranked = sorted(replies, key=lambda at: (is_needed(at), at), reverse=True)
    kept = _as_many_as_fit((replies[at] for at in ranked), SHORTEST_REPLY, budget)
    cap = _longest_allowed(kept, budget)
    return {at: two_ends(quote.text, cap) for at, quote in zip(ranked, kept, strict=False)}


def _as_many_as_fit(quotes: Iterable[Quote], shortest: int, budget: int) -> list[Quote]:
    kept = []
    for quote in quotes:
        budget -= min(quote.tokens, shortest) + quote.overhead
        if budget < 0:
            break
        kept.append(quote)
    return kept


def _longest_allowed(quotes: Sequence[Quote], budget: int) -> int:
    """The length to which the longest must be cut for all to fit."""
    left = budget - sum(quote.overhead for quote in quotes)
    for position, size in enumerate(sorted(quote.tokens for quote in quotes)):
        if size * (len(quotes) - position) > left:
            return left // (len(quotes) - position)
        left -= size
    return budget


NOTE = Note(handoff.CONVERSATION, _budget, write, quotes_the_user=True)
