"""Deep Agents' summarization, result eviction and state, with their defaults and without its other tools."""

from deepagents.backends import StateBackend
from deepagents.graph import DeepAgentState
from deepagents.middleware.filesystem import FilesystemMiddleware
from deepagents.middleware.summarization import create_summarization_middleware

from . import kit


def play(recording, url, window, folder):
    llm, backend = kit.model(url, window), StateBackend()
    middleware = [
        FilesystemMiddleware(backend=backend, tools=["read_file"]),
        create_summarization_middleware(llm, backend),
    ]
    kit.play_with_middleware(recording, llm, middleware, folder, state_schema=DeepAgentState)
