"""An agent that runs on LangGraph's server, reached through a `RemoteGraph`."""

from collections.abc import Iterable
from typing import Any

from langchain_core.messages import messages_from_dict
from langchain_core.runnables import RunnableConfig
from langgraph.pregel.remote import RemoteGraph
from langgraph.store.base import BaseStore, Op, PutOp, Result

from turngraph.errors import SettingsError
from turngraph.runtime.shelves import StoreShelf
from turngraph.storage.shelf import Shelf


def client_of(graph: RemoteGraph) -> Any:
    if graph.sync_client is None:
        raise SettingsError("this needs a RemoteGraph that was made with url= or sync_client=")
    return graph.sync_client


def values_on_server(graph: RemoteGraph, config: RunnableConfig) -> dict[str, Any]:
    """A thread's state, with its messages as objects again."""
    client_of(graph)
    values: dict[str, Any] = dict(graph.get_state(config).values or {})
    messages = [{"type": message["type"], "data": message} for message in values.get("messages", [])]
    return {**values, "messages": messages_from_dict(messages)}


def takes_input(graph: RemoteGraph, key: str) -> bool:
    assistants = client_of(graph).assistants
    # A `RemoteGraph` may name a graph, where the server wants the id of one of its assistants.
    found = assistants.search(graph_id=graph.assistant_id, limit=1)
    schema = assistants.get_schemas(found[0]["assistant_id"] if found else graph.assistant_id)["input_schema"] or {}
    return key in schema.get("properties", {})


def shelf_on_server(graph: RemoteGraph) -> Shelf:
    return StoreShelf(_ServerStore(client_of(graph)))


class _ServerStore(BaseStore):
    """The server's store, for writing to a thread's inbox."""

    def __init__(self, client: Any) -> None:
        self._client = client

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        results: list[Result] = []
        for op in ops:
            if not isinstance(op, PutOp) or op.value is None:
                raise NotImplementedError("the server's store is only written to from here")
            results.append(self._client.store.put_item(op.namespace, op.key, op.value, index=False))
        return results

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return self.batch(ops)
