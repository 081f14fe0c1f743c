"""Deferred tools: a catalog in place of their schemas, searched by BM25, and by meaning with an embedding model."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from langchain_core.tools import BaseTool

from turngraph.compression.text import one_line
from turngraph.models.tokens import count_text
from turngraph.storage.search import TextIndex, searchable, terms_of
from turngraph.storage.vectors import Vectors
from turngraph.tools.schemas import Schema

NAME_WEIGHT = 3.0
DESCRIPTION_WEIGHT = 1.0
PARAMETERS_WEIGHT = 1.0
PHRASE_WEIGHT = 0.3
"""Extra credit for two words that stand together in the tool as they do in the query."""
LEXICAL_WEIGHT = 0.2
"""BM25's part in a hybrid score, the best match counting as 1. The rest is cosine similarity."""
_CANDIDATES = 200
_LISTED_CHARS = 60
INSTRUCTIONS = "server_instructions"
"""The key in a tool's `metadata` for what its MCP server says about using its tools."""


class ToolSearch:
    """The bodies of schemas are left out of the index: they add noise and no recall."""

    def __init__(self, functions: Sequence[dict[str, Any]], vectors: Vectors | None = None) -> None:
        self._names = [function["name"] for function in functions]
        self._rows = {name.lower(): row for row, name in enumerate(self._names)}
        fields = [
            (f["name"], f.get("description") or "", " ".join((f.get("parameters") or {}).get("properties") or ()))
            for f in functions
        ]
        self._index = TextIndex((NAME_WEIGHT, DESCRIPTION_WEIGHT, PARAMETERS_WEIGHT))
        self._index.add(enumerate(fields))
        self._vectors = vectors
        self._texts = [f"{searchable(name)}: {about}" for name, about, _ in fields] if vectors else []

    def find(self, query: str, limit: int) -> list[str]:
        terms = terms_of(query)
        scores = dict(self._index.search(terms, _CANDIDATES))
        for row, score in self._index.search([" ".join(pair) for pair in pairwise(terms)], _CANDIDATES):
            scores[row] = scores.get(row, 0) + PHRASE_WEIGHT * score
        if self._vectors and (count := len(self._texts)):
            best = max(scores.values(), default=1.0)
            nearest = self._vectors.nearest(query, self._vectors.rows(self._texts), range(count), count)
            scores = {
                row: LEXICAL_WEIGHT * scores.get(row, 0) / best + (1 - LEXICAL_WEIGHT) * similarity
                for row, similarity in nearest
            }
        asked = query.strip(" `'\"")
        exact = self._names.index(asked) if asked in self._names else self._rows.get(asked.lower())
        if exact is not None:
            scores[exact] = math.inf
        return [self._names[row] for row in sorted(scores, key=lambda row: -scores[row])[:limit]]


class Catalog:
    """The deferred tools of one moment, sorted by name so that their order never changes a byte."""

    def __init__(self, tools: Mapping[str, BaseTool], schemas: Mapping[str, Schema], vectors: Vectors | None) -> None:
        self.tools = tools
        self._vectors = vectors
        self.functions = {name: schemas[name]["function"] for name in sorted(tools)}

    @cached_property
    def search(self) -> ToolSearch:
        return ToolSearch(list(self.functions.values()), self._vectors)

    def listing(self, budget: int) -> str:
        """Descriptions if they fit, else names, else nothing. Servers' instructions follow if they fit too."""
        described = "\n".join(f"{name}: {self.about(name, _LISTED_CHARS)}" for name in self.functions)
        listing = next((text for text in (described, ", ".join(self.functions)) if count_text(text) <= budget), "")
        instructed = "\n".join([listing, *self.instructions(self.functions)])
        return instructed if listing and count_text(instructed) <= budget else listing

    def instructions(self, names: Iterable[str]) -> list[str]:
        """What the servers of these tools say about using them, once for each server."""
        said = {name.partition("__")[0]: (self.tools[name].metadata or {}).get(INSTRUCTIONS) for name in names}
        return [f"The server {server} says of its tools: {text}" for server, text in said.items() if text]

    def about(self, name: str, chars: int) -> str:
        return one_line(self.functions[name].get("description") or "", chars)

    def suggestion(self, name: str) -> str:
        near = self.search.find(name, 3) if self.tools else []
        return f"Closest: {', '.join(near)}." if near else "Look for one with tool_search."
