"""What an embedding provider is sent."""

from langchain_core.embeddings import Embeddings

from turngraph.compression.redaction import Redactor

EMBEDDED_CHARS = 1000


class RedactedEmbeddings(Embeddings):
    """The caller's model, behind the redactor. Text is cut afterwards, since half a secret matches no pattern."""

    def __init__(self, model: Embeddings, redact: Redactor) -> None:
        self._model = model
        self._redact = redact

    def embed_documents(self, texts: list[str]) -> list[list[float]]:
        return self._model.embed_documents([self._redact(text)[:EMBEDDED_CHARS] for text in texts])

    def embed_query(self, text: str) -> list[float]:
        return self._model.embed_query(self._redact(text)[:EMBEDDED_CHARS])
