"""What the summarizer is asked, and what is accepted from it."""

import re
from collections.abc import Iterable, Sequence

from langchain_core.messages import AIMessage, AnyMessage

from turngraph.compression.actions import exchanges_in
from turngraph.compression.job import CompactionJob
from turngraph.compression.notes import conversation
from turngraph.compression.notes.note import Sources
from turngraph.compression.plan.boundaries import current_user_messages
from turngraph.compression.redaction import Redactor
from turngraph.compression.text import TEXT, abridge, one_line
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import defused
from turngraph.compression.view.view import window_start
from turngraph.models.providers.base import Ending
from turngraph.models.tokens import count_text
from turngraph.state.answers import answer_of
from turngraph.state.messages import calls_of, full_text, locate, media_of, opens_turn, point_at, role_of, text_of
from turngraph.state.records import Compaction

SUMMARY_SHARE = 0.2
MIN_SUMMARY_TOKENS = 2000
MAX_SUMMARY_TOKENS = 12_000
MAX_SUMMARY_WINDOW_SHARE = 0.05
MESSAGE_CHARS, MESSAGE_HEAD_CHARS, MESSAGE_TAIL_CHARS = 6000, 4000, 1500
BRIEF_RESULT_CHARS = 300
SMALLEST_SUMMARY_TOKENS = 50
SUMMARY_OVERRUN = 1.5
"""How far over its budget a summary may run before its middle is cut."""
MAX_NAMED_RULES = 200
_REPLACES = "replaces:"
_RULES = re.compile(r"<rules>(.*?)(?:</rules>|\Z)", re.DOTALL)
_THINKING = re.compile(r"\A\s*<(think|thinking|reasoning)>(?:.*?</\1>|.*)", re.DOTALL)


class UnusableSummary(Exception):
    """The summarizer answered, but not with a summary."""


class SummaryCutShort(UnusableSummary):
    pass


def summary_budget(content_tokens: int, window: int) -> int:
    """The cap wins over the floor, or a small window would fill with its own summary."""
    cap = min(window * MAX_SUMMARY_WINDOW_SHARE, MAX_SUMMARY_TOKENS)
    return int(min(max(content_tokens * SUMMARY_SHARE, MIN_SUMMARY_TOKENS), cap))


def space_for_summary(job: CompactionJob, draft: Compaction) -> int:
    return job.limits.usable - job.tokens(with_summary(draft, ".", scope=TEXT["summary_scope_overlapping"]))


def latest_words(transcript: Sequence[AnyMessage], budget: int, redact: Redactor) -> str:
    """It stays in view and so is not summarised, but it says what matters, and in which language."""
    words = "\n".join(text_of(transcript[index]) for index in current_user_messages(transcript))
    return defused(abridge(redact(words[:MESSAGE_CHARS]), budget)) or TEXT["empty"]


def serialized(messages: Iterable[AnyMessage], redact: Redactor, brief_results: bool = False) -> list[str]:
    """One labelled entry for each message. An imported handoff gives the user's words; its summary goes apart."""
    entries = []
    for message in messages:
        imported = handoff.split_handoff(message)
        text = full_text(message)
        if imported:
            text = "\n".join([*(said.text for said in imported.said if not said.is_reply), imported.rest])
        if brief_results and message.type == "tool" and not answer_of(message):
            text = one_line(redact(text[:MESSAGE_CHARS]), BRIEF_RESULT_CHARS)
        elif len(text) > MESSAGE_CHARS:  # redacted with a margin around each cut, so that none splits a secret
            head = redact(text[:MESSAGE_CHARS])
            tail = redact(text[-MESSAGE_CHARS:])
            gap = TEXT["cut"].format(chars=len(text) - MESSAGE_HEAD_CHARS - MESSAGE_TAIL_CHARS)
            text = f"{head[:MESSAGE_HEAD_CHARS]}\n{gap}\n{tail[-MESSAGE_TAIL_CHARS:]}"
        else:
            text = redact(text)
        if media_of(message):
            text += f" {TEXT['media_removed']}"
        speaker = f"user {message.name}" if message.type == "human" and message.name else role_of(message)
        entries.append(defused(f"[{speaker}] {text}"))
    return entries


def next_piece(entries: list[str], budget: int) -> tuple[str, list[str]]:
    """As many entries as fit the summarizer, and at least one; then those that are left."""
    count = 1
    spent = count_text(entries[0])
    while count < len(entries) and (spent := spent + count_text(entries[count]) + 1) <= budget:
        count += 1
    return "\n\n".join([abridge(entries[0], budget), *entries[1:count]]), entries[count:]


