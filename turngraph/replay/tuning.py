"""Trying a range of settings on some logs, and checking the best of them on the others."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.language_models import BaseChatModel
from rich.console import Group, RenderableType
from rich.text import Text

from turngraph.errors import ContextWindowError
from turngraph.printable import printable
from turngraph.replay.compare import Show, compared, progress_bar
from turngraph.replay.comparison import Comparison, page_of
from turngraph.replay.logs import Log, Sources, logs_of
from turngraph.replay.policy import UNCHANGED, Policy, name_of
from turngraph.replay.scores import Score
from turngraph.report.table import plain_text, table
from turngraph.settings import Settings

RANGES: dict[str, tuple[Any, ...]] = {
    "compression_threshold": (0.35, 0.5, 0.7, 0.85),
    "tail_share": (0.04, 0.12, 0.25),
    "working_set_share": (0.1, 0.3, 0.45),
    "early_compaction": (True, False),
    "context_engine": ("compressor", "masking"),
}
"""Each value is tried alone. Then the values that did better than the default are tried together."""
COST_THAT_MATTERS = 0.03
"""As a share of the default's cost."""
LOSS_THAT_MATTERS = 0.01
"""As a share of what was needed."""

Changes = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Tuning:
    changes: Changes
    """The settings to change. Empty when the default is as good."""
    advice: str
    tried: Comparison
    """Every policy, on the logs that were used to choose."""
    checked: Mapping[str, Score]
    """The default and the best of the rest, on the steps that were held back. Empty if the default was the best."""
    tried_title: str
    checked_title: str

    @property
    def toml(self) -> str:
        return "\n".join(f"{name} = {json.dumps(value)}" for name, value in self.changes.items())

    @property
    def python(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in self.changes.items())})"

    @staticmethod
    def rows_of(scores: Mapping[str, Score]) -> list[tuple[str, float, str]]:
        return [(name, score.cost_per_step, f"{score.loss.share:.2%}") for name, score in scores.items()]

    def to_html(self, whole_page: bool = True) -> str:
        """The advice, and charts of cost against loss. It holds none of the logs' text."""
        return page_of(self.tried, whole_page, "none", tuning=self)

    def _repr_html_(self) -> str:
        return self.to_html(whole_page=False)

    def __rich__(self) -> RenderableType:
        columns = ("policy", ">cost a step", ">lost")
        parts: list[RenderableType] = [table(self.tried_title, columns, self.rows_of(self.tried.totals))]
        if self.checked:
            parts.append(table(self.checked_title, columns, self.rows_of(self.checked)))
        parts += [Text(printable(note)) for note in self.tried.notes]
        parts.append(Text(f"\n{self.advice}", "bold"))
        if self.changes:
            parts.append(Text(f"\nIn config.toml:\n\n{self.toml}\n\nIn Python:\n\n{self.python}"))
        return Group(*parts)

    def __repr__(self) -> str:
        return plain_text(self.__rich__())


def tune(
    logs: Sources,
    settings: Settings | None = None,
    *,
    summary_model: BaseChatModel | str | None = None,
    progress: bool = True,
) -> Tuning:
    """Look for settings that beat `settings` on cost or on loss, and are about as good on the other.

    `logs` are given as to `compare_policies`. It chooses on every other log, and checks its choice on the rest. A
    single log is split into its first and its second half.
    """
    with progress_bar(progress) as show:
        return _Search(logs_of(logs), settings, summary_model, show).run()


