"""What the last turn left behind, in a graph whose input we see only once it is in the transcript."""

from langchain_core.messages import AnyMessage

from turngraph.core.results import steering
from turngraph.core.thread import Run, ThreadState
from turngraph.runtime.admission import new_from
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.races import finished_before_input
from turngraph.state.messages import calls_of
from turngraph.state.staging import open_round


def left_by_the_last_turn(call: Invocation, run: Run, thread: ThreadState) -> tuple[list[AnyMessage], list[AnyMessage]]:
    """The results of a stopped round and the steering that came too late, and the new messages that they go before."""
    start = new_from(thread.transcript)
    left: list[AnyMessage] = []
    reply, waiting = open_round(thread.transcript[:start])
    if reply and waiting and call.scope.is_steerable:
        ids = {calls_of(reply)[index]["id"] for index in waiting}
        left += {done.tool_call_id: done for done in finished_before_input(call) if done.tool_call_id in ids}.values()
    new = list(thread.transcript[start:] if left else thread.transcript[start:][-1:])
    return [*left, *steering(run, thread, follows_round=False)], new
