"""`compact`: the model asks for a compaction. The tool only answers; the check after its round finds the call."""

from langchain_core.tools import ToolException

from turngraph.models.tokens import count_text
from turngraph.tools.scope import builtin

MAX_NOTE_TOKENS = 2000


@builtin()
def compact(note: str = "", focus: str = "") -> str:
    if (tokens := count_text(note)) > MAX_NOTE_TOKENS:
        raise ToolException(f"the note has {tokens:,} tokens, and at most {MAX_NOTE_TOKENS:,} are kept; shorten it")
    return "Noted. Older messages are compacted before your next step, unless that would save too little."
