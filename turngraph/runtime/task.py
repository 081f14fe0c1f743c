"""One node or hook at work: from LangGraph's state, config and runtime to the core's values, and back to an update."""

import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, cast

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langchain_core.utils.utils import LC_AUTO_PREFIX
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp
from langgraph.runtime import Runtime

from turngraph.compression.view.cache import ViewCache
from turngraph.core.effects import Steps, steps_of
from turngraph.core.request_log.writing import SentRequest, entry_for
from turngraph.core.setup import Setup
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import SettingsError
from turngraph.prompt.memory import User, memory_for
from turngraph.recall.index import RecallIndexes
from turngraph.recall.sessions import SavedThread
from turngraph.runtime.channels import MESSAGES, RunOverrides, StateUpdate
from turngraph.runtime.models import provider_of
from turngraph.runtime.private import CONFIG_KEY_CHECKPOINTER, stored_messages, write_outside_task
from turngraph.runtime.shelves import StoreShelf, memory_shelf, shelf_for
from turngraph.runtime.tracing import tell_callbacks
from turngraph.state.events import Event
from turngraph.state.messages import encodable, with_ids
from turngraph.state.records import Compaction, Frame, LoggedRequest, Meter
from turngraph.storage.shelf import Shelf
from turngraph.tools.schemas import schema_of

logger = logging.getLogger("turngraph")
_ID = operator.attrgetter("id")


@dataclass(frozen=True)
class RunScope:
    """What lasts for one run, and is never stored."""

    is_steerable: bool = True
    """False for an agent that a tool has called: steering is meant for the one that the user talks to."""
    context: Mapping[str, Any] = field(default_factory=dict)
    """Our own settings for the run, where the caller's `context_schema` has no place for them."""
    results: Shelf = field(default_factory=memory_shelf)
    """Holds spilled results when there is no checkpointer and no store."""
    indexes: RecallIndexes = field(default_factory=RecallIndexes)
    """Holds the search index when there is no checkpointer."""
    views: ViewCache = field(default_factory=ViewCache)


