"""What LangGraph hands a node or a hook, and what lasts from one of them to the next within a run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langgraph.channels.base import BaseChannel
from langgraph.runtime import Runtime

from turngraph.compression.view.cache import ViewCache
from turngraph.core.thread import Setup
from turngraph.prompt.memory import User
from turngraph.recall.index import RecallIndexes
from turngraph.runtime.execution import calling_run
from turngraph.runtime.private import CONFIG_KEY_CHECKPOINTER
from turngraph.runtime.shelves import memory_shelf, shelf_for
from turngraph.storage.shelf import Shelf


@dataclass(frozen=True)
class Parent:
    """What an embedded agent reads of its parent. It is never copied into the agent's own checkpoints."""

    setup: Setup
    history: list[AnyMessage]
    values: Mapping[str, Any]
    channels: Mapping[str, BaseChannel[Any, Any, Any]]
    logs: Mapping[str, list[Any]]
    """The agent's events and requests of earlier turns."""
    is_branch: bool


@dataclass(frozen=True)
class RunScope:
    """What lasts for one run, and is never stored."""

    is_steerable: bool = field(default_factory=lambda: calling_run() is None)
    """False for an agent that a tool has called: steering is meant for the one that the user talks to."""
    context: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """Our own settings for the run, where the caller's `context_schema` has no place for them."""
    parent: Parent | None = field(default=None, repr=False)
    holds_the_thread: bool = False
    """Whether the run has a lock that keeps every other process off its thread."""
    shelf: Shelf = field(default_factory=memory_shelf, repr=False)
    indexes: RecallIndexes = field(default_factory=RecallIndexes, repr=False)
    views: ViewCache = field(default_factory=ViewCache, repr=False)
    """These three serve a run that has no checkpointer."""


@dataclass(frozen=True)
class Invocation:
    setup: Setup
    config: RunnableConfig
    runtime: Runtime[Any]
    scope: RunScope

    @cached_property
    def thread_id(self) -> str:
        return str(self.config.get("configurable", {}).get("thread_id", ""))

    @cached_property
    def checkpointer(self) -> Any:
        return self.config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)

    @cached_property
    def shelf(self) -> Shelf:
        if not self.checkpointer:
            return self.scope.shelf
        return shelf_for(self.setup, self.checkpointer, self.runtime.store, self.thread_id)

    @property
    def inbox(self) -> Shelf | None:
        if not (self.scope.is_steerable and self.thread_id):
            return None
        return self.shelf if self.checkpointer else shelf_for(self.setup, None, self.runtime.store)

    @property
    def named_user(self) -> User:
        """On a server that authenticates, the identity is the server's word, whatever the run asks for."""
        identity = getattr(getattr(self.runtime.server_info, "user", None), "identity", None)
        namespace = self.context("memory_namespace")
        return User("" if identity is None else str(identity), "" if namespace is None else str(namespace))

    def context(self, name: str) -> Any:
        """A value of the run's context, whichever schema the caller gave that."""
        if name in self.scope.context:
            return self.scope.context[name]
        context = self.runtime.context
        return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
