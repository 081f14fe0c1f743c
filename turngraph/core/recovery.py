"""What to do about each kind of error from the model."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from turngraph.compression.job import DEFAULT_RESERVE
from turngraph.compression.view.adapting import MEDIA_MARK, block_name
from turngraph.core import meter as meters
from turngraph.core.backoff import wait_before_retry
from turngraph.core.effects import Steps
from turngraph.core.fitting import cannot_shrink, require_compression
from turngraph.core.model_input import NextRequest
from turngraph.core.responses import accepted_messages, with_prefix_changed
from turngraph.core.thread import Outcome, ThreadState
from turngraph.models.failures import Failure, PromptCutError, classify
from turngraph.models.media import Media
from turngraph.state.messages import blocks_of, has_provider_parts, is_media
from turngraph.state.records import Learned, Trigger

STANDARD_WINDOW = 200_000
"""Requests above this size are in the providers' long-context tier."""
MIN_USEFUL_OUTPUT = 512
MAX_REFUSALS = 6
_MAX_ADJUSTMENTS = 4
_CAP_MARGIN = 32
_WHOLE_NUMBER = re.compile(r"(?<![\w.\[-])\d{1,6}(?!\w|\.\w)")
"""Not part of a path such as `messages.3.content`, or of a model's name."""
_MEDIA_WORDS = {"image": "image|media", "file": "document|page|media"}


@dataclass
class Attempts:
    """The tries at one request."""

    output_cap: int | None
    waits: int = 0
    adjustments: int = 0


def recover(request: NextRequest, error: Exception, attempts: Attempts) -> Steps[Outcome[Trigger | None]]:
    """The value is None to try again, or why to compact first. An error with no cure is raised as it came."""
    run = request.run
    thread = request.thread
    failure = classify(error)
    if (yield from wait_before_retry(run, failure, attempts.waits)):
        attempts.waits += 1
        return Outcome(thread, None)
    if attempts.adjustments < _MAX_ADJUSTMENTS and (adjusted := _adjust(request, failure, attempts)):
        attempts.adjustments += 1
        run.emit({"type": "retry", "reason": failure.kind, "message": f"{failure.message}; {adjusted.why}"})
        return Outcome(adjusted.thread, None)
    if not isinstance(error, PromptCutError):  # That has had its own warning.
        run.emit({"type": "model_error", "reason": failure.kind, "message": failure.message})
    if (refusal := _too_large(request, failure)) is None:
        raise error
    require_compression(run, refusal.why)
    if refusal.thread.meter["refusals"] > MAX_REFUSALS:
        raise cannot_shrink(refusal.why) from error
    return refusal


