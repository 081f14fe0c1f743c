"""One step, for a host that has no node for each part: check, compact if it is time, and send."""

from langchain_core.messages import AIMessage

from turngraph.compression.engine import Moment
from turngraph.core.decide import check
from turngraph.core.effects import Steps
from turngraph.core.model_input import Sender
from turngraph.core.opening import open_turn, settle_model
from turngraph.core.send import send
from turngraph.core.spending import limit_reached
from turngraph.core.summarize import compact, summarize_ahead
from turngraph.core.thread import Outcome, Run, ThreadState
from turngraph.state.messages import calls_of
from turngraph.state.records import Trigger


def take_step(run: Run, thread: ThreadState, sender: Sender) -> Steps[Outcome[AIMessage]]:
    """The graph's edges as a loop, which ends with a reply."""
    if not (thread.meter.get("turn_steps") and thread.prompt):
        thread = open_turn(run, thread).thread
    while True:
        if stop := out_of_money(run, thread):
            return Outcome(thread, stop)
        outcome = yield from check_and_ask(run, thread, sender)
        if isinstance(outcome.value, AIMessage):
            return Outcome(outcome.thread, outcome.value)
        thread = yield from compact(run, outcome.thread, sender, outcome.value, why=outcome.why)


def check_and_ask(run: Run, thread: ThreadState, sender: Sender) -> Steps[Outcome[AIMessage | Trigger]]:
    due = _compaction_due(run, thread)
    if due.value:
        return Outcome(due.thread, due.value, due.why)
    return (yield from ask(run, due.thread, sender))


def _compaction_due(run: Run, thread: ThreadState) -> Outcome[Trigger | None]:
    """What `should_compress` and then `preflight_check` decide."""
    if thread.meter.get("model") != run.provider.name:
        thread = settle_model(run, thread)
    if thread.meter.get("turn_steps") and not thread.meter.get("passes"):
        outcome = check(run, thread, "response")
        if outcome.value:
            return outcome
        thread = outcome.thread
    return check(run, thread, "preflight")


def check_unless_stopping(run: Run, thread: ThreadState, moment: Moment) -> Outcome[Trigger | None]:
    if limit_reached(run, thread):
        return Outcome(thread, None, "a spend limit is reached, so nothing is compacted")
    if thread.meter.get("is_rewritten"):
        return Outcome(thread, None, "a hook rewrites the messages, so call_model checks them after it")
    return check(run, thread, moment)


def ask(run: Run, thread: ThreadState, sender: Sender) -> Steps[Outcome[AIMessage | Trigger]]:
    """Send the request. After a reply, start the summary that the next few steps will need."""
    outcome = yield from send(run, thread, sender)
    reply = outcome.value
    if not isinstance(reply, AIMessage) or limit_reached(run, outcome.thread):
        return outcome
    thread = yield from summarize_ahead(run, outcome.thread, sender, is_answer=not calls_of(reply))
    return Outcome(thread, reply)


def out_of_steps(run: Run, thread: ThreadState) -> AIMessage | None:
    """The message that ends a turn which has used its budget of steps."""
    if thread.meter.get("turn_steps", 0) < run.settings.max_steps:
        return None
    message = (
        f"Stopped: this turn has used its budget of {run.settings.max_steps:,} steps without finishing. "
        "Send another message to continue, or raise max_steps."
    )
    run.emit({"type": "step_budget", "reason": "max_steps", "message": message})
    return AIMessage(message)


def out_of_money(run: Run, thread: ThreadState) -> AIMessage | None:
    """The message that ends a turn at a spend limit."""
    if not (reached := limit_reached(run, thread)):
        return None
    setting, sentence = reached
    run.emit({"type": "spend_limit", "reason": setting, "message": f"Stopped: {sentence}"})
    return AIMessage(f"Stopped: {sentence}")
