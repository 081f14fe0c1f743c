"""LangChain middleware in our graph: a node and its edges for each `before_*` and `after_*` hook."""

from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple, get_args

from langgraph.config import get_config
from langgraph.graph import END, StateGraph
from langgraph.types import Command

from turngraph.core.effects import Effect, Steps
from turngraph.core.thread import Run
from turngraph.errors import SettingsError
from turngraph.graph import routes
from turngraph.graph.commands import in_this_graph, state_for_hooks
from turngraph.runtime.channels import TurnState
from turngraph.runtime.hook_kinds import AnyMiddleware, implements, overrides
from turngraph.runtime.private import RunnableCallable
from turngraph.runtime.tracing import untraced

Stage = Literal["before_agent", "before_model", "after_model", "after_agent"]
Router = Callable[[routes.Routed], Any]


class Hook(NamedTuple):
    middleware: AnyMiddleware
    stage: Stage

    @property
    def node(self) -> str:
        return f"{self.middleware.name}.{self.stage}"

    @property
    def jumps(self) -> list[str]:
        """Where it has declared that it may jump to."""
        declared = (getattr(form, "__can_jump_to__", None) for form in self._forms)
        return next(filter(None, declared), [])

    @property
    def runnable(self) -> RunnableCallable:
        return RunnableCallable(*self._forms, trace=False)

    @property
    def _forms(self) -> list[Any]:
        names = (self.stage, f"a{self.stage}")
        return [getattr(self.middleware, name) if overrides(self.middleware, name) else None for name in names]


class Hooks:
    def __init__(self, middleware: Sequence[AnyMiddleware]) -> None:
        self.middleware = list(middleware)
        names = [each.name for each in middleware]
        if repeated := next((name for name in names if names.count(name) > 1), None):
            raise SettingsError(f"there are duplicate middleware instances named {repeated!r}; remove or rename one")

    def at(self, stage: Stage) -> list[Hook]:
        """In the order in which they run, which for an `after_*` hook is the reverse of the list's."""
        hooks = [Hook(each, stage) for each in self.middleware if implements(each, stage)]
        return hooks[::-1] if stage.startswith("after") else hooks

    @cached_property
    def around_model(self) -> list[AnyMiddleware]:
        return [each for each in self.middleware if implements(each, "wrap_model_call")]

    @cached_property
    def around_tools(self) -> list[AnyMiddleware]:
        return [each for each in self.middleware if implements(each, "wrap_tool_call")]


class Junctions(NamedTuple):
    """The nodes at which a turn starts, a step starts and a turn ends: the first hook of each, if there is one."""

    hooks: list[Hook]
    turn_start: str
    step_start: str
    turn_end: str

    @classmethod
    def of(cls, hooks: Hooks) -> "Junctions":
        def first(stage: Stage, otherwise: str) -> str:
            return next((hook.node for hook in hooks.at(stage)), otherwise)

        step_start = first("before_model", "preflight_check")
        every = [h for s in get_args(Stage) for h in hooks.at(s)]
        return cls(every, first("before_agent", step_start), step_start, first("after_agent", END))


def run_hook(hook: Hook) -> Callable[[TurnState, Run], Steps[Any]]:
    runnable = hook.runnable

    def node(state: TurnState, run: Run) -> Steps[Any]:
        output = yield Effect.of(runnable, "invoke", state_for_hooks(state), get_config())
        if isinstance(output, dict):
            return in_this_graph(state, Command(update=output)).update
        return in_this_graph(state, output) if isinstance(output, Command) else output

    return node


def add_hook_edges(graph: StateGraph[Any, Any, Any, Any], hooks: Hooks, at: Junctions) -> None:
    """`before_model` runs before the checks, so that nothing which it redacts reaches a summary."""
    if hooks.at("before_model"):
        graph.add_conditional_edges(
            "budget_results", untraced(routes.after_round), {"next step": at.step_start, "answer": at.turn_end}
        )
    if after_model := hooks.at("after_model"):
        exits: dict[Hashable, str] = {"overflow": "prune", "reply": after_model[0].node, "answer": at.turn_end}
        graph.add_conditional_edges("call_model", untraced(routes.to_after_model), {**exits, "steered": at.step_start})
    after_reply = {"tool calls": "run_tools", "steered": at.step_start, "answer": at.turn_end, "late": "budget_results"}
    ends: dict[Stage, tuple[Router, dict[str, str]]] = {
        "before_agent": (lambda _: "next", {"next": at.step_start}),
        "before_model": (routes.after_before_model, {"after a round": "should_compress", "next": "preflight_check"}),
        "after_model": (routes.after_call_model, after_reply),
        "after_agent": (lambda _: "next", {"next": END}),
    }
    for stage, last_exit in ends.items():
        chain = hooks.at(stage)
        for hook, following in zip(chain, [*chain[1:], None], strict=False):
            router, targets = (lambda _: "next", {"next": following.node}) if following else last_exit
            # As in `create_agent`, the last hook after the model may jump without having declared it.
            jumps = ["model", "end", "tools"] if stage == "after_model" and not following else hook.jumps
            _add_edges(graph, hook, router, targets, jumps, at)


def _add_edges(
    graph: StateGraph[Any, Any, Any, Any],
    hook: Hook,
    router: Router,
    targets: dict[str, str],
    jumps: list[str],
    at: Junctions,
) -> None:
    if not jumps and len(targets) == 1:
        graph.add_edge(hook.node, targets["next"])
        return
    places = {"model": at.step_start, "end": END if hook.stage == "after_agent" else at.turn_end, "tools": "run_tools"}

    def route(state: routes.Routed) -> Any:
        jump = state.get("jump_to")
        if jump not in jumps:
            return router(state)
        if jump == "tools":
            return routes.sends_for(state) or router(state)
        return f"jump to {jump}"

    labelled: dict[Any, str] = {**{f"jump to {jump}": places[jump] for jump in jumps}, **targets}
    graph.add_conditional_edges(hook.node, untraced(route), labelled)