def _adjust(request: NextRequest, failure: Failure, attempts: Attempts) -> Outcome[None] | None:
    """Change the request, but not its history, if that can get it accepted."""
    thread = request.thread
    thinking = request.run.provider.thinking_budget
    cap = attempts.output_cap or DEFAULT_RESERVE
    if "prompt_cache_key" in failure.message and not thread.learned.get("no_cache_key"):
        return Outcome(thread.learning(no_cache_key=True), None, "retrying without it")
    if failure.kind == "too_much_media" and (adjusted := _without_old_media(request, failure)):
        return adjusted
    if failure.kind == "thinking_prefix_mismatch" or failure.is_about_content:
        return _as_plain_text(request, failure)
    if failure.kind == "output_cap":
        lower = failure.limit if failure.limit and failure.limit < cap else cap // 2
        lower = min(lower, DEFAULT_RESERVE) if failure.prompt else lower  # That limit is the whole window, not a cap.
        if lower <= thinking:
            return None
        learned = Learned(output_cap=lower)
    elif failure.kind == "input_plus_output_overflow" and failure.limit and failure.prompt:
        lower = min(failure.limit - failure.prompt - _CAP_MARGIN, cap // 2 if attempts.adjustments else cap - 1)
        if lower < MIN_USEFUL_OUTPUT + thinking:
            return None
        learned = Learned(window=failure.limit)
    else:
        return None
    attempts.output_cap = max(lower, 1)
    thread = thread.learning(**learned)
    return Outcome(thread, None, f"retrying with the reply capped at {attempts.output_cap:,} tokens")


def _as_plain_text(request: NextRequest, failure: Failure) -> Outcome[None] | None:
    """One block that a provider refuses would otherwise fail every later request. The newest are suspected first."""
    view = request.view.messages
    known = request.past.plain
    is_reasoning = failure.kind == "thinking_prefix_mismatch"
    suspects = [
        (index, message.id or "")
        for index, message in enumerate(view)
        if has_provider_parts(message)
        and (message.id or "") not in known
        and (message.type == "ai" or not is_reasoning)
    ]
    accepted = 0 if is_reasoning else accepted_messages(request)
    if not (chosen := [name for index, name in suspects if index >= accepted] or [name for _, name in suspects]):
        return None
    what = "the earlier thinking" if is_reasoning else f"the media and reasoning of {len(chosen)} messages"
    return Outcome(_with_plain(request, chosen), None, f"retrying without {what}")


def _without_old_media(request: NextRequest, failure: Failure) -> Outcome[None] | None:
    """The oldest give way. Half of the limit is freed at once, since each such change breaks the cache."""
    sent = _media_sent(request, failure.message.lower())
    total = sum(each.size for each in sent)
    stated = [int(number) for number in _WHOLE_NUMBER.findall(failure.message) if int(number) < total]
    unseen = sum(each.size for each in sent if each.is_new)
    limit = max(stated) if stated else max(total // 2, min(unseen, total - 1))
    room = min(limit, max(limit // 2, unseen, 1))
    chosen = []
    for each in reversed(sent):
        if each.size <= room:
            room -= each.size
        else:
            chosen.append(each.name)
    if not chosen:
        return None
    thread = with_prefix_changed(request, _with_plain(request, chosen))
    return Outcome(
        thread, None, f"retrying without {len(chosen)} of the {len(sent)} images and documents, oldest first"
    )


class _SentMedia(NamedTuple):
    name: str
    size: int
    is_new: bool


def _media_sent(request: NextRequest, error: str) -> list[_SentMedia]:
    """The media of the kinds that the error speaks of, each sized in pages if the limit is."""
    view = request.view.messages
    known = request.past.plain
    last_reply = max((index for index, message in enumerate(view) if message.type == "ai" and message.id), default=-1)
    kinds = {kind for kind, words in _MEDIA_WORDS.items() if re.search(words, error)}
    sent = []
    for index, message in enumerate(view):
        for place, block in enumerate(blocks_of(message.content)):
            name = block_name(message, place)
            if is_media(block) and message.id not in known and name not in known:
                media = Media.of(block)
                if media.kind in kinds:
                    sent.append(_SentMedia(name, media.pages if "page" in error else 1, index > last_reply))
    return sent


def _with_plain(request: NextRequest, chosen: list[str]) -> ThreadState:
    """What has left the view is forgotten, so that the list does not grow for ever."""
    in_view = {message.id for message in request.view.messages}
    kept = sorted(name for name in request.past.plain if name.partition(MEDIA_MARK)[0] in in_view)
    return request.thread.noting(plain=[*kept, *chosen])


def _too_large(request: NextRequest, failure: Failure) -> Outcome[Trigger | None] | None:
    """Remember what a refusal says of the window and of our count. None if compaction is not the cure."""
    thread = request.thread
    tokens = request.tokens
    if failure.kind == "long_context_tier" and tokens > STANDARD_WINDOW:
        thread = thread.learning(window=STANDARD_WINDOW)
    elif failure.kind in ("context_overflow", "input_plus_output_overflow"):
        thread = thread.learning(window=failure.limit) if failure.limit else thread.learning(refused_at=tokens)
        if failure.prompt and failure.prompt > tokens:
            thread = meters.calibrated(thread, request.counted, failure.prompt)
    elif failure.kind != "payload_too_large":
        return None
    trigger: Trigger = "payload" if failure.kind == "payload_too_large" else "overflow"
    why = f"the request was too large for the provider ({failure.message})"
    return Outcome(thread.counting("refusals"), trigger, why)
