"""Telling provider errors apart by what they mean. Neither the status nor one wording is enough."""

import contextlib
import re
import time
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from langchain_core import exceptions

from turngraph.state.messages import as_json

Kind = Literal[
    "context_overflow",
    "input_plus_output_overflow",
    "payload_too_large",
    "too_much_media",
    "long_context_tier",
    "output_cap",
    "rate_limit",
    "request_exceeds_tpm",
    "quota",
    "thinking_prefix_mismatch",
    "authentication",
    "timeout",
    "network",
    "server",
    "invalid_request",
    "unknown",
]
OVERFLOWS: tuple[Kind, ...] = ("context_overflow", "input_plus_output_overflow", "payload_too_large")
TRANSIENT: frozenset[Kind] = frozenset({"rate_limit", "timeout", "network", "server"})

_LANGCHAIN_KINDS: tuple[tuple[type[Exception], Kind], ...] = (
    (exceptions.ContextOverflowError, "context_overflow"),
    (exceptions.ModelRateLimitError, "rate_limit"),
    (exceptions.ModelAuthenticationError, "authentication"),
    (exceptions.ModelPermissionDeniedError, "authentication"),
    (exceptions.ModelTimeoutError, "timeout"),
    (exceptions.ModelConnectionError, "network"),
    (exceptions.IncompleteStreamError, "network"),
    (exceptions.ModelInvalidRequestError, "invalid_request"),
    (exceptions.ModelNotFoundError, "invalid_request"),
)
_SDK_KINDS: tuple[tuple[str, Kind], ...] = (
    ("ratelimit", "rate_limit"),
    ("authentication|permissiondenied|credentials", "authentication"),
    ("timeout", "timeout"),
    ("connect|protocolerror|readerror|gaierror", "network"),
)
"""By the name of the class, for the errors of clients that do not raise LangChain's own."""
_CLIENT_ERRORS = (ValueError, LookupError, TypeError, AttributeError, exceptions.ModelInvalidRequestError)
_MAX_TEXT = 4000
_MAX_CAUSES = 4


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_CAP = r"max[_ ](?:new[_ ]|output[_ ]|completion[_ ])?tokens|maxoutputtokens|maxtokens|num_predict"
_OVER = r"too (?:long|large|big|many)|exceed|(?:longer|larger|greater|more) than|over the|overflow|must be <|above"
_PER_MINUTE = _any(r"per[ _-]?(?:min|hour|day)", r"\b[tr]p[md]\b")
_THROTTLED = _any(r"rate[ _-]?limit", "throttl", "too many requests", "please wait", "resource[_ ]exhausted")
_OUT_OF_CREDIT = _any("insufficient[_ ](?:quota|credit|balance|funds)", "credit balance", "billing", "more credits")
_BAD_KEY = _any(r"api[ _]key[ _](?:is )?(?:not valid|invalid|expired)", "invalid api key", "unrecognizedclient")
_BAD_REASONING = _any(
    r"(?s)\A(?=.*signature)(?=.*(?:thinking|thought))", "invalid_encrypted_content", r"item\b[^\n]{0,40}?'rs_"
)
_COMES_BACK = _any(r"(?:retry|try again) (?:in|after) \d", "retrydelay")
_WINDOW = _any(
    r"context[ _-]?(?:length|window|size|limit)", r"\bn_ctx\b", r"max(?:imum)?[_ ](?:model|seq\w*|prompt)[_ ]len"
)
_TOO_LONG = _any(
    rf"(?:prompt|input|conversation|history|context|messages?\b(?![.\[]\d)|tokens?\b)[^\n]{{0,80}}?(?:{_OVER})",
    rf"(?:{_OVER})[^\n]{{0,60}}?(?:context|tokens?\b|(?:input|prompt) length)",
    r"(?:reduce|shorte[nr])[^\n]{0,30}?(?:prompt|input|messages|conversation)",
    r"maximum (?:context|prompt|input) (?:length|size)",
    r"range of input length|context (?:length|window|size) (?:is|of) only",
    r"(?:上下文|输入|prompt|token)[^\n]{0,20}?(?:超|过长)",
)
_ABOUT_ONE_FIELD = _any(
    r"above_max_length",
    r"invalid '?tools",
    r"tools\W{1,3}\d",
    r"too many tools",
    r"number of (?!\w{0,12} ?tokens)",
    r"stop sequences|dimensions|pixels",
)
_MEDIA = r"(?:image|media|document|page)"
_TOO_MUCH_MEDIA = _any(
    rf"too (?:many|much) (?:\w{{1,12}} )?{_MEDIA}|number of (?:\w{{1,12}} )?{_MEDIA}s|{_MEDIA} count|many-image",
    rf"(?:at most|up to|more than|maximum of|max of|limit of|only|exceeded) \d{{1,6}} (?:pdf )?{_MEDIA}",
    rf"\d {_MEDIA}s\b[^\n]{{0,40}}?(?:exceed|max|limit)",
)
_ABOUT_BYTES = _any(
    r"(?:entity|payload|body|request)[_ ](?:is )?too[_ ]large", r"exceeds?[^\n]{0,40}?(?:bytes|\d ?mb\b)"
)
_ENVELOPE = re.compile(r"""\w{0,8}message["']:|param["']: ["']\w{1,20}""")
"""The keys around an error's words, which would otherwise read as talk of messages."""
_SMALLEST_WINDOW = 256
_LIMIT = _any(
    r"n_ctx\W{1,4}(\d+)",
    r"(?:context[ _-]?(?:length|window|size)|(?:model|prompt|input) length)"
    r"\W{0,3}(?:is|of|limit)?(?: only)?\W{0,3}(\d+)\b(?! \+)",
    r"\d (?:tokens )?> (\d+)",
    r"(?:allowed|limit(?: of| is)?|at most|maximum(?: of| is| value is)?|<=|less than or equal to|up to)"
    r"\W{1,4}(\d+)\b(?! \+)",
    r"(\d+) maximum",
    r"\[1, ?(\d+)\]",
)
_OUTPUT = _any(
    r"(\d+) (?:tokens )?(?:in|for) the (?:completion|output)",
    r"requested (\d+) output",
    r"\d \+ (\d+) >",
    rf"(?:{_CAP})\W{{0,3}}is too large: (\d+)",
    r"(\d+) `max_new_tokens`",
)
_PROMPT = _any(
    r"n_prompt_tokens\W{1,4}(\d+)",
    r"(\d+) (?:input tokens|`inputs` tokens)",
    r"(?:resulted in|too long:|token count(?: of)?|keep the first|requested tokens|contains)\W{1,2}(\d+)",
    r"(\d+) \+ \d+ >",
)
_TOTAL = _any(r"requested (?:about |a total of )?(\d+) tokens")