class _Search:
    def __init__(
        self, logs: dict[str, Log], settings: Settings | None, summary_model: BaseChatModel | str | None, show: Show
    ) -> None:
        self._settings = settings
        self._summary_model = summary_model
        self._show = show
        by_size = sorted(logs.items(), key=lambda item: -item[1].steps)  # So that both halves get long logs.
        self._to_choose = dict(by_size[::2])
        self._to_check = dict(by_size[1::2])
        self._steps_seen = 0
        self._checked_title = f"Checked on {_named(self._to_check)}"
        if len(logs) == 1:
            title, log = by_size[0]
            self._steps_seen = max(log.steps // 2, 1)
            self._to_choose = {f"the first half of {title}": replace(log, script=log.script.until(self._steps_seen))}
            self._to_check = logs
            self._checked_title = f"Checked on the second half of {title}"

    def run(self) -> Tuning:
        policies = self._single_changes()
        tried = self._compare(self._to_choose, {UNCHANGED: {}, **policies})
        if UNCHANGED not in tried.totals:
            raise ContextWindowError(f"the settings to start from cannot finish every log: {tried.notes[0]}")
        together: Changes = {}
        for name in reversed(_better_than_default(tried.totals)):
            together |= policies[name]
        if len(together) > 1:
            policies[name_of(together)] = together
            tried = self._with_one_more(tried, together)
        tuning = Tuning({}, _why_default(tried), tried, {}, f"Tried on {_named(self._to_choose)}", self._checked_title)
        if better := _better_than_default(tried.totals):
            return self._check(tuning, better[0], policies[better[0]])
        return tuning

    def _single_changes(self) -> dict[str, Changes]:
        start = Policy.for_log(next(iter(self._to_choose.values())), self._settings, None).settings
        changes = [{name: value} for name in RANGES for value in RANGES[name] if value != getattr(start, name)]
        return {name_of(change): change for change in changes}

    def _compare(self, logs: Mapping[str, Log], policies: Mapping[str, Changes]) -> Comparison:
        return compared(logs, policies, self._settings, self._summary_model, self._show)

    def _with_one_more(self, tried: Comparison, changes: Changes) -> Comparison:
        try:
            more = self._compare(self._to_choose, {name_of(changes): changes})
        except ContextWindowError:
            return tried
        replays = {**tried.replays, **more.replays}
        failures = {**tried.failures, **more.failures}
        return replace(tried, policies=[*tried.policies, *more.policies], replays=replays, failures=failures)

    def _check(self, tuning: Tuning, name: str, changes: Changes) -> Tuning:
        held_back = self._compare(self._to_check, {UNCHANGED: {}, name: changes})
        checked = {
            policy: Score.of([held_back.replays[policy, log] for log in held_back.compared_logs], self._steps_seen)
            for policy in held_back.totals
        }
        if len(checked) < 2 or not _better_than_default(checked):
            advice = f"The default is as good. {name} did better where it was chosen, but not where it was checked."
            return replace(tuning, checked=checked, advice=advice)
        default = checked[UNCHANGED]
        advice = (
            f"Use {name}. On steps that had no part in choosing it, it cost "
            f"{checked[name].cost / default.cost:.0%} of what the default cost, and lost "
            f"{checked[name].loss.share:.2%} of what was needed, against {default.loss.share:.2%}."
        )
        return replace(tuning, changes=changes, checked=checked, advice=advice)


def _better_than_default(scores: Mapping[str, Score]) -> list[str]:
    """The policies whose gain matters, and that are not worse on cost or on loss by what matters. Best first."""
    default = scores[UNCHANGED]
    gains = {}
    for name, score in scores.items():
        saved = (default.cost - score.cost) / max(default.cost, 1) / COST_THAT_MATTERS
        kept = (default.loss.share - score.loss.share) / LOSS_THAT_MATTERS
        if saved + kept >= 1 and min(saved, kept) > -1:
            gains[name] = saved + kept
    return sorted(gains, key=lambda name: -gains[name])


def _why_default(tried: Comparison) -> str:
    if not any(score.compactions for score in tried.totals.values()):
        return "The default is as good. No policy compacted at all, so try longer logs or a smaller window."
    return (
        "The default is as good. No other setting was clearly better on cost or loss without being worse on the other."
    )


def _named(logs: Mapping[str, Log]) -> str:
    return next(iter(logs)) if len(logs) == 1 else f"{len(logs):,} logs"
