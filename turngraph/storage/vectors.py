"""Search by meaning: texts as unit vectors, compared all at once by NumPy."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from cachetools import LRUCache
from langchain_core.embeddings import Embeddings

_CACHED_VECTORS = 20_000

Matrix = np.ndarray[Any, np.dtype[np.float32]]


class Vectors:
    """One agent's embedding model. All users share it, so it remembers no text of any thread."""

    def __init__(self, embeddings: Embeddings) -> None:
        self._embeddings = embeddings
        self._lock = threading.Lock()
        self._known: LRUCache[str, Matrix] = LRUCache(_CACHED_VECTORS)

    def rows(self, texts: Sequence[str]) -> Matrix:
        """A row for each of the agent's own texts, such as its tools' descriptions. Each is embedded only once."""
        with self._lock:
            vectors = {text: self._known[text] for text in texts if text in self._known}
            if new := [text for text in dict.fromkeys(texts) if text not in vectors]:
                fresh = dict(zip(new, _unit(self._embeddings.embed_documents(new)), strict=True))
                vectors |= fresh
                self._known.update(fresh)
        return np.vstack([vectors[text] for text in texts])

    def appended(self, rows: Matrix | None, texts: Sequence[str]) -> Matrix:
        """`rows`, and below them a row for each of a thread's texts. Only the caller keeps them."""
        distinct = list(dict.fromkeys(texts))
        vectors = dict(zip(distinct, _unit(self._embeddings.embed_documents(distinct)), strict=True))
        return np.vstack([*([] if rows is None else [rows]), *(vectors[text] for text in texts)])

    def nearest(self, query: str, rows: Matrix, among: Sequence[int], limit: int) -> list[tuple[int, float]]:
        """(row, cosine similarity) for the best of the rows `among`, best first."""
        similarities = (rows @ _unit([self._embeddings.embed_query(query)])[0])[list(among)]
        return [(among[at], float(similarities[at])) for at in np.argsort(-similarities, kind="stable")[:limit]]


def _unit(vectors: Sequence[Sequence[float]]) -> Matrix:
    matrix = np.asarray(vectors, dtype=np.float32)
    unit: Matrix = matrix / np.maximum(np.linalg.norm(matrix, axis=1, keepdims=True), 1e-12)
    return unit