class FailedReplyError(exceptions.ModelAPIError):
    """The provider sent a reply, but with a stop reason that is unknown or that says it failed."""


class PromptCutError(exceptions.ContextOverflowError):
    """The server answered, but its usage shows that it dropped the start of the request."""

    def __init__(self, message: str, window: int) -> None:
        super().__init__(message)
        self.window = window


@dataclass(frozen=True)
class Failure:
    kind: Kind
    message: str
    limit: int | None = None
    """The window that the error states, or for `output_cap` the largest cap that it allows."""
    prompt: int | None = None
    """The prompt's tokens by the provider's count."""
    retry_after: float | None = None
    is_about_content: bool = False
    """Whether something in the messages may be the cause: the server or the client called the request malformed."""


def classify(error: BaseException) -> Failure:
    if isinstance(error, FailedReplyError):
        return Failure("server", str(error))
    if isinstance(error, PromptCutError):
        return Failure("context_overflow", str(error), error.window)
    chain = [error]
    while len(chain) < _MAX_CAUSES and (cause := chain[-1].__cause__):
        chain.append(cause)
    text = " ".join(map(_wording, chain)).lower()
    text = _ENVELOPE.sub(" ", re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))
    status = next(filter(None, map(_status, chain)), None)
    kind = _kind(text, status, _kind_by_class(chain))
    if kind in ("invalid_request", "unknown") and getattr(error, "is_retryable", False):
        kind = "server"
    message = _message(error)
    if kind == "context_overflow":
        return _overflow(text, message)
    is_malformed = status in (400, 415, 422) or (not status and isinstance(error, _CLIENT_ERRORS))
    limit = _number(_LIMIT, text) if kind == "output_cap" else None
    is_unexplained = kind in ("invalid_request", "unknown", "too_much_media")
    return Failure(kind, message, limit, None, _retry_after(error), is_malformed and is_unexplained)


def _kind_by_class(chain: list[BaseException]) -> Kind | None:
    if kind := next((kind for link in chain for cls, kind in _LANGCHAIN_KINDS if isinstance(link, cls)), None):
        return kind
    names = " ".join(cls.__name__ for link in chain for cls in type(link).__mro__).lower()
    return next((kind for pattern, kind in _SDK_KINDS if re.search(pattern, names)), None)


