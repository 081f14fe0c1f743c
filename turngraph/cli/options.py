"""The options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]
FILE = click.Path(dir_okay=False, path_type=Path)


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Command) -> Command:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def setting_options(
    model_help: str = "NAME, or PROVIDER:NAME. Also TURNGRAPH_MODEL, or model in config.toml.",
) -> Decorator:
    return together(
        click.option("--model", help=model_help),
        click.option("--base-url", help="An OpenAI-compatible endpoint. Also OPENAI_BASE_URL."),
        click.option("--window", "context_window", type=int, help="The window in tokens."),
        click.option("--engine", "context_engine", help="compressor, masking, or an installed engine."),
        click.option(
            "--set", "assignments", multiple=True, metavar="NAME=VALUE", help="Any other setting. May be repeated."
        ),
    )


def text_option(help_text: str) -> Decorator:
    choices = click.Choice(["redacted", "exact", "none"])
    return click.option("--text", type=choices, default="redacted", show_default=True, help=help_text)


database_option = click.option(
    "--database", help="The threads' SQLite file or PostgreSQL URL.  [default: threads.db in the home folder]"
)
