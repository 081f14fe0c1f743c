"""From LangGraph's state, config and runtime to the core's values, and from those back to an update."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple, cast

from langchain_core.messages import AnyMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.constants import TAG_NOSTREAM

from turngraph.compression.view.cache import RunViews
from turngraph.core.thread import Run, ThreadState
from turngraph.errors import SettingsError
from turngraph.prompt.memory import personal_memory
from turngraph.runtime.admission import admitted, refuse_if_cut, refuse_without_person, refusing
from turngraph.runtime.channels import LOGS, RunOverrides, StateUpdate, TurnState
from turngraph.runtime.invocation import Invocation
from turngraph.runtime.journal import Journal
from turngraph.runtime.models import provider_of
from turngraph.runtime.owners import acting_user, other_threads_of
from turngraph.runtime.private import reduce_messages
from turngraph.runtime.savers import allows_calls_after_the_run
from turngraph.runtime.shelves import StoreShelf
from turngraph.runtime.stored import holds_a_prompt, upgraded, with_prompts
from turngraph.settings import SPEND_LIMITS, Settings
from turngraph.state.messages import encodable
from turngraph.state.records import Compaction, Frame, Meter

CALL_KIND = "turngraph_call"
"""In the config's metadata while a summary or an aside is asked for, so that hooks and callbacks can recognise it."""


class Opened(NamedTuple):
    state: TurnState
    run: Run
    journal: Journal


def open_run(call: Invocation, stored: Mapping[str, Any], *, starts_turn: bool = False) -> Opened:
    """Every host calls this at the start of each of its nodes or hooks."""
    state = readable(call, stored)
    parent = call.scope.parent
    # What a `Send` gave to a branch is in no checkpoint's `messages`.
    checkpointed = (stored if parent and parent.is_branch else state).get("messages") or []
    journal = Journal(call, state, checkpointed)
    with refusing(call, starts_turn):
        if starts_turn:
            state["context_meter"] = admitted(call, state)
        else:
            refuse_if_cut(call, state)
        run = make_run(call, state, journal)
        if starts_turn:
            refuse_without_person(run)
    if starts_turn:
        unsaved = {key: state[key] for key in stored if holds_a_prompt(stored, key)}
        journal.unsaved = cast(StateUpdate, {**unsaved, "context_meter": state["context_meter"]})
    return Opened(cast(TurnState, state), run, journal)


def readable(call: Invocation, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The state in today's format with its prompts. An embedded agent's has its parent's messages before its own."""
    setup = call.setup
    state = with_prompts(upgraded(stored, type(setup.engine_for(setup.settings)).__name__), call.shelf)
    if parent := call.scope.parent:
        state["messages"] = whole_transcript(parent.history, state)
        state |= {key: [*parent.logs[key], *(state.get(key) or ())] for key in LOGS}
    return state


def whole_transcript(history: list[AnyMessage], state: Mapping[str, Any]) -> list[AnyMessage]:
    """The parent's messages, as this turn's tools have edited them, and then the embedded agent's own."""
    edits = [value for key, value in state.get("parent_updates") or () if key == "messages"]
    own: list[AnyMessage] = state.get("messages") or []
    return reduce_messages(history, [*edits, own]) if edits else history + own


def make_run(call: Invocation, state: Mapping[str, Any], journal: Journal) -> Run:
    setup = call.setup
    if setup.model is None:
        raise SettingsError("ContextMiddleware works only in the middleware= of create_agent or create_deep_agent")
    frame = frame_of(state) if setup.keeps_frame else Frame()
    store = None if call.runtime.store is None else StoreShelf(call.runtime.store)
    user = acting_user(call, state.get("context_meter") or Meter())
    tools = setup.toolbox.matching(frame["tools"]) if "tools" in frame else setup.toolbox.listed
    provider = provider_of(setup.model, call.config, {}, tools)
    kept = setup if call.checkpointer else call.scope
    return Run(
        setup=setup,
        thread_id=call.thread_id,
        settings=_settings_of(call),
        provider=provider,
        summary_provider=None if setup.summary_model is None else provider_of(setup.summary_model, call.config, {}),
        tools=tools,
        shelf=call.shelf,
        indexes=kept.indexes,
        views=RunViews(kept.views),
        emit=journal.emit,
        events=journal.all_events,
        log_request=journal.log_request,
        prompt_model="" if setup.is_middleware else provider.name,
        host_prompt=frame.get("system", setup.system_blocks),
        ephemeral_prompt=encodable(call.context("ephemeral_prompt") or "").strip(),
        added_tokens=lambda: frame.get("added_tokens", 0),
        memory=personal_memory(user, store, setup.settings),
        user=user,
        read_thread=partial(other_threads_of, call, user),
        inbox=call.inbox,
        config=partial(side_config, call.config, "summary"),
        has_next_turn=bool(call.checkpointer) and call.scope.is_steerable,
        is_checkpointed=bool(call.checkpointer),
    )


def side_config(config: RunnableConfig, kind: str) -> RunnableConfig:
    """For a model call that is no step of the conversation. Its tokens stay out of the caller's stream."""
    return merge_configs(config, {"tags": [TAG_NOSTREAM], "run_name": kind, "metadata": {CALL_KIND: kind}})


def _settings_of(call: Invocation) -> Settings:
    """A value that equals the agent's own changes nothing, and Studio sends each field of its form."""
    settings = call.setup.settings
    names = (*RunOverrides.__annotations__, *SPEND_LIMITS)
    changes = {name: value for name in names if (value := call.context(name)) is not None}
    refused = [name for name, value in changes.items() if value != getattr(settings, name)]
    if call.context("ephemeral_prompt"):
        refused.append("ephemeral_prompt")
    if refused := [name for name in refused if name not in settings.run_overrides]:
        allowed = ", ".join(settings.run_overrides) or "nothing"
        raise SettingsError(f"a run's context may not set {refused[0]}; this agent's run_overrides allow {allowed}")
    if not allows_calls_after_the_run(call.checkpointer):
        changes["background_summaries"] = False
    return settings.changed(changes)


def thread_of(state: Mapping[str, Any]) -> ThreadState:
    return ThreadState(
        transcript=state.get("messages") or [],
        prompt=state.get("cached_prompt") or None,
        compaction=state.get("compaction") or Compaction(),
        meter=state.get("context_meter") or Meter(),
    )


def frame_of(state: Mapping[str, Any]) -> Frame:
    return state.get("context_frame") or Frame()


def state_update(state: Mapping[str, Any], after: ThreadState) -> StateUpdate:
    """Only what has changed is written, since each write of a large key is stored."""
    before = thread_of(state)
    update = StateUpdate()
    if after.prompt is not None and after.prompt != before.prompt:
        update["cached_prompt"] = after.prompt
    if after.compaction is not before.compaction and after.compaction != before.compaction:
        update["compaction"] = after.compaction
    if after.meter != before.meter:
        update["context_meter"] = after.meter
    return update