def accepted(reply: AIMessage, ending: Ending, redact: Redactor) -> str:
    if calls_of(reply):
        raise UnusableSummary("the summarizer called a tool")
    if ending == "refused":
        raise UnusableSummary("the summarizer refused")
    if ending == "failed":
        raise UnusableSummary("the summarizer stopped before its end")
    if ending != "complete":
        raise SummaryCutShort("the summary stopped at its length limit")
    if not (text := handoff.without_markers(_THINKING.sub("", text_of(reply)))):
        raise UnusableSummary("the summarizer returned no text")
    return defused(redact(text))


def split_rules(summary: str) -> tuple[str, list[str]]:
    """The summary without the rules that it names, and those. They have yet to be found in the user's words."""
    named = "\n".join(_RULES.findall(summary))
    lines = [line.strip().lstrip("-*• ").strip('"“”') for line in named.split("\n")]
    return _RULES.sub("", summary).strip(), list(filter(None, lines))[:MAX_NAMED_RULES]


def with_new_summary(
    job: CompactionJob, draft: Compaction, text: str, rules: Sequence[str], covers: int, has_gap: bool
) -> Compaction:
    """`covers` is the number of the transcript's messages that had been written when the summarizer stopped reading."""
    overlap = covers - window_start(job.transcript, draft)
    turn = sum(1 for message in job.transcript[:covers] if opens_turn(message))
    scope = TEXT["summary_scope_overlapping" if overlap > 0 else "summary_scope"].format(turn=turn)
    draft = with_rules(job, draft, rules)
    record = with_summary(draft, abridge(text, space_for_summary(job, draft) - 8), has_gap or overlap < 0, scope)
    if overlap < 0:  # More had to leave the view than the summary read, so the next one starts there.
        record["unsummarized_from"] = point_at(job.transcript, covers)
    return record


def with_rules(job: CompactionJob, draft: Compaction, named: Sequence[str]) -> Compaction:
    """Record the named rules that the user really wrote. One stays until a later one is said to replace it."""
    quoted = draft.get("handoff", {}).get(handoff.CONVERSATION)
    if not named or quoted is None:
        return draft
    sources = Sources(job, list(exchanges_in(job.transcript, roles=job.roles)), draft)
    spoken = conversation.spoken_in(sources, range(len(job.transcript)))
    rules = dict.fromkeys(draft.get("rules", ()))
    newer_at = -1
    for line in named:
        if line.lower().startswith(_REPLACES):
            older_at, older = conversation.sentences_named(spoken, line[len(_REPLACES) :].strip(' "“”'))
            for sentence in older if older_at < newer_at else ():
                rules.pop(sentence, None)
        else:
            newer_at, newer = conversation.sentences_named(spoken, line)
            rules |= dict.fromkeys(newer)
    draft = {**draft, "rules": list(rules)[-MAX_NAMED_RULES:]}
    has_left = "\n".join(text_of(job.transcript[index]) for index in sources.gone)
    if any(rule in has_left and rule not in quoted for rule in rules):  # Quote them, in the size that the quotes had.
        quoted = conversation.write(Sources(job, sources.exchanges, draft), count_text(quoted))
    return {**draft, "handoff": {**draft["handoff"], handoff.CONVERSATION: quoted}}


def with_summary(draft: Compaction, summary: str, has_gap: bool = False, scope: str = "") -> Compaction:
    sections = {handoff.SCOPE: scope, handoff.SUMMARY: summary, handoff.GAP: TEXT["no_summary"] if has_gap else ""}
    record: Compaction = {**draft, "handoff": {**draft.get("handoff", {}), **sections}}
    record.pop("unsummarized_from", None)
    return record


def unsummarized(transcript: Sequence[AnyMessage], record: Compaction) -> range:
    """The messages that left the view while no summary could be written."""
    end = window_start(transcript, record)
    if "unsummarized_from" in record:
        start = locate(transcript, record["unsummarized_from"])
        return range(min(record["unsummarized_from"]["index"], end) if start is None else start, end)
    return range(end, end)


def with_gap_noted(record: Compaction, old: Compaction, transcript: Sequence[AnyMessage]) -> Compaction:
    """For a record that is committed with no new summary: note where the next summary must start."""
    start = unsummarized(transcript, old).start
    if start < window_start(transcript, record):
        return {**record, "unsummarized_from": point_at(transcript, start)}
    return record
