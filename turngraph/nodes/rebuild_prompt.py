"""After a compaction the cache is lost anyway, so this is when the prompt takes in new memory and edited files."""

from langgraph.graph import END

from turngraph.nodes.turn import Turn, Update
from turngraph.state.records import Pass


def rebuild_prompt(turn: Turn) -> Update:
    finished: Pass = turn.state.get("compaction_pass") or Pass()
    if finished.get("changed"):
        turn.build_prompt()
    turn.write(compaction_pass={})
    if finished.get("trigger") == "manual":
        return turn.go(END, "a manual compaction starts no turn")
    return turn.go(
        "preflight_check", "the prompt was rebuilt" if finished.get("changed") else "the view did not change"
    )
