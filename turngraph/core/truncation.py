"""Noticing from the usage that a server has dropped the start of a request, which it does with no error."""

from langchain_core.messages import AIMessage, AnyMessage

from turngraph.core.model_input import NextRequest
from turngraph.models.failures import PromptCutError
from turngraph.models.providers.base import Provider
from turngraph.models.tokens import count_message, count_text_and_calls, least_share
from turngraph.models.usage import Usage

_SMALLEST_WINDOW = 1024
"""A smaller report is a wrong count, and not the size of a server's window."""
_NEARLY_ALL = 0.98
_COUNTING_ERROR = 1.5
_TEMPLATE_SHARE = 0.1
_TEMPLATE_TOKENS = 300
"""Behind a gateway, the servers of one model differ by this much in how they write out a request."""


def is_plausible(request: NextRequest, usage: Usage) -> bool:
    """Whether the reported size can be that of this request."""
    if usage.prompt >= request.counted * least_share() or _may_be_shortened(request):
        return True
    return usage.prompt >= (request.counted - _uncertain_tokens(request)) * least_share()


def has_grown_too_little(request: NextRequest, usage: Usage) -> bool:
    """Such a report must not correct our count, or a server that drops a little at each step would never be noticed."""
    if usage.prompt >= _least_expected(request) or _may_be_shortened(request):
        return False
    return usage.prompt < _least_expected(request) - _uncertain_tokens(request)


def _least_expected(request: NextRequest) -> float:
    """The fewest tokens that a server which read the whole request could report, given its last report."""
    scale = request.scale
    if request.counted >= scale.counted:
        return scale.reported + (request.counted - scale.counted) * least_share()
    return request.counted * min(scale.rate, 1) * least_share()


def window_shown_by(request: NextRequest, usage: Usage) -> int | None:
    """The server's real window if it has cut this request, and None if it has read it all."""
    if not _SMALLEST_WINDOW <= usage.prompt < request.tokens or _may_be_shortened(request):
        return None
    if usage.prompt > request.counted * _COUNTING_ERROR:  # A test double may report one large number for any request.
        return None
    # Working out the allowance reads the whole view, and it can only clear a request, so most steps skip it.
    return _window_given(request, usage, 0) and _window_given(request, usage, _uncertain_tokens(request))


def _window_given(request: NextRequest, usage: Usage, uncertain: int) -> int | None:
    scale = request.scale
    last_report = request.thread.meter.get("prompt_tokens")
    has_stalled = usage.prompt == last_report and request.counted > scale.counted
    if has_stalled and usage.prompt < (request.tokens - uncertain) * _NEARLY_ALL:
        return usage.prompt
    if request.run.provider.refuses_long_requests:
        return None
    is_power_of_two = usage.prompt.bit_count() == 1  # Most windows are, and hardly any whole request.
    if is_power_of_two and _is_far_below(usage.prompt, request.tokens - uncertain):
        return usage.prompt
    read = usage.prompt + usage.cached + usage.written  # Some gateways leave cached tokens out of the prompt's count.
    if _is_far_below(read, _least_expected(request) - uncertain):
        return max(usage.prompt, scale.reported)  # A server that drops whole messages reads less than it could.
    return None


def require_all_read(provider: Provider, text: AnyMessage, usage: Usage) -> None:
    """The same check for a request of one message, such as a summary's, with no earlier report to compare it to."""
    if usage.prompt < _SMALLEST_WINDOW or provider.refuses_long_requests or provider.edits_context:
        return
    counted = count_text_and_calls(text)
    least = counted if usage.prompt.bit_count() == 1 else counted * least_share()
    if _is_far_below(usage.prompt, least):
        raise PromptCutError(f"the server read only {usage.prompt:,} of about {counted:,} tokens", usage.prompt)


def _is_far_below(reported: int, expected: float) -> bool:
    return reported < expected - max(expected * _TEMPLATE_SHARE, _TEMPLATE_TOKENS)


def _may_be_shortened(request: NextRequest) -> bool:
    """Whether the caller has arranged for the request to be made shorter after it has left us."""
    return request.run.provider.edits_context or request.run.added_tokens() < 0


def _uncertain_tokens(request: NextRequest) -> int:
    """A provider may drop earlier reasoning, and may charge far less than we do for an image or a page."""
    return round(sum(map(_uncertain_in, request.view.messages)) * max(request.scale.rate, 1) * _COUNTING_ERROR)


def _uncertain_in(message: AnyMessage) -> int:
    if isinstance(message, AIMessage) and "</think>" in message.text:
        return count_message(message)
    return count_message(message) - count_text_and_calls(message)
