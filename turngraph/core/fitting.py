"""The errors for a request that cannot fit, each naming what is too large and the ways out."""

from turngraph.compression.plan.last_resort import MIN_HISTORY_TOKENS
from turngraph.core.model_input import NextRequest
from turngraph.core.opening import with_new_prompt
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import ContextWindowError
from turngraph.models.tokens import count_messages, count_text
from turngraph.state.messages import text_in

MAX_PASSES = 3
_WAYS_OUT = "compact by hand (compress() or /compress), start a new thread (/new), or use a model with a larger window"


def require_compression(run: Run, problem: str) -> None:
    if not run.settings.compression_enabled:
        raise ContextWindowError(f"{problem}, and compression is off. Set compression_enabled, {_WAYS_OUT}.")


def cannot_shrink(problem: str) -> ContextWindowError:
    return ContextWindowError(
        f"{problem}, and no compaction can make it smaller. Check context_window, or start a new thread."
    )


def with_space_for_history(run: Run, thread: ThreadState) -> ThreadState:
    """No compaction helps when the fixed part fills the window: build the prompt smaller if possible, else raise."""
    request = NextRequest(run, thread)
    prompt = thread.prompt
    if prompt and prompt["window"] > request.limits.window and request.history_capacity < request.fixed_tokens:
        thread = with_new_prompt(run, thread)  # Its files were cut for a larger window.
        request = NextRequest(run, thread)
    if request.history_capacity > MIN_HISTORY_TOKENS:
        return thread
    sizes = _fixed_parts(request)
    limits = request.limits
    largest = max(sizes, key=lambda name: sizes[name])
    raise ContextWindowError(
        f"the system prompt and tool schemas take {request.fixed_tokens:,} tokens, which leaves no room in a window of "
        f"{limits.window:,} with {limits.reserve:,} kept for the reply. The largest part is {largest}, at "
        f"{sizes[largest]:,} tokens: shorten it, defer tools, lower max_output_tokens, or use a larger window."
    )


def _fixed_parts(request: NextRequest) -> dict[str, int]:
    run = request.run
    prompt = request.thread.prompt
    blocks = {block["name"]: block["tokens"] for block in (prompt["blocks"] if prompt else ())}
    if run.host_prompt is not None:
        blocks["system_prompt"] = count_text(text_in(run.host_prompt))
    return {
        **{f"the prompt's block {name!r}": tokens for name, tokens in blocks.items()},
        "the opening system messages": count_text(request.system_text) - sum(blocks.values()),
        "the tool schemas": request.offer.tokens,
        "the ephemeral prompt": count_text(run.ephemeral_prompt),
        "what other middleware adds": count_messages(run.appended) + max(run.added_tokens(), 0),
    }
