"""Counting tokens: with tiktoken where its vocabulary is on disk, else with a script-aware estimate."""

import contextlib
import math
import re
import threading
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

import tiktoken
import tiktoken.load
from cachetools import FIFOCache, cached
from langchain_core.messages import AIMessage, AnyMessage
from tiktoken_ext.openai_public import o200k_base  # type: ignore[import-untyped]

from turngraph.models.media import Media
from turngraph.state.memo import per_message
from turngraph.state.messages import CALL_BLOCKS, as_json, blocks_of, calls_of, is_media, is_text, text_of, type_of
from turngraph.state.records import Meter

CHARS_PER_TOKEN = 4
"""Only for limits that are stated in characters. Nothing is counted this way."""
MESSAGE_OVERHEAD = 4
CALL_OVERHEAD = 4
MEDIA_TOKENS = 1500
"""For an image, or for each page of a PDF."""
MAX_RATE = 2.5
"""Other tokenizers count up to 1.9 times o200k_base. A report far above that is not about our request."""
MAX_OVERHEAD = 500

_ENCODING = "o200k_base"
_LOADING = threading.Lock()
_PIECE_CHARS = 8192  # tiktoken panics on very long runs of one character
_SAMPLED_PIECES = 128
_SEALED = ("encrypted_content", "encrypted_index", "redacted_content", "data")
_SEALED_CHARS_PER_TOKEN = 5
_NOT_READ = ("signature", "id", "index")
_MAX_REMEMBERED = 200_000

# One match is about one token: a short word, a few digits or marks, one ideograph, a few letters of another alphabet.
_TOKEN_LIKE = re.compile(
    r"[ _.]?[A-Z]?[a-z]{1,9}| ?[A-Z]{1,3}|[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,3}\n?|\s{1,24}| ?[\u00c0-\u052f]{1,4}|.",
    re.DOTALL,
)
_RANDOM_LOOKING = re.compile(r"[A-Za-z0-9+/]{40,}")


@cache
def _encoding() -> tiktoken.Encoding | None:
    """Asked once, so that a process never mixes two ways of counting.

    tiktoken downloads a missing vocabulary with no timeout and has no switch for that, so this thread is refused it.
    """
    with _LOADING:
        download = tiktoken.load.read_file
        this_thread = threading.current_thread()

        def refuse(blobpath: str) -> bytes:
            if threading.current_thread() is this_thread:
                raise FileNotFoundError(blobpath)
            return download(blobpath)

        tiktoken.load.read_file = refuse
        try:
            return tiktoken.get_encoding(_ENCODING)
        except OSError:
            return None
        finally:
            tiktoken.load.read_file = download


def least_share() -> float:
    """The smallest share of our count that a provider's can be. The estimate is far too high for some scripts."""
    return 0.5 if _encoding() else 0.25


def counter_name() -> str:
    return _ENCODING if _encoding() else "estimate"


@cache
def fetch_vocabulary_in_background() -> None:
    def fetch() -> None:
        with contextlib.suppress(OSError, ValueError):  # offline: the estimate stays
            o200k_base()  # `get_encoding` would hold tiktoken's lock for as long as the download hangs.

    if not _encoding():
        threading.Thread(target=fetch, name="turngraph-vocabulary", daemon=True).start()


def estimate_tokens(text: str) -> int:
    """Base64 and hashes split finer than their letters suggest."""
    random_chars = sum(len(run) for run in _RANDOM_LOOKING.findall(text) if not run.isalpha())
    return len(_TOKEN_LIKE.findall(text)) + random_chars // 6


@cached(FIFOCache(_MAX_REMEMBERED), key=lambda text: (hash(text), len(text)), lock=threading.Lock())
def _count(text: str) -> int:
    """Remembered by hash, so that the cache keeps no text alive. Text over a million characters is sampled."""
    encoding = _encoding()
    starts = range(0, len(text), _PIECE_CHARS)
    sampled = starts[:: math.ceil(len(starts) / _SAMPLED_PIECES)]
    pieces = (text[start : start + _PIECE_CHARS] for start in sampled)
    total = sum(len(encoding.encode_ordinary(piece)) if encoding else estimate_tokens(piece) for piece in pieces)
    return total * len(starts) // len(sampled)


def count_text(text: str) -> int:
    return _count(text) if text else 0


def _count_block(value: Any, key: object = "") -> int:
    """A provider bills the reasoning inside a sealed field, which is much shorter than its ciphertext."""
    if isinstance(value, dict):
        return sum(_count_block(item, name) + 1 for name, item in value.items() if name not in _NOT_READ)
    if isinstance(value, list):
        return sum(map(_count_block, value))
    return len(str(value)) // _SEALED_CHARS_PER_TOKEN if key in _SEALED else count_text(str(value))


def _count_media(block: dict[str, Any]) -> int:
    source = block.get("source")
    if isinstance(source, dict) and source.get("type") in ("text", "content"):  # A document that is text.
        return _count_block(source.get("data") or source.get("content"))
    return MEDIA_TOKENS * Media.of(block).pages


@per_message
def count_text_and_calls(message: AnyMessage) -> int:
    calls = sum(CALL_OVERHEAD + count_text(call["name"] + as_json(call["args"])) for call in calls_of(message))
    return MESSAGE_OVERHEAD + count_text(text_of(message)) + calls


@per_message
def count_message(message: AnyMessage) -> int:
    total = count_text_and_calls(message)
    for block in () if isinstance(message.content, str) else blocks_of(message.content):
        if is_media(block):
            total += _count_media(block)
        elif not is_text(block) and type_of(block) not in CALL_BLOCKS:
            total += _count_block(block)
    if isinstance(message, AIMessage):
        total += count_text(str(message.additional_kwargs.get("reasoning_content") or ""))
    return total


def count_messages(messages: Iterable[AnyMessage]) -> int:
    return sum(map(count_message, messages))


class Scale(NamedTuple):
    """Between our count and the provider's, from the last request that both counted."""

    counted: int = 0
    reported: int = 0
    rate: float = 1.0
    overhead: int = 0

    @classmethod
    def of(cls, meter: Meter) -> "Scale":
        """A small gap is a template's fixed preamble. Taken as a rate, it would double the size of a long paste."""
        calibration = meter.get("anchor")
        if not calibration or calibration["counter"] != counter_name():
            return cls()
        counted = max(calibration["counted"], 1)
        reported = calibration["reported"]
        overhead = min(max(reported - counted, 0), MAX_OVERHEAD)
        rate = min((reported - overhead) / counted, MAX_RATE)
        return cls(counted, round(counted * rate) + overhead, rate, overhead)

    def to_provider_tokens(self, counted: int) -> int:
        """The provider's last count, plus ours for what has been added since."""
        if counted >= self.counted:
            return self.reported + math.ceil((counted - self.counted) * max(self.rate, 1))
        return self.overhead + math.ceil(counted * self.rate)

    def to_local_tokens(self, reported: int) -> int:
        if reported >= self.reported:
            return self.counted + int((reported - self.reported) / max(self.rate, 1))
        return max(int((reported - self.overhead) / self.rate), 0)
