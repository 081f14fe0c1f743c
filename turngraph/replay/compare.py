"""Playing several logs under several policies, with a progress bar."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from html import escape
from itertools import product
from typing import Any

from langchain_core.language_models import BaseChatModel
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from turngraph.errors import ContextWindowError, SettingsError
from turngraph.printable import printable
from turngraph.replay.comparison import Comparison
from turngraph.replay.logs import Sources, logs_of
from turngraph.replay.player import play
from turngraph.replay.policy import Policies, Policy, PolicyLike, named
from turngraph.replay.result import Replay
from turngraph.replay.script import Log
from turngraph.settings import Settings

Show = Callable[[str, int, int], None]
"""Takes what is being played, the steps done and the steps in all."""
_LABEL_CHARS = 48


def compare_policies(
    logs: Sources,
    policies: Policies,
    settings: Settings | None = None,
    *,
    summary_model: BaseChatModel | str | None = None,
    progress: bool = True,
) -> Comparison:
    """Replay every log under every policy, and set what each costs against what it forgets.

    A log is a file, a list of messages, or a thread as `(agent, config)` or `(checkpointer, config)`. A folder or a
    checkpointer stands for the logs in it. A policy is an engine, its name,
    or settings that change `settings`. Both come in a list, or in a dict by name.
    """
    chosen = named(policies)
    with progress_bar(progress) as show:
        return compared(logs_of(logs), chosen, settings, summary_model, show)


def compared(
    logs: Mapping[str, Log],
    policies: Mapping[str, PolicyLike],
    settings: Settings | None,
    summary_model: BaseChatModel | str | None,
    show: Show,
) -> Comparison:
    starts = {title: Policy.for_log(log, settings, summary_model) for title, log in logs.items()}
    # Every policy is checked before the first is played, so that a misspelt setting costs no wait.
    runs = {}
    for name, title in product(policies, logs):
        try:
            runs[name, title] = starts[title].changed(policies[name])
        except SettingsError as error:
            raise SettingsError(f"policy {name!r}: {error}") from None
    replays: dict[tuple[str, str], Replay] = {}
    failures: dict[tuple[str, str], str] = {}
    done = 0
    total = len(policies) * sum(log.steps for log in logs.values())
    for (name, title), policy in runs.items():
        on_step = partial(_advance, show, f"{name}: {title}", done, total)
        try:
            replays[name, title] = play(logs[title], policy, on_step, keeps_requests=False)
        except ContextWindowError as error:
            failures[name, title] = str(error)
        done += logs[title].steps
    if not replays:
        (name, title), cause = next(iter(failures.items()))
        raise ContextWindowError(f"no replay could finish; {name} stopped in {title}: {cause}")
    notes = [f"{title}: {note}" for title, log in logs.items() for note in log.script.notes]
    return Comparison(list(policies), list(logs), replays, failures, notes)


def _advance(show: Show, label: str, before: int, total: int, done: int, _: int) -> None:
    show(label, before + done, total)


@contextmanager
def progress_bar(is_wanted: bool = True) -> Iterator[Show]:
    """For a terminal or a notebook. Anywhere else it shows nothing."""
    console = Console(stderr=True)
    if not is_wanted or not (console.is_jupyter or console.is_terminal):
        yield lambda *_: None
    elif console.is_jupyter:
        yield from _in_notebook()
    else:
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        with Progress(*columns, TimeRemainingColumn(), console=console, transient=True) as progress:
            bar = progress.add_task("Reading", total=None)
            yield lambda label, done, total: progress.update(
                bar, description=printable(label)[:_LABEL_CHARS], completed=done, total=total
            )


def _in_notebook() -> Iterator[Show]:
    """The bars of rich and tqdm need ipywidgets there. A `progress` element needs nothing."""
    import IPython.display

    display: Any = IPython.display.display
    handle = display({"text/plain": "Reading"}, raw=True, display_id=True)
    shown = ("", -1)

    def show(label: str, done: int, total: int) -> None:
        nonlocal shown
        now = label, 100 * done // total
        if now != shown:  # A message for every step would flood the page.
            shown = now
            text = f"{done:,}/{total:,} steps: {printable(label)}"
            html = f'<progress value="{done}" max="{total}"></progress> {escape(text)}'
            handle.update({"text/html": html, "text/plain": text}, raw=True)

    try:
        yield show
    finally:
        handle.update({"text/plain": ""}, raw=True)
