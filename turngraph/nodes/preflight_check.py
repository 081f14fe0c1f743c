"""Before each request: does it fit, and is a compaction due?"""

from turngraph.nodes.fitting import MAX_PASSES, cannot_shrink, make_room, require_compression
from turngraph.nodes.triggers import compact_or_continue
from turngraph.nodes.turn import Turn, Update


def preflight_check(turn: Turn) -> Update:
    if turn.tokens() > turn.limits.usable:
        make_room(turn)
    tokens, usable, passes = turn.tokens(), turn.limits.usable, turn.meter.get("passes", 0)
    if tokens > usable:
        problem = f"the request needs {tokens:,} tokens and the window has room for {usable:,}"
        require_compression(turn, problem)
        if passes >= MAX_PASSES + turn.meter.get("refusals", 0):
            raise cannot_shrink(problem)
        return turn.go_compact("full", problem)
    if passes or turn.meter.get("compacted_from"):  # our count runs high on purpose; the provider's comes next
        return turn.go("call_model", f"{tokens:,} tokens fit, and the provider has yet to count the last compaction")
    return compact_or_continue(turn, turn.pressure(tokens, "preflight"), otherwise="call_model")
