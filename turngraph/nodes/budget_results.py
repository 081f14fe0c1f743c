"""Hold the round to its budget, and commit it to the transcript with any steering that has arrived."""

from turngraph.nodes.staging import unstaged
from turngraph.nodes.turn import Turn, Update
from turngraph.state.messages import STEERING
from turngraph.tools.budgets import round_budget


def budget_results(turn: Turn) -> Update:
    results, extra = unstaged(turn.state.get("staged_results") or ())
    if len(results) > 1:  # a lone result was held to this budget inside its call
        results = turn.spiller.round(results, round_budget(turn.limits.window, turn.room), turn.parts.toolbox.paged)
    steering = [message.model_copy(update={"additional_kwargs": {STEERING: True}}) for message in turn.steering()]
    turn.write(messages=[*results, *steering, *extra], staged_results=None)
    return turn.go("should_compress", f"{len(results)} results were committed")
