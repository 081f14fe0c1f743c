"""How large one result, and one round of results, may be in a given window."""

from typing import NamedTuple

from turngraph.models.tokens import CHARS_PER_TOKEN, count_text

RESULT_SHARE, RESULT_FLOOR, RESULT_CAP = 0.15, 8_000, 100_000
ROUND_SHARE, ROUND_FLOOR, ROUND_CAP = 0.30, 16_000, 200_000
RESULT_CAPACITY_SHARE, ROUND_CAPACITY_SHARE = 0.35, 0.5
"""Shares of the tokens that history can take. Dense text, or a floor in a small window, would otherwise overflow."""


class Budget(NamedTuple):
    chars: int
    tokens: int

    def holds(self, text: str) -> bool:
        return len(text) <= self.chars and count_text(text) <= self.tokens

    def share(self, ways: int) -> "Budget":
        return Budget(self.chars // ways, self.tokens // ways)

    def less(self, taken: "Budget | str") -> "Budget":
        if isinstance(taken, str):
            taken = Budget(len(taken), count_text(taken))
        return Budget(self.chars - taken.chars, self.tokens - taken.tokens)

    def within(self, other: "Budget") -> "Budget":
        return Budget(min(self.chars, other.chars), min(self.tokens, other.tokens))

    def prefix_of(self, text: str) -> str:
        """As much of the start of `text` as fits, and at least one character, so that paging always moves on."""
        text = text[: max(self.chars, 1)]
        while len(text) > 1 and (size := count_text(text)) > self.tokens:
            text = text[: max(int(len(text) * min(0.95, self.tokens / size)), 1)]
        return text


def _scaled(window: int, share: float, floor: int, cap: int) -> int:
    return min(max(int(window * CHARS_PER_TOKEN * share), floor), cap)


def result_budget(window: int, history_capacity: int) -> Budget:
    chars = _scaled(window, RESULT_SHARE, RESULT_FLOOR, RESULT_CAP)
    return Budget(chars, int(history_capacity * RESULT_CAPACITY_SHARE))


def round_budget(window: int, history_capacity: int) -> Budget:
    return Budget(_scaled(window, ROUND_SHARE, ROUND_FLOOR, ROUND_CAP), int(history_capacity * ROUND_CAPACITY_SHARE))
