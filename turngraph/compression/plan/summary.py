"""What the summarizer is asked, and what is accepted from it."""

import re
from collections.abc import Iterable, Sequence

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from turngraph.compression.actions import exchanges_in
from turngraph.compression.job import CompactionJob
from turngraph.compression.notes.quoting import found_rules, quote_requests, size_of, users_words
from turngraph.compression.plan.boundaries import current_user_messages
from turngraph.compression.redaction import Redactor
from turngraph.compression.text import TEXT, abridge, one_line
from turngraph.compression.view import handoff
from turngraph.compression.view.markers import defused_for_handoff
from turngraph.compression.view.view import indexes_in_view, window_start
from turngraph.models.providers.base import Ending
from turngraph.models.tokens import count_text
from turngraph.state.answers import answer_of
from turngraph.state.messages import calls_of, encodable, full_text, locate, media_of, point_at, role_of, text_of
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
_WORDS_PER_TOKEN = 0.6
MAX_NAMED_RULES = 200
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


def rules_text(budget: int, focus: str | None, instructions: str | None) -> str:
    """The caller's instructions replace what a summary holds, and not what keeps it short and safe."""
    length = TEXT["summary_length_with_own_instructions" if instructions else "summary_length"]
    rules = TEXT["summary_rules"].format(
        instructions=encodable(instructions.strip()) + "\n" if instructions else TEXT["summary_instructions"],
        length=length.format(words=int(budget * _WORDS_PER_TOKEN)),
    )
    return f"{rules}\n{TEXT['summary_focus'].format(focus=focus)}" if focus else rules


def request_in_place(rules: str) -> HumanMessage:
    """To follow the conversation as the model last saw it, so that the cache pays for reading it."""
    return HumanMessage(f"{TEXT['summary_in_place']} {rules}")


def request_for_text(request: str, conversation: str, previous: str, rules: str) -> HumanMessage:
    material = TEXT["summary_of_text"].format(
        request=request, previous=previous or TEXT["empty"], conversation=conversation
    )
    return HumanMessage(f"{material}\n\n{rules}")


def current_request(transcript: Sequence[AnyMessage], budget: int, redact: Redactor) -> str:
    """It stays in view and so is not summarised, but it says what matters, and in which language."""
    words = "\n".join(text_of(transcript[index]) for index in current_user_messages(transcript))
    return defused_for_handoff(abridge(redact(words[:MESSAGE_CHARS]), budget)) or TEXT["empty"]


def serialized(messages: Iterable[AnyMessage], redact: Redactor, brief_results: bool = False) -> list[str]:
    """One labelled entry for each message. An imported handoff gives the user's words; its summary goes apart."""
    entries = []
    for message in messages:
        imported = handoff.split_handoff(message)
        text = "\n".join([*imported.requests, imported.rest]) if imported else full_text(message)
        if brief_results and message.type == "tool" and not answer_of(message):
            text = one_line(redact(text[:MESSAGE_CHARS]), BRIEF_RESULT_CHARS)
        elif len(text) > MESSAGE_CHARS:  # redacted with a margin around each cut, so that none splits a secret
            head, tail = redact(text[:MESSAGE_CHARS]), redact(text[-MESSAGE_CHARS:])
            gap = TEXT["cut"].format(chars=len(text) - MESSAGE_HEAD_CHARS - MESSAGE_TAIL_CHARS)
            text = f"{head[:MESSAGE_HEAD_CHARS]}\n{gap}\n{tail[-MESSAGE_TAIL_CHARS:]}"
        else:
            text = redact(text)
        entries.append(
            f"[{role_of(message)}] {defused_for_handoff(text)}"
            + (f" {TEXT['media_removed']}" if media_of(message) else "")
        )
    return entries


def next_piece(entries: list[str], budget: int) -> tuple[str, list[str]]:
    """As many entries as fit the summarizer, and at least one; then those that are left."""
    count, spent = 1, count_text(entries[0])
    while count < len(entries) and (spent := spent + count_text(entries[count]) + 1) <= budget:
        count += 1
    return "\n\n".join([abridge(entries[0], budget), *entries[1:count]]), entries[count:]


def accepted(reply: AIMessage, ending: Ending, redact: Redactor) -> str:
    if calls_of(reply):
        raise UnusableSummary("the summarizer called a tool")
    if ending == "refused":
        raise UnusableSummary("the summarizer refused")
    if ending != "complete":
        raise SummaryCutShort("the summary stopped at its length limit")
    if not (text := handoff.without_markers(_THINKING.sub("", text_of(reply)))):
        raise UnusableSummary("the summarizer returned no text")
    return defused_for_handoff(redact(text))


def split_rules(summary: str) -> tuple[str, list[str]]:
    """The summary without the rules that it names, and those. They have yet to be found in the user's words."""
    lines = [
        line.strip().lstrip("-*• ").strip('"“”') for block in _RULES.findall(summary) for line in block.split("\n")
    ]
    return _RULES.sub("", summary).strip(), list(filter(None, lines))[:MAX_NAMED_RULES]


def with_rules(job: CompactionJob, draft: Compaction, claimed: Sequence[str]) -> Compaction:
    """The draft, with the named rules recorded, and among its quotes within the size that those had."""
    transcript, quoted = job.transcript, draft.get("handoff", {}).get(handoff.REQUESTS)
    if not claimed or not quoted:
        return draft
    exchanges, kept = list(exchanges_in(transcript, roles=job.roles)), set(indexes_in_view(transcript, draft))
    found = found_rules(users_words(transcript, exchanges, job.redact), claimed)
    rules = list(dict.fromkeys([*draft.get("rules", ()), *found]))[-MAX_NAMED_RULES:]
    gone = users_words(
        (message for index, message in enumerate(transcript) if index not in kept), exchanges, job.redact
    )
    if size_of(gone) > count_text(quoted) and not all(rule in quoted for rule in found):
        quoted = quote_requests(gone, count_text(quoted), job.tool_names, rules)
    return {**draft, "rules": rules, "handoff": {**draft["handoff"], handoff.REQUESTS: quoted}}


def with_summary(draft: Compaction, summary: str, has_gap: bool = False) -> Compaction:
    sections = {handoff.SUMMARY: summary, handoff.GAP: TEXT["no_summary"] if has_gap else ""}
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
