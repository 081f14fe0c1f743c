"""The commands and their options. Each imports its work when it runs, so that `--help` is instant."""

import io
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from turngraph.cli.outcome import CommandWithJson
from turngraph.errors import TurngraphError
from turngraph.printable import printable

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
FILE = click.Path(dir_okay=False, path_type=Path)
INTERRUPTED = 130
_MAX_IDLE_DAYS = 36_500


def _together(*decorators: Decorator) -> Decorator:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def _setting_options(
    model_help: str = "NAME, or PROVIDER:NAME. Also TURNGRAPH_MODEL, or model in config.toml.",
) -> Decorator:
    return _together(
        click.option("--model", help=model_help),
        click.option("--base-url", help="An OpenAI-compatible endpoint. Also OPENAI_BASE_URL."),
        click.option("--window", "context_window", type=int, help="The window in tokens."),
        click.option("--engine", "context_engine", help="compressor, masking, or an installed engine."),
        click.option(
            "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Any other setting. May be repeated."
        ),
    )


def _text_option(help_text: str) -> Decorator:
    choices = click.Choice(["redacted", "exact", "none"])
    return click.option("--text", type=choices, default="redacted", show_default=True, help=help_text)


_database_option = click.option(
    "--database", help="The threads' SQLite file or PostgreSQL URL.  [default: threads.db in the home folder]"
)
_tools_option = click.option(
    "--tools",
    help="Built-in tools, between commas: read_file, write_file, edit_file, terminal, memory, skills, "
    "compact, session_search. "
    "Start with + to add to the default.  "
    "[default: all but session_search; skills only if there is a skills folder]",
)
_agent_options = _together(
    _setting_options(),
    _tools_option,
    _database_option,
    click.option("--thread", help="The thread to continue or start."),
    click.option("--continue", "-c", "continues", is_flag=True, help="Continue the last thread of this folder."),
    click.option(
        "--yes", "-y", is_flag=True, help="Approve everything: commands, edits, and reads outside the project."
    ),
)
_identity_option = click.option("--identity", help="The user, by the name that a LangGraph server authenticates.")
_deleting_options = _together(
    _database_option,
    click.option("--store", help="The store's SQLite file or PostgreSQL URL.  [default: the URL of --database]"),
    click.option("--yes", "-y", is_flag=True, help="Delete without asking."),
)
_log_options = _together(
    click.argument("files", nargs=-1, metavar="[LOG]...", type=click.Path(path_type=Path)),
    click.option(
        "--thread", "threads", multiple=True, help="A saved thread. May be repeated.  [default: all in --database]"
    ),
    _database_option,
    click.option("--name", help="The agent to replay, in a thread of a larger graph that has several."),
    _setting_options("The model that writes summaries: NAME, or PROVIDER:NAME."),
)


@click.group()
@click.version_option(package_name="turngraph")
def cli() -> None:
    """An agent loop that keeps every request cached and inside the window."""


@cli.command()
@_agent_options
def chat(**options: Any) -> None:
    """Talk to an agent that can read files and run commands here."""
    from turngraph.cli.chat import run_chat

    run_chat(**options)


@cli.command(cls=CommandWithJson)
@click.argument("task", required=False)
@_agent_options
@click.option("--json", "as_json", is_flag=True, help="Print the answer, thread, usage, events and any error as JSON.")
@click.option(
    "--stdin/--no-stdin",
    "reads_stdin",
    default=None,
    help="Send standard input to the model, or keep it for answers to approvals.  [default: send it if it is piped]",
)
def run(task: str | None, **options: Any) -> None:
    """Give the agent one TASK, and print its answer.

    Text that is piped in is sent with the TASK. With no TASK, that text is the task.
    """
    from turngraph.cli.run import run_task

    run_task(task, **options)


@cli.command()
@click.option("--report", type=FILE, help="The page to write.  [default: turngraph-demo/demo.html]")
def demo(report: Path | None) -> None:
    """Watch a scripted model drive the real graph. Needs no key or network."""
    from turngraph.cli.demo import run_demo

    run_demo(report)


@cli.command()
@_setting_options()
@_tools_option
def prompt(**options: Any) -> None:
    """Print the system prompt that this folder would get, block by block."""
    from turngraph.cli.inspect import show_prompt

    show_prompt(**options)


@cli.command()
@click.option("--user", help="List only the threads of this memory_namespace.")
@_identity_option
@click.option("--delete", multiple=True, metavar="THREAD", help="Delete this thread with its stored results.")
@_deleting_options
def threads(user: str | None, identity: str | None, delete: tuple[str, ...], **options: Any) -> None:
    """List the saved threads, or delete some."""
    from turngraph.cli.threads import delete_threads, list_threads

    if delete:
        delete_threads(delete, **options)
    else:
        list_threads(user, identity, options["database"])


