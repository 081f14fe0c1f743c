"""`turngraph demo`. Every figure that it prints comes from the run."""

import shlex
import sys
from pathlib import Path

from langchain_core.runnables import RunnableConfig
from rich.console import Console

from turngraph.cli.display import STREAM_MODES, Display
from turngraph.cli.inspect import write_page
from turngraph.graph.create import create_context_agent
from turngraph.graph.demo import PRICED_AS, WINDOW, demo_model, demo_options, demo_tools, user_messages
from turngraph.replay.logs import log_of
from turngraph.replay.player import Unmanaged, unmanaged_run
from turngraph.report.data import ContextReport, context_report
from turngraph.report.table import table
from turngraph.report.wording import money
from turngraph.runtime.checkpointer import SqliteCheckpointer
from turngraph.threads.manage import delete_thread

FOLDER = Path("turngraph-demo")
_DATABASE = FOLDER / "threads.db"
_OPENERS = {"darwin": "open", "win32": "start"}


def run_demo(page: Path | None) -> None:
    console = Console(markup=False, highlight=False)
    console.print(
        f"A scripted model plays a model-written thread through the real graph, in a window of {WINDOW:,} tokens. "
        "Its tools give recorded results and run nothing. Watch large results spill to storage, old results shrink, "
        "and a handoff replace the middle of the history."
    )
    report, unmanaged = _play(console)
    console.print()
    console.print(_beside(report, unmanaged))
    console.print("Summaries are counted. Both runs have a simulated cache that never expires.\n")
    page = page or FOLDER / "demo.html"
    write_page(page, report.to_html())
    program = f"{sys.executable} -m turngraph" if sys.argv[0].endswith(".py") else shlex.quote(sys.argv[0])
    step = report.compactions[-1].after_step + 1
    commands = {
        "Step through the thread in a browser": f"{_OPENERS.get(sys.platform, 'xdg-open')} {shlex.quote(str(page))}",
        "See what the model was sent after the last compaction": f"{program} show demo {step} --database {_DATABASE}",
        "Look for better settings": f"{program} tune --database {_DATABASE}",
    }
    for purpose, command in commands.items():
        console.print(f"\n{purpose}:\n  {command}", soft_wrap=True)


def _play(console: Console) -> tuple[ContextReport, Unmanaged]:
    display = Display(is_demo=True)
    config: RunnableConfig = {"configurable": {"thread_id": "demo"}}
    with SqliteCheckpointer(_DATABASE) as saver:
        options = demo_options()
        options["checkpointer"] = saver
        agent = create_context_agent(demo_model(), demo_tools(), **options)
        delete_thread(agent, config)  # An earlier demo's.
        for text in user_messages():
            console.print(f"\n> {text}\n", style="bold")
            for mode, chunk in agent.stream({"messages": [("user", text)]}, config, stream_mode=STREAM_MODES):
                display.show(mode, chunk)
        report = context_report(agent, config)
        return report, unmanaged_run(log_of((agent, config)).script, report, agent.setup.settings)


def _beside(report: ContextReport, unmanaged: Unmanaged) -> object:
    prompts = [step.prompt_tokens for step in report.steps]
    too_large = [sum(tokens > WINDOW for tokens in run) for run in (prompts, unmanaged.tokens)]
    rows = [
        (f"Cost at {PRICED_AS}'s prices", money(report.dollars), money(unmanaged.dollars)),
        ("Largest request, in tokens", max(prompts), max(unmanaged.tokens)),
        ("Requests too large for the window", *too_large),
        ("Compactions", len(report.compactions), 0),
    ]
    return table(f"{len(prompts)} steps", ("", ">turngraph", ">no context management"), rows)
