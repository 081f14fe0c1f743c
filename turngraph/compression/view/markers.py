"""The markers that say who is speaking, and the defusing of imitations in text that is not the user's."""

import re

from turngraph.state.messages import encodable

TAGS = (
    *("handoff", "user-message", "your-reply", "pinned", "earlier-summary", "recalled"),
    *("ledger", "kept-results", "working-set", "symbols", "current-plan"),
    "request",  # Stored handoffs of earlier releases have it in place of "user-message".
)
"""Our tags, which only we may write. So is every tag that starts with "handoff-"."""
STEERING_OPEN, STEERING_CLOSE = "<user-interjection>", "</user-interjection>"
HANDOFF_OPEN, HANDOFF_CLOSE = "<handoff>", "</handoff>"

_INVISIBLE = (
    "[\u00ad\u0300-\u036f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f"
    "\u3164\ufe00-\ufe0f\ufeff\uffa0\U000e0000-\U000e0fff\x00-\x08\x7f]"
)
_LOOKALIKES = {
    **{"a": "аα", "c": "сϲ", "d": "ԁ", "e": "е", "h": "һ", "i": "іı", "j": "ј", "n": "п", "o": "оο"},
    **{"p": "р", "q": "ԛ", "r": "г", "s": "ѕ", "t": "т", "u": "υ"},
}
_FULL_WIDTH = 0xFEE0


def _loosely(word: str) -> str:
    """The word, also with invisible characters in it or with letters of other scripts that look the same."""
    return f"{_INVISIBLE}*+".join(f"[{c}{chr(ord(c) + _FULL_WIDTH)}{_LOOKALIKES.get(c, '')}]" for c in word)


def _tag(*names: str) -> re.Pattern[str]:
    """The opening bracket of such a tag. `<request-id>` is another tag, and `List<Request>` is code."""
    gap = rf"(?:[\s/／]|{_INVISIBLE})*+"
    whole_name = rf"(?:{'|'.join(map(_loosely, names))}){_INVISIBLE}*+(?![\w.:-])"
    name = rf"(?:{whole_name}|{_loosely('handoff-')})"
    return re.compile(rf"{_opening(_ANGLES)}(?!(?<=\w<)(?-i:[A-Z][a-z]+)[>,\[])(?={gap}{name})", re.IGNORECASE)


def _opening(brackets: str) -> str:
    """One of the brackets, or an escape for "<". It starts with one set of characters, which is quick to scan for."""
    return rf"[{brackets}&\\](?:(?<=[{brackets}])|(?<=&)(?:lt;|#60;|#x3c;)|(?<=\\)u003c)"


_ANGLES = "<＜﹤‹〈⟨"
_GAP = rf"[\W_{_INVISIBLE[1:-1]}]{{0,32}}+"
_FAKE_STEERING = re.compile(
    _opening(rf"{_ANGLES}\[") + _GAP + _loosely("user") + _GAP + _loosely("interjection"), re.IGNORECASE
)
_FAKE_TAG = _tag(*TAGS)


def as_steering(text: str) -> str:
    return f"{STEERING_OPEN}\n{text}\n{STEERING_CLOSE}"


def defused(text: str) -> str:
    """Text that is not ours, as the model may see it: nothing in it reads as the user's voice or as ours."""
    return _FAKE_TAG.sub("<quoted-", _FAKE_STEERING.sub("<imitation-in-tool-output", encodable(text)))
