"""The `replay` and `tune` commands. Each imports its work when it runs, so that `--help` is instant."""

from pathlib import Path
from typing import Any

import click

from turngraph.cli.options import FILE, database_option, setting_options, text_option, together

_log_options = together(
    click.argument("files", nargs=-1, metavar="[LOG]...", type=click.Path(path_type=Path)),
    click.option(
        "--thread", "threads", multiple=True, help="A saved thread. May be repeated.  [default: all in --database]"
    ),
    database_option,
    click.option("--name", help="The agent to replay, in a thread of a larger graph that has several."),
    setting_options("The model that writes summaries: NAME, or PROVIDER:NAME."),
)


@click.command()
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
@text_option("The log's text on the page.")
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


@click.command()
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
