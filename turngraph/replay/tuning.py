"""Trying a range of settings on some logs, and checking the best of them on the others."""

import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from rich.console import Group, RenderableType
from rich.text import Text

from turngraph.errors import ContextWindowError
from turngraph.printable import printable
from turngraph.replay.compare import compared, progress_bar
from turngraph.replay.comparison import Comparison, name_or_count, page_of
from turngraph.replay.logs import Sources, logs_of
from turngraph.replay.policy import UNCHANGED, Policy, name_of
from turngraph.replay.result import Score
from turngraph.replay.script import Log
from turngraph.report.table import ShownAsText, table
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
Logs = Mapping[str, Log]
Compare = Callable[[Logs, Mapping[str, Changes]], Comparison]


@dataclass(frozen=True, repr=False)
class Tuning(ShownAsText):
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
        compare = partial(compared, settings=settings, summary_model=summary_model, show=show)
        by_size = sorted(logs_of(logs).items(), key=lambda item: -item[1].steps)  # So that both halves get long logs.
        to_choose = dict(by_size[::2])
        to_check = dict(by_size[1::2])
        steps_seen = 0
        if not to_check:
            title, log = by_size[0]
            steps_seen = max(log.steps // 2, 1)
            to_choose = {f"the first half of {title}": replace(log, script=log.script.until(steps_seen))}
            to_check = {title: log}
        tried, policies = _try_ranges(compare, to_choose, settings)
        tried_title = f"Tried on {name_or_count(to_choose)}"
        checked_title = f"Checked on {'the second half of ' if steps_seen else ''}{name_or_count(to_check)}"
        tuning = Tuning({}, _why_default(tried), tried, {}, tried_title, checked_title)
        if not (better := _better_than_default(tried.totals)):
            return tuning
        best = better[0]
        held_back = compare(to_check, {UNCHANGED: {}, best: policies[best]})
    return _checked(tuning, best, policies[best], held_back.totals_after(steps_seen))


def _try_ranges(compare: Compare, logs: Logs, settings: Settings | None) -> tuple[Comparison, dict[str, Changes]]:
    """The comparison, and the changes that each of its policies makes."""
    start = Policy.for_log(next(iter(logs.values())), settings, None).settings
    changes = [{name: value} for name in RANGES for value in RANGES[name] if value != getattr(start, name)]
    policies = {name_of(change): change for change in changes}
    tried = compare(logs, {UNCHANGED: {}, **policies})
    if UNCHANGED not in tried.totals:
        raise ContextWindowError(f"the settings to start from cannot finish every log: {tried.notes[0]}")
    together: Changes = {}
    for name in reversed(_better_than_default(tried.totals)):
        together |= policies[name]
    if len(together) > 1:
        policies[name_of(together)] = together
        with suppress(ContextWindowError):
            more = compare(logs, {name_of(together): together})
            replays = {**tried.replays, **more.replays}
            failures = {**tried.failures, **more.failures}
            tried = replace(tried, policies=[*tried.policies, *more.policies], replays=replays, failures=failures)
    return tried, policies


def _checked(tuning: Tuning, name: str, changes: Changes, checked: Mapping[str, Score]) -> Tuning:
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
