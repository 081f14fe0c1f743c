"""Deferred tools: prompt tokens saved, recall of the search, and its CPU beside an ordinary step.

    python benchmarks/tool_search.py FOLDER [--embeddings]

FOLDER holds catalog-NAME.json (OpenAI tool schemas) and queries-NAME.jsonl ({"query", "expected": [names]}).
--embeddings adds the hybrid ranking with all-MiniLM-L6-v2, and needs sentence-transformers.
"""

import argparse
import json
import re
import sqlite3
import statistics
import tempfile
import time
from pathlib import Path

from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool

from turngraph import ScriptedModel, Settings, SqliteCheckpointer, context_report, create_context_agent
from turngraph.models.tokens import count_text, counter_name
from turngraph.storage.vectors import Vectors
from turngraph.tools.catalog import ToolSearch

THREAD = {"configurable": {"thread_id": "t"}}
SETTINGS = Settings(context_window=128_000)
LARGE_CATALOG = 5000


class MiniLM(Embeddings):
    def __init__(self):
        from sentence_transformers import SentenceTransformer

        self.model = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")

    def embed_documents(self, texts):
        return self.model.encode(texts).tolist()

    def embed_query(self, text):
        return self.embed_documents([text])[0]


def plain_fts5(functions):
    """The baseline: the same three fields in one column, Porter stemming, and any word of the query."""
    db = sqlite3.connect(":memory:")
    db.execute("CREATE VIRTUAL TABLE t USING fts5(name UNINDEXED, text, tokenize=porter)")
    rows = [
        (f["name"], " ".join([f["name"], f["description"], *f["parameters"].get("properties", ())])) for f in functions
    ]
    db.executemany("INSERT INTO t VALUES (?, ?)", rows)

    def find(query, limit):
        match = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", query))
        return [
            name for (name,) in db.execute("SELECT name FROM t WHERE t MATCH ? ORDER BY rank LIMIT ?", (match, limit))
        ]

    return find


def recall_at_5(find, queries):
    return statistics.mean(len({*find(q["query"], 5)} & {*q["expected"]}) / len(q["expected"]) for q in queries)


def first_request_tokens(functions):
    tools = [
        StructuredTool(name=f["name"], description=f["description"], args_schema=f["parameters"], func=str)
        for f in functions
    ]
    model, saver = ScriptedModel(script=lambda _: "ok"), SqliteCheckpointer(":memory:")
    agent = create_context_agent(model, deferred_tools=tools, settings=SETTINGS, checkpointer=saver)
    agent.invoke({"messages": ["hi"]}, THREAD)
    return context_report(agent, THREAD).steps[0].prompt_tokens


def step_ms(steps=100):
    """An ordinary step at its cheapest: a scripted model with no HTTP, one trivial tool, a SQLite file."""

    def echo() -> str:
        return "ok"

    replies = (AIMessage("", tool_calls=[{"name": "echo", "args": {}, "id": str(n)}]) for n in range(steps - 1))
    with tempfile.TemporaryDirectory() as folder, SqliteCheckpointer(Path(folder, "db")) as saver:
        model = ScriptedModel(script=lambda _: next(replies, "ok"))
        agent = create_context_agent(model, [echo], settings=SETTINGS, checkpointer=saver)
        start = time.process_time()
        agent.invoke({"messages": ["go"]}, THREAD)
        return 1000 * (time.process_time() - start) / steps


def search_ms(functions, queries):
    copies = [{**f, "name": f"{f['name']}_{n}"} for n in range(LARGE_CATALOG // len(functions) + 1) for f in functions]
    start = time.process_time()
    search = ToolSearch(copies[:LARGE_CATALOG])
    built = time.process_time()
    for query in queries:
        search.find(query["query"], 5)
    return 1000 * (time.process_time() - built) / len(queries), 1000 * (built - start)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--embeddings", action="store_true")
    args = parser.parse_args()
    vectors = Vectors(MiniLM()) if args.embeddings else None
    for path in sorted(args.folder.glob("catalog-*.json")):
        name, schemas = path.stem.removeprefix("catalog-"), json.loads(path.read_bytes())
        functions = [schema["function"] for schema in schemas]
        queries = list(map(json.loads, (args.folder / f"queries-{name}.jsonl").read_bytes().splitlines()))
        whole, deferred = count_text(json.dumps(schemas, ensure_ascii=False)), first_request_tokens(functions)
        print(f"{name}: {len(functions)} tools, {len(queries)} queries")
        print(
            f"  schemas sent whole {whole:,} tokens; whole request, deferred, {deferred:,} ({deferred / whole - 1:.1%})"
        )
        rankings = {"plain FTS5": plain_fts5(functions), "turngraph": ToolSearch(functions).find}
        rankings |= {"hybrid": ToolSearch(functions, vectors).find} if vectors else {}
        print("  recall@5:", ", ".join(f"{label} {recall_at_5(find, queries):.3f}" for label, find in rankings.items()))
        print("  over 5,000 tools: {:.1f} ms a search, {:.0f} ms once to index".format(*search_ms(functions, queries)))
    print(f"an ordinary step: {step_ms():.1f} ms of CPU (tokens counted by {counter_name()})")


if __name__ == "__main__":
    main()