@cli.command()
@click.argument("thread")
@click.option(
    "--text", help="The text to erase. With no --text or --message it is asked for, and stays out of history."
)
@click.option("--message", "message_ids", multiple=True, metavar="ID", help="A message to remove. May be repeated.")
@_deleting_options
def erase(**options: Any) -> None:
    """Erase a text or whole messages from THREAD, which can then go on."""
    from turngraph.cli.threads import erase_from_thread

    erase_from_thread(**options)


@cli.command("delete-user")
@click.argument("user", default="")
@_identity_option
@_deleting_options
def delete_user(**options: Any) -> None:
    """Delete the threads, memory and skills of USER, which is a memory_namespace."""
    from turngraph.cli.threads import delete_a_user

    delete_a_user(**options)


@cli.command("delete-idle")
@click.argument("days", type=click.IntRange(0, _MAX_IDLE_DAYS))
@_deleting_options
def delete_idle(**options: Any) -> None:
    """Delete every thread that has not been used for DAYS days."""
    from turngraph.cli import threads

    threads.delete_idle(**options)


@cli.command()
@click.argument("thread")
@click.option("--output", "-o", type=FILE, help="The page to write.  [default: THREAD.html]")
@click.option("--name", help="The agent to report on, in a thread of a larger graph that has several.")
@_text_option("The thread's text on the page: with secrets redacted, as it was sent, or left out.")
@_database_option
def report(**options: Any) -> None:
    """Show what THREAD cost, and write one self-contained page with the request of every step."""
    from turngraph.cli.inspect import write_report

    write_report(**options)


@cli.command(context_settings={"ignore_unknown_options": True})  # So that -1 is a step.
@click.argument("thread")
@click.argument("step", type=int, required=False)
@click.option("--changes", is_flag=True, help="Print only what changed since the step before.")
@click.option("--json", "wants_json", is_flag=True, help="Print JSON.")
@click.option("--name", help="The agent to show, in a thread of a larger graph that has several.")
@_database_option
def show(**options: Any) -> None:
    """Print what the model was sent at STEP of THREAD. Steps count from 1, and the default is the last."""
    from turngraph.cli.show import show_request

    show_request(**options)


@cli.command()
@_log_options
@click.option(
    "--policy",
    "-p",
    "policies",
    multiple=True,
    metavar="WORDS",
    help="A policy to compare: default, an engine's name or MODULE:CLASS, and any NAME=VALUE settings. "
    "label=TEXT names it. May be repeated.",
)
@click.option(
    "--output",
    "-o",
    type=FILE,
    help="The page to write.  [default: the log's name with .html, or policies.html for a comparison]",
)
@click.option("--json", "as_json", is_flag=True, help="Print a JSON row for each policy and log, and no table.")
@_text_option("The log's text on the page.")
def replay(**options: Any) -> None:
    """Show what recorded conversations would cost and forget, under one policy or several. Needs no key.

    A LOG holds OpenAI or LangChain messages as JSON or JSON Lines, or a log of Claude Code, Codex, Gemini CLI or pi.
    A folder stands for the logs in it. Summaries are model-free unless --model is given.

    \b
    turngraph replay session.jsonl --window 64000
    turngraph replay logs/ -p default -p masking -p "compression_threshold=0.4"
    """
    _require_logs(options)
    from turngraph.cli.replaying import run_replay

    run_replay(**options)


@cli.command()
@_log_options
@click.option("--output", "-o", type=FILE, help="The page to write.  [default: tuning.html]")
def tune(**options: Any) -> None:
    """Try a range of settings on your own logs, and recommend one. Needs no key.

    It chooses on half of the logs, and checks its choice on the rest. Give the window that your agent has.

    \b
    turngraph tune logs/ --window 128000
    turngraph tune --database checkpoints.db
    """
    _require_logs(options)
    from turngraph.cli.replaying import run_tune

    run_tune(**options)


def _require_logs(options: dict[str, Any]) -> None:
    if not (options["files"] or options["threads"] or options["database"]):
        raise click.UsageError("name a LOG file or folder, a saved thread with --thread, or a --database of threads")
    if options["name"] and not options["threads"]:
        raise click.UsageError("--name picks an agent in one thread, so it needs --thread")


def main() -> None:
    logging.getLogger("turngraph").addHandler(logging.NullHandler())  # warnings are shown as events
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's text need not fit the terminal's encoding
    try:
        sys.exit(cli(standalone_mode=False))
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        sys.exit(INTERRUPTED)
    except (TurngraphError, OSError) as error:
        _fail(str(error), 1)


def _fail(message: str, code: int) -> None:
    click.echo(f"turngraph: {printable(' '.join(message.split()))}", err=True)
    sys.exit(code)
