"""Where the protected head ends and the protected tail begins. No boundary falls inside a round."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from turngraph.compression.job import CompactionJob
from turngraph.compression.view.handoff import split_handoff
from turngraph.compression.view.view import replacement_for, shown, window_start
from turngraph.models.tokens import count_message
from turngraph.state.messages import is_steering, opens_turn

SOFT_CEILING = 1.5


def continues_round(message: AnyMessage) -> bool:
    return isinstance(message, ToolMessage) or is_steering(message)


def round_start(messages: Sequence[AnyMessage], index: int) -> int:
    """Move a cut back to the start of its tool round: providers reject a result without its call."""
    while index > 0 and continues_round(messages[index]):
        index -= 1
    return index


def size_in_view(job: CompactionJob, index: int) -> int:
    message = job.transcript[index]
    return count_message(shown(message, replacement_for(message, job.record), True))


def tail_start(job: CompactionJob, budget: int, with_floor: bool = True) -> int:
    """Walk back by rounds until the budget is spent. The last may run over, up to the soft ceiling."""
    transcript = job.transcript
    first = window_start(transcript, job.record)
    floor = max(job.settings.protect_last_n, 1) if with_floor else 1
    start = len(transcript)
    spent = 0
    has_reply = not with_floor
    while start > first:
        earlier = max(round_start(transcript, start - 1), first)
        size = sum(size_in_view(job, index) for index in range(earlier, start))
        is_owed = len(transcript) - start < floor or not has_reply
        if not is_owed and (spent >= budget or spent + size > budget * SOFT_CEILING):
            break
        start = earlier
        spent += size
        has_reply = has_reply or isinstance(transcript[earlier], AIMessage)
    return start


def head_end(job: CompactionJob) -> int:
    """Protection decays after the first handoff, ours or an imported one, or the head would never leave."""
    transcript = job.transcript
    first = window_start(transcript, job.record)
    if "handoff" in job.record or any(split_handoff(message) for message in transcript):
        return first
    end = min(first + job.settings.protect_first_n, len(transcript))
    while end < len(transcript) and continues_round(transcript[end]):
        end += 1
    return end


def current_user_messages(transcript: Sequence[AnyMessage]) -> list[int]:
    """The index of the user message that opened this turn, then those of its steering messages."""
    steering: list[int] = []
    for index in reversed(range(len(transcript))):
        if opens_turn(transcript[index]):
            return [index, *reversed(steering)]
        if is_steering(transcript[index]):
            steering.append(index)
    return steering[::-1]
