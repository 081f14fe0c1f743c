"""A run that kills its own process at the end of a chosen node, before LangGraph can save that node's work."""

import os
import signal
from pathlib import Path

from langchain_core.callbacks import BaseCallbackHandler

from tests.support.talk import THREAD, fetch, say
from turngraph import OpenAIChat, Settings, SqliteCheckpointer, create_context_agent


def make_agent(url, home):
    def work(page: int) -> str:
        with Path(home, "ran").open("a") as log:
            log.write(f"{page}\n")
        return fetch(page)

    settings = Settings(context_window=4000, max_output_tokens=500, home=home)
    saver = SqliteCheckpointer(Path(home, "threads.db"))
    return create_context_agent(OpenAIChat(model="test", base_url=url), [work], settings=settings, checkpointer=saver)


class Killer(BaseCallbackHandler):
    def __init__(self, node, visit):
        self.node, self.visits_left, self.run = node, visit, None

    def on_chain_start(self, serialized, inputs, *, run_id, name=None, **_):
        if name == self.node:
            self.visits_left -= 1
            self.run = run_id if self.visits_left == 0 else None

    def on_chain_end(self, outputs, *, run_id, **_):
        if run_id == self.run:
            os.kill(os.getpid(), signal.SIGKILL)


def die_in(node, visit, url, home):
    make_agent(url, home).invoke(say("go"), {**THREAD, "callbacks": [Killer(node, int(visit))]})
