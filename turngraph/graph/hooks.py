"""LangChain middleware in our graph: a node for each `before_*` and `after_*` hook, and chains of `wrap_*` hooks."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

from turngraph.errors import SettingsError
from turngraph.runtime.hook_kinds import AnyMiddleware, implements, overrides
from turngraph.runtime.private import RunnableCallable

Stage = Literal["before_agent", "before_model", "after_model", "after_agent"]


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
