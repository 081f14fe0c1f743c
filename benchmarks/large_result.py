"""A 50 MB result, spilled by the real graph and paged back by `read_result`, with the process's peak memory.

A transcript keeps every page that its model reads, so the pages are read in short forks from the spill.
With --one-transcript they all go into one, which then holds the 50 MB a second time.
"""

import hashlib
import random
import re
import resource
import sys
import tempfile
import time
from pathlib import Path

from langchain_core.messages import AIMessage

from turngraph import ScriptedModel, Settings, SqliteCheckpointer, create_context_agent

SIZE = 50_000_000
PAGES_PER_TURN = 20


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def calling(name, **arguments):
    return AIMessage("", tool_calls=[{"name": name, "args": arguments, "id": f"call_{random.getrandbits(40)}"}])


def main():
    written, read = hashlib.sha256(), hashlib.sha256()
    place = {"offset": 0, "pages": 0}

    def dump(size: int) -> str:
        text = random.Random(0).randbytes(size // 2).hex()
        for start in range(0, size, 1 << 20):
            written.update(text[start : start + (1 << 20)].encode())
        return text

    def script(messages):
        last = messages[-1].text
        if last.startswith("dump"):
            return calling("dump", size=int(last.split()[1]))
        if last.startswith("[characters"):
            header, _, page = last.partition("\n")
            read.update(page.encode())
            place.update(offset=place["offset"] + len(page), pages=place["pages"] + 1)
            if "the end" in header or place["pages"] % PAGES_PER_TURN == 0:
                return "Paused."
        elif last != "read on":
            place["ref"] = "".join(re.findall(r'ref="(\w+)"', last))
            return "Spilled."
        return calling("read_result", ref=place["ref"], offset=place["offset"])

    with tempfile.TemporaryDirectory() as folder, SqliteCheckpointer(Path(folder, "db")) as saver:
        settings = Settings(context_window=200_000, context_engine="masking", max_steps=10_000)
        agent = create_context_agent(ScriptedModel(script=script), [dump], settings=settings, checkpointer=saver)
        agent.invoke({"messages": ["dump 0"]}, {"configurable": {"thread_id": "warm-up"}})
        before, start = peak_megabytes(), time.perf_counter()
        config = {"configurable": {"thread_id": "t"}}
        agent.invoke({"messages": [f"dump {SIZE}"]}, config)
        print(f"spilled in {time.perf_counter() - start:.1f} s; peak memory rose by {peak_megabytes() - before:.0f} MB")
        if "--one-transcript" not in sys.argv:
            config = agent.get_state(config).config
        while place["offset"] < SIZE:
            agent.invoke({"messages": ["read on"]}, config)
    rise = peak_megabytes() - before
    print(f"{place['pages']:,} pages, {'identical' if read.digest() == written.digest() else 'DIFFERENT'}")
    print(f"peak memory rose by {rise:.0f} MB in all ({rise * 1e6 / SIZE:.1f}× the result), from {before:.0f} MB")


if __name__ == "__main__":
    main()
