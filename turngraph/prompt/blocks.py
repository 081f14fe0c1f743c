"""The pieces of a system prompt."""

from dataclasses import dataclass

from turngraph.state.records import Tier
from turngraph.templates import load_text

TEXT = load_text("turngraph.prompt")


@dataclass(frozen=True)
class Block:
    name: str
    tier: Tier
    text: str = ""
    why_absent: str = ""
    """Read only when there is no text."""
