"""Decoded transcripts, kept between turns.

LangGraph rebuilds a delta channel from all of its writes at the start of each run. Decoding them
every time makes a turn's cost grow with the thread, so only the writes since the last run are read.
"""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import DeltaChannelHistory, PendingWrite

from turngraph.state.messages import plain_copy


class CachedHistory:
    """The writes that lead to one checkpoint. Callers share these objects, so changes to them are watched for."""

    def __init__(self, checkpoint_id: str, histories: Mapping[str, DeltaChannelHistory]) -> None:
        self.checkpoint_id = checkpoint_id
        self.histories = dict(histories)
        self._shared: list[Any] = []
        self._originals: list[Any] = []
        self._can_watch = True
        for history in histories.values():
            self._watch([history.get("seed"), *(value for _, _, value in history["writes"])])

    def extend(self, checkpoint_id: str, writes: list[PendingWrite]) -> None:
        self.checkpoint_id = checkpoint_id
        for write in writes:
            self.histories[write[1]]["writes"].append(write)
        self._watch(value for _, _, value in writes)

    def is_intact(self) -> bool:
        """False once a caller has changed a message in place, which the database knows nothing of."""
        try:
            return self._can_watch and self._shared == self._originals
        except (TypeError, ValueError):  # an artifact such as an array has no plain equality
            return False

    def copy_of(self, channel: str) -> DeltaChannelHistory:
        history = self.histories[channel].copy()
        history["writes"] = list(history["writes"])
        if "seed" in history:  # reducers may add to it in place
            seed = history["seed"]
            is_snapshot = isinstance(seed, tuple) and hasattr(seed, "value")
            history["seed"] = type(seed)(copy.copy(seed[0])) if is_snapshot else copy.copy(seed)
        return history

    def _watch(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, list | tuple):
                self._watch(value)
                continue
            fields = value.__dict__ if isinstance(value, BaseMessage) else value  # dicts compare far faster
            try:
                self._originals.append(plain_copy(fields, copy.deepcopy))
            except (TypeError, copy.Error):
                self._can_watch = False
            self._shared.append(fields)
