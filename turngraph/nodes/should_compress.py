"""After each tool round: is it time to compact?"""

from turngraph.nodes.triggers import compact_or_continue
from turngraph.nodes.turn import Turn, Update


def should_compress(turn: Turn) -> Update:
    """On prompt tokens alone: a thinking model's output would set off a compaction far too early."""
    tokens = turn.meter.get("prompt_tokens") or turn.tokens()
    return compact_or_continue(turn, turn.pressure(tokens, "response"), otherwise="preflight_check")
