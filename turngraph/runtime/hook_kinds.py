"""Telling what a LangChain middleware does."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ModelFallbackMiddleware,
    ModelRetryMiddleware,
    PIIMiddleware,
)

from turngraph.core.thread import Setup

AnyMiddleware = AgentMiddleware[Any, Any, Any]

_RIVALS = ("SummarizationMiddleware", "ContextEditingMiddleware")


def implements(middleware: AnyMiddleware, hook: str) -> bool:
    """Whether it has the hook, in its sync or its async form."""
    return overrides(middleware, hook) or overrides(middleware, f"a{hook}")


def overrides(middleware: AnyMiddleware, method: str) -> bool:
    return getattr(type(middleware), method) is not getattr(AgentMiddleware, method)


def may_mask(middleware: AnyMiddleware, hook: str) -> bool:
    """Whether the hook may mask text or choose the model. Those that come with LangChain and Deep Agents do neither."""
    forms = [getattr(type(middleware), name) for name in (hook, f"a{hook}") if overrides(middleware, name)]
    if isinstance(middleware, PIIMiddleware):
        return bool(forms)
    is_decorated = any(form.__qualname__.startswith(f"{hook}.") for form in forms)
    return is_decorated or not all(form.__module__.startswith(("langchain", "deepagents")) for form in forms)


def chained(wrappers: Sequence[Callable[..., Any]], innermost: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """The first wrapper is outermost. It serves async ones too, since each layer only hands its result on."""
    for wrapper in reversed(wrappers):
        innermost = partial(_through, wrapper, innermost)
    return innermost


def _through(wrapper: Callable[..., Any], handler: Callable[[Any], Any], request: Any) -> Any:
    return wrapper(request, handler)


def class_names(value: object) -> list[str]:
    return [cls.__name__ for cls in type(value).__mro__]


def _rivals_warning(stack: Iterable[AnyMiddleware]) -> str | None:
    """Middleware that rewrites history by itself breaks the cache, and may delete what `recall` would find."""
    rivals = [m.name for m in stack if any(name.endswith(_RIVALS) for name in (m.name, *class_names(m)))]
    if not rivals:
        return None
    return (
        f"{' and '.join(rivals)} also shortens the history, which breaks turngraph's cache and can lose messages. "
        "Remove it; in Deep Agents, use ContextMiddleware.for_deep_agents(), which takes its place."
    )


def retries_the_model(stack: Iterable[AnyMiddleware]) -> bool:
    """With such middleware the caller has chosen how to handle an outage, and our retries would multiply theirs."""
    return any(isinstance(middleware, ModelRetryMiddleware | ModelFallbackMiddleware) for middleware in stack)


def note_neighbours(setup: Setup, stack: Sequence[AnyMiddleware], before_the_view: Sequence[AnyMiddleware]) -> None:
    """Record in the setup what the core must know of the other middleware."""
    reviewers = [middleware for middleware in stack if isinstance(middleware, HumanInTheLoopMiddleware)]
    setup.reviewed_tools = frozenset(name for reviewer in reviewers for name in reviewer.interrupt_on)
    setup.has_masking_hooks = any(may_mask(hook, "wrap_model_call") for hook in before_the_view)
    if warning := _rivals_warning(stack):
        setup.rivals_warning = warning
        logging.getLogger("turngraph").warning("%s", warning)