class Task:
    def __init__(
        self,
        setup: Setup,
        state: Mapping[str, Any],
        config: RunnableConfig,
        runtime: Runtime[Any],
        scope: RunScope,
        name: str | None = None,
    ) -> None:
        self.state, self.config, self.runtime, self.name = state, config, runtime, name or setup.name
        self.scope = scope
        self.checkpointer: Any = config.get("configurable", {}).get(CONFIG_KEY_CHECKPOINTER)
        self.events: list[Event] = []
        self._requests: list[LoggedRequest] = []
        self.frame: Frame = (setup.keeps_frame and state.get("context_frame")) or Frame()
        self.thread = ThreadState(
            transcript=state.get("messages") or [],
            prompt=state.get("cached_prompt") or None,
            compaction=state.get("compaction") or Compaction(),
            meter=state.get("context_meter") or Meter(),
        )
        self._steps = self.thread.meter.get("steps", 0)
        self.run = self._run(setup, scope)

    def _run(self, setup: Setup, scope: RunScope) -> Run:
        if setup.model is None:
            raise SettingsError("ContextMiddleware works only in the middleware= of create_agent or create_deep_agent")
        configurable, store, frame = self.config.get("configurable", {}), self.runtime.store, self.frame
        thread_id, checkpointer = str(configurable.get("thread_id", "")), self.checkpointer
        overrides = {name: value for name in RunOverrides.__annotations__ if (value := self._context(name)) is not None}
        settings, shelf = setup.settings.changed(overrides), shelf_for(setup, checkpointer, store)
        user, memory = self._user(), None
        if setup.has_memory:
            memory = memory_for(user, None if store is None else StoreShelf(store), settings.home)
        tools = setup.toolbox.matching(frame["tools"]) if "tools" in frame else setup.toolbox.listed
        provider = provider_of(setup.model, self.config, {}, tools)
        return Run(
            setup=setup,
            thread_id=thread_id,
            settings=settings,
            provider=provider,
            summary_provider=None if setup.summary_model is None else provider_of(setup.summary_model, self.config, {}),
            tools=tools,
            shelf=shelf if checkpointer or store is not None else scope.results,
            indexes=setup.indexes if checkpointer else scope.indexes,
            emit=self.emit,
            log_request=self.log_request,
            prompt_model="" if setup.is_middleware else provider.name,
            host_prompt=frame.get("system", setup.system_blocks),
            ephemeral_prompt=encodable(self._context("ephemeral_prompt") or "").strip(),
            added_tokens=lambda: frame.get("added_tokens", 0),
            memory=memory,
            user=user,
            read_thread=self._read_thread,
            inbox=shelf if scope.is_steerable and thread_id else None,
            config=lambda: merge_configs(self.config, {"tags": [TAG_NOSTREAM], "run_name": "summary"}),
            has_next_turn=bool(checkpointer) and scope.is_steerable,
            views=setup.views if checkpointer else scope.views,
            is_checkpointed=bool(checkpointer),
        )

    def _read_thread(self, thread_id: str) -> SavedThread | None:
        saver, address = self.checkpointer, {"thread_id": thread_id, "checkpoint_ns": ""}
        if not saver or not (saved := saver.get_tuple({"configurable": address})):
            return None
        checkpoint = saved.checkpoint
        return SavedThread(checkpoint["id"], checkpoint["ts"][:10], lambda: stored_messages(saver, saved, MESSAGES))

    def _context(self, name: str) -> Any:
        """A value of the run's context, whichever schema the caller gave that."""
        if name in self.scope.context:
            return self.scope.context[name]
        context = self.runtime.context
        return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)

    def _user(self) -> User:
        """On a server that authenticates, a user's memory is their own whatever the run asks for."""
        identity = getattr(getattr(self.runtime.server_info, "user", None), "identity", None)
        return User(*("" if name is None else str(name) for name in (identity, self._context("memory_namespace"))))

    def emit(self, event: Event) -> None:
        """Stream an event now, and keep it for the update."""
        stamped: dict[str, Any] = {**event, "agent": self.name, "step": self._steps}
        self._steps += event["type"] == "step"
        for key in stamped.keys() & {"message", "reason", "note"}:
            stamped[key] = encodable(self.run.setup.redactor(stamped[key]))
        if event["type"] == "warning":
            logger.warning("%s", stamped["message"])
        self.events.append(cast(Event, stamped))
        self.runtime.stream_writer(dict(stamped))
        tell_callbacks(self.config, self.events[-1])

    def log_request(self, sent: SentRequest) -> None:
        """With no checkpointer, nobody could ask for the request later."""
        if self.checkpointer:
            log = self.state.get("context_requests") or []
            checkpoints = self.config["configurable"].get("checkpoint_map", {})
            log = log + self._requests if self._requests else log
            self._requests.append(entry_for(sent, log, self.checkpointed_messages(), checkpoints))

    def checkpointed_messages(self) -> Sequence[AnyMessage]:
        return self.thread.transcript

    def update(self, after: ThreadState) -> StateUpdate:
        """Only what has changed is written, since each write of a large key is stored."""
        before, update = self.thread, StateUpdate()
        if after.prompt is not before.prompt and after.prompt is not None:
            update["cached_prompt"] = after.prompt
        if after.compaction is not before.compaction:
            update["compaction"] = after.compaction
        if self.events:
            update["context_events"] = list(self.events)
        if self._requests:
            update["context_requests"] = list(self._requests)
        if after.meter != before.meter:
            update["context_meter"] = after.meter
        return update

    def saving_failures(self, work: Callable[[], Any]) -> Steps[Any]:
        """A node that raises writes nothing, so its failed request and events are stored beside its checkpoint."""
        try:
            return (yield from steps_of(work))
        except Exception as error:
            failures = [event for event in self.events if event["type"] in ("retry", "model_error", "warning")]
            if failures and self.checkpointer and not isinstance(error, GraphBubbleUp):
                with suppress(Exception):  # The first error is the one that the caller must see.
                    yield from write_outside_task(self.checkpointer, self.config, "context_events", failures)
                    if failed := [entry for entry in self._requests if "failed" in entry]:
                        yield from write_outside_task(self.checkpointer, self.config, "context_requests", failed[-1:])
            raise

    def as_requested(self, request: ModelRequest[Any], thread: ThreadState) -> tuple[Run, ThreadState]:
        """The run and the thread with the model, prompt, tools and messages that middleware has settled on."""
        history, appended = _split_off_appended(_with_lasting_ids(request.messages, self.thread.transcript))
        system = request.system_message.content if request.system_message else ""
        provider = provider_of(request.model, self.config, request.model_settings, request.tools)
        run = replace(self.run, provider=provider, tools=request.tools, host_prompt=system, appended=appended)
        return run, replace(thread, transcript=history if all(map(_ID, history)) else with_ids(history))

    def frame_update(self, run: Run, added_tokens: int) -> StateUpdate:
        frame = Frame(system=run.host_prompt or "", tools=list(map(schema_of, run.tools)), added_tokens=added_tokens)
        return {} if frame == self.frame else {"context_frame": frame}


def _with_lasting_ids(messages: Sequence[AnyMessage], transcript: Sequence[AnyMessage]) -> Sequence[AnyMessage]:
    """LangChain gives a message that a hook makes a random id, which will be another at the next step.

    Such a message takes the id of the one whose place it has taken, and otherwise has none.
    """
    if len(messages) == len(transcript) and all(map(operator.is_, messages, transcript)):
        return messages
    stored, present, lasting = set(map(_ID, transcript)), set(map(_ID, messages)), list(messages)
    for index, (new, old) in enumerate(zip_longest(messages, transcript[: len(messages)])):
        if new.id not in stored and (new.id or LC_AUTO_PREFIX).startswith(LC_AUTO_PREFIX):
            is_in_its_place = old is not None and old.type == new.type and old.id not in present
            lasting[index] = new.model_copy(update={"id": old.id if is_in_its_place else None})
    return lasting


def _split_off_appended(messages: Sequence[AnyMessage]) -> tuple[list[AnyMessage], list[AnyMessage]]:
    """Messages at the end that have no id were added for this request, so no compaction may point at them.

    One that follows a reply stands in for the user's own message, and is part of the history.
    """
    end = len(messages)
    while end > 1 and not messages[end - 1].id and messages[end - 1].type != "tool" and messages[end - 2].type != "ai":
        end -= 1
    return list(messages[:end]), list(messages[end:])
