"""The commands and their options. Each imports its work when it runs, so that `--help` is instant."""

import io
import logging
import sys
from pathlib import Path
from typing import Any

import click

from turngraph.cli.options import FILE, database_option, setting_options, text_option, together
from turngraph.cli.outcome import CommandWithJson
from turngraph.cli.replay import replay, tune
from turngraph.errors import TurngraphError
from turngraph.printable import printable

INTERRUPTED = 130
_MAX_IDLE_DAYS = 36_500


_tools_option = click.option(
    "--tools",
    help="Built-in tools, between commas: read_file, write_file, edit_file, terminal, memory, skills, "
    "compact, session_search. "
    "Start with + to add to the default.  "
    "[default: all but session_search; skills only if there is a skills folder]",
)
_agent_options = together(
    setting_options(),
    _tools_option,
    database_option,
    click.option("--thread", help="The thread to continue or start."),
    click.option("--continue", "-c", "continues", is_flag=True, help="Continue the last thread of this folder."),
    click.option(
        "--yes", "-y", is_flag=True, help="Approve everything: commands, edits, and reads outside the project."
    ),
)
_identity_option = click.option("--identity", help="The user, by the name that a LangGraph server authenticates.")
_deleting_options = together(
    database_option,
    click.option("--store", help="The store's SQLite file or PostgreSQL URL.  [default: the URL of --database]"),
    click.option("--yes", "-y", is_flag=True, help="Delete without asking."),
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
@setting_options()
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
@text_option("The thread's text on the page: with secrets redacted, as it was sent, or left out.")
@database_option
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
@database_option
def show(**options: Any) -> None:
    """Print what the model was sent at STEP of THREAD. Steps count from 1, and the default is the last."""
    from turngraph.cli.show import show_request

    show_request(**options)


cli.add_command(replay)
cli.add_command(tune)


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
