"""The work of `replay` and `tune`: from their arguments to logs and policies, and from the result to a page."""

import json
import pkgutil
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from turngraph.cli.database import open_threads
from turngraph.cli.inspect import default_page, write_page
from turngraph.cli.setup import assigned_values, settings_from
from turngraph.compression.engine import ContextEngine
from turngraph.errors import InputError, SettingsError
from turngraph.replay.compare import compare_policies, progress_bar
from turngraph.replay.player import replay_conversation
from turngraph.replay.policy import UNCHANGED
from turngraph.replay.tuning import tune
from turngraph.report.records import Text


def run_replay(
    files: Sequence[Path],
    threads: Sequence[str],
    database: str | None,
    name: str | None,
    policies: Sequence[str],
    output: Path | None,
    as_json: bool,
    text: Text,
    **options: Any,
) -> None:
    settings = settings_from(**options)
    model = options["model"]
    chosen = _policies(policies or [UNCHANGED])
    may_hold_many = (database and not threads) or any(map(Path.is_dir, files))
    is_single = len(files) + len(threads) == 1 and not (policies or as_json or may_hold_many)
    if not (output or as_json):
        output = default_page(_stem(files, threads) if is_single else "policies")
    with _logs(files, threads, database, name, output) as logs:
        if is_single:
            with progress_bar() as show:
                on_step = partial(show, "Replaying")
                shown: Any = replay_conversation(logs[0], settings, summary_model=model, on_step=on_step)
        else:
            shown = compare_policies(logs, chosen, settings, summary_model=model)
    if as_json:
        click.echo(json.dumps(shown.rows(), indent=1))
    else:
        Console().print(shown)
    if output:
        with redirect_stdout(sys.stderr if as_json else sys.stdout):
            write_page(output, shown.to_html(text=text))


def run_tune(
    files: Sequence[Path],
    threads: Sequence[str],
    database: str | None,
    name: str | None,
    output: Path | None,
    **options: Any,
) -> None:
    settings = settings_from(**options)
    output = output or default_page("tuning")
    with _logs(files, threads, database, name, output) as logs:
        tuning = tune(logs, settings, summary_model=options["model"])
    Console().print(tuning)
    click.echo()
    write_page(output, tuning.to_html())


@contextmanager
def _logs(
    files: Sequence[Path], threads: Sequence[str], database: str | None, name: str | None, output: Path | None
) -> Iterator[list[Any]]:
    for source in [*map(str, files), *filter(None, [database])]:
        if output and Path(source).resolve() == output.resolve():
            raise InputError(f"the page would overwrite {source}; choose another with --output")
    if not (threads or database):
        yield list(files)
        return
    with open_threads(database, settings_from(), creates=False) as saver:
        named: list[Any] = [(saver, {"configurable": {"thread_id": thread}}, name) for thread in threads]
        yield [*files, *(named or [saver])]


def _stem(files: Sequence[Path], threads: Sequence[str]) -> str:
    """A thread's replay must not take the place of its report."""
    return files[0].name.partition(".json")[0] if files else re.sub(r"[^\w-]", "_", threads[0])[:100] + "-replay"


def _policies(texts: Sequence[str]) -> dict[str, dict[str, Any]]:
    policies: dict[str, dict[str, Any]] = {}
    for text in texts:
        try:
            words = shlex.split(text)
        except ValueError as error:
            raise SettingsError(f"--policy {text!r}: {str(error).lower()}") from None
        engines = [word for word in words if "=" not in word]
        if not words or len(engines) > 1:
            raise SettingsError(f"--policy takes at most one engine and any NAME=VALUE settings, not {text!r}")
        policy = assigned_values([word for word in words if "=" in word])
        if engines and engines != [UNCHANGED]:
            policy["engine"] = _imported_engine(engines[0]) if ":" in engines[0] else engines[0]
        if (label := str(policy.pop("label", "") or " ".join(words))) in policies:
            raise SettingsError(f"two policies are called {label!r}; give one another name with label=")
        policies[label] = policy
    return policies


def _imported_engine(name: str) -> ContextEngine:
    """The current folder is searched last, so that a file in it cannot stand in for an installed package."""
    sys.path.append(str(Path.cwd()))
    try:
        found = pkgutil.resolve_name(name)
        engine = found() if isinstance(found, type) and issubclass(found, ContextEngine) else found
    except (ImportError, AttributeError, TypeError, ValueError, SyntaxError) as error:
        raise SettingsError(f"--policy {name}: cannot be loaded as MODULE:CLASS: {error}") from None
    if not isinstance(engine, ContextEngine):
        raise SettingsError(f"--policy {name}: is not a ContextEngine")
    return engine
