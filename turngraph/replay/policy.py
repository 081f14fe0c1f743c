"""A policy: the settings, the engine and the summary model under which a log is played."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel

from turngraph.compression.engine import ContextEngine
from turngraph.compression.engines import engine_named
from turngraph.errors import SettingsError
from turngraph.models.windows import DEFAULT_WINDOW
from turngraph.replay.script import Log
from turngraph.settings import Settings

PolicyLike = str | ContextEngine | Settings | Mapping[str, Any]
"""An engine or its name, or settings. A mapping of settings may also have `engine` and `summary_model`."""
Policies = Mapping[str, PolicyLike] | Sequence[PolicyLike]

UNCHANGED = "default"
"""The name of a policy that changes nothing."""
_KINDS = "a policy is an engine, the name of one, a Settings, or a dict of settings"


@dataclass(frozen=True)
class Policy:
    settings: Settings
    engine: ContextEngine
    summary_model: BaseChatModel | str | None = None

    @classmethod
    def for_log(cls, log: Log, settings: Settings | None, summary_model: BaseChatModel | str | None) -> "Policy":
        """A thread starts from its own agent's settings and engine, but never calls that agent's models.

        When a background summary arrives depends on the clock, so they are off unless the caller has set them.
        """
        if settings is not None and not isinstance(settings, Settings):
            raise SettingsError(
                f"settings should be a Settings, not {type(settings).__name__}; a thread goes in config="
            )
        chosen = settings.model_fields_set if settings else set()
        start = log.setup.settings if log.setup else settings or Settings()
        window = log.window if log.setup else start.context_window or log.window
        start = start.changed({"context_window": window or DEFAULT_WINDOW})
        start = start if "background_summaries" in chosen else start.changed({"background_summaries": False})
        if log.setup is None:
            return cls(start, engine_named(start.context_engine), summary_model)
        policy = cls(start, log.setup.engine_for(start), summary_model)
        return policy.changed({name: value for name, value in settings or () if name in chosen})

    def changed(self, given: PolicyLike) -> "Policy":
        changes = changes_in(given)
        engine = changes.pop("engine", None)
        summary_model = changes.pop("summary_model", self.summary_model)
        settings = self.settings.changed(changes)
        engine = engine or changes.get("context_engine") or self.engine
        if isinstance(engine, str):
            engine = engine_named(engine)
        if not isinstance(engine, ContextEngine):
            raise SettingsError(f"the engine should be an instance of ContextEngine or a name, not {engine!r:.80}")
        is_off = "model_summaries" in changes and not settings.model_summaries
        return replace(self, settings=settings, engine=engine, summary_model=None if is_off else summary_model)

    @property
    def window(self) -> int:
        return self.settings.context_window or DEFAULT_WINDOW

    @property
    def has_summaries(self) -> bool:
        return self.summary_model is not None or (self.engine.writes_summaries and self.settings.model_summaries)


def changes_in(given: PolicyLike) -> dict[str, Any]:
    if isinstance(given, str | ContextEngine):
        return {} if given == UNCHANGED else {"engine": given}
    if isinstance(given, Mapping):
        return dict(given)
    if not isinstance(given, Settings):
        raise SettingsError(f"{_KINDS}, not {given!r:.80}")
    ambient = Settings()  # What the environment and config.toml set is in every Settings, and was not chosen here.
    return {
        name: value
        for name, value in given
        if name in given.model_fields_set and not (name in ambient.model_fields_set and value == getattr(ambient, name))
    }


def named(policies: Policies) -> dict[str, PolicyLike]:
    """Policies in a list are named after what they change."""
    if isinstance(policies, str | ContextEngine | Settings):
        policies = [policies]
    pairs = list(policies.items()) if isinstance(policies, Mapping) else [(name_of(each), each) for each in policies]
    names = [str(name) for name, _ in pairs]
    if not names:
        raise SettingsError(f"there is no policy to compare; {_KINDS}")
    if repeated := [name for name in names if names.count(name) > 1]:
        raise SettingsError(f"two policies are called {repeated[0]!r}; give each a name of its own")
    return {str(name): policy for name, policy in pairs}


def name_of(given: PolicyLike) -> str:
    changes = changes_in(given)
    engine = changes.pop("engine", None)
    words = [engine if isinstance(engine, str) else type(engine).__name__] if engine else []
    return " ".join([*words, *(f"{name}={value!s:.40}" for name, value in changes.items())]) or UNCHANGED