def _kind(text: str, status: int | None, by_class: Kind | None) -> Kind:
    """The wording comes first where it says more than a class can: a 429 may be a quota, and a 400 an overflow."""
    if _BAD_REASONING.search(text) and status != 429:
        return "thinking_prefix_mismatch"
    if "budget_tokens" in text:
        return "invalid_request"
    if re.search(r"long[ -]context", text) and re.search("extra usage|tier|subscription|beta|credits", text):
        return "long_context_tier"
    if _PER_MINUTE.search(text):
        return "request_exceeds_tpm" if "request too large" in text else "rate_limit"
    if status == 402 or (_OUT_OF_CREDIT.search(text) and not _COMES_BACK.search(text)):
        return "quota"
    if status == 429 or _THROTTLED.search(text) or by_class == "rate_limit":
        return "rate_limit"
    if status in (401, 403) or _BAD_KEY.search(text) or by_class == "authentication":
        return "authentication"
    if by_class == "timeout" or status in (408, 504) or "deadline exceeded" in text:
        return "timeout"
    if _TOO_MUCH_MEDIA.search(text) and "token" not in text:
        return "too_much_media"
    if size := _size_kind(text, status, by_class):
        return size
    if by_class == "network":
        return "network"
    if (status or 0) >= 500 or re.search("overloaded|server[_ ]error|unavailable", text):
        return "server"
    return "invalid_request" if status or by_class or "invalid" in text else "unknown"


def _size_kind(text: str, status: int | None, by_class: Kind | None) -> Kind | None:
    if _ABOUT_ONE_FIELD.search(text):
        return None
    names_window = _WINDOW.search(text)
    if re.search(rf"(?:{_CAP}) must be at least 1, got -", text):  # the window less the prompt
        return "context_overflow"
    if not names_window and not re.search(r"input|prompt", text) and re.search(rf"{_CAP}|maximum tokens you", text):
        return "output_cap" if re.search(rf"{_OVER}|at most|less than|range|\d > \d", text) else None
    if not names_window and "token" not in text and (status == 413 or _ABOUT_BYTES.search(text)):
        return "payload_too_large"
    if by_class == "context_overflow" or _TOO_LONG.search(text) or (names_window and re.search(_OVER, text)):
        return "context_overflow"
    return "payload_too_large" if status == 413 else None


def _overflow(text: str, message: str) -> Failure:
    """The numbers decide whether the prompt, the cap on the reply, or only their sum is too large."""
    limit = _number(_LIMIT, text)
    output = _number(_OUTPUT, text)
    total = _number(_TOTAL, text)
    limit = limit if limit and limit >= _SMALLEST_WINDOW else None
    prompt = total - (output or 0) if total else _number(_PROMPT, text)
    if not (limit and output and prompt) or prompt >= limit:
        return Failure("context_overflow", message, limit, prompt)
    if output >= limit:
        return Failure("output_cap", message, limit - prompt, prompt)
    return Failure("input_plus_output_overflow", message, limit, prompt)


def _number(pattern: re.Pattern[str], text: str) -> int | None:
    match = pattern.search(text)
    return int(next(filter(None, match.groups()))[:12]) or None if match else None


def _wording(error: BaseException) -> str:
    response = getattr(error, "response", None)
    parts = [str(error), getattr(error, "code", None), getattr(error, "body", None)]
    parts.append(response if isinstance(response, dict) else None)  # botocore
    return " ".join((part if isinstance(part, str) else as_json(part))[:_MAX_TEXT] for part in parts if part)


def _status(error: BaseException) -> int | None:
    response = getattr(error, "response", None)
    candidates = [getattr(error, "status_code", None), getattr(response, "status_code", None)]
    candidates.append(getattr(error, "code", None))
    if isinstance(response, dict):
        candidates.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((int(str(code)) for code in candidates if re.fullmatch(r"[45]\d\d", str(code))), None)


def _message(error: BaseException) -> str:
    body: Any = getattr(error, "body", None)
    if isinstance(body, dict):
        body = body.get("error", body)
    stated = body.get("message") if isinstance(body, dict) else body
    return " ".join(str(stated or error)[:500].split()) or type(error).__name__


def _retry_after(error: BaseException) -> float | None:
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    if stated := headers.get("retry-after"):
        with contextlib.suppress(ValueError):
            return max(float(stated), 0)
        with contextlib.suppress(ValueError):
            return max(parsedate_to_datetime(stated).timestamp() - time.time(), 0)
    match = re.search(r"(?:retry|try again) (?:in|after) (\d+(?:\.\d+)?) ?s", str(error)[:_MAX_TEXT].lower())
    return float(match[1]) if match else None
