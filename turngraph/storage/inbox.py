"""Messages sent to a running turn. They wait outside the checkpoint, since a run overwrites `update_state`."""

import time
import uuid
from collections.abc import Sequence

from langchain_core.messages import AnyMessage, HumanMessage

from turngraph.state.messages import encodable
from turngraph.storage.shelf import Shelf

INBOX = "inbox"


def post(shelf: Shelf, thread_id: str, text: str) -> None:
    shelf.put(INBOX, thread_id, f"steer-{time.time_ns()}-{uuid.uuid4().hex[:8]}", encodable(text).encode())


def has_mail(shelf: Shelf, thread_id: str) -> bool:
    return bool(shelf.keys(INBOX, thread_id))


def collect(shelf: Shelf, thread_id: str, transcript: Sequence[AnyMessage]) -> list[HumanMessage]:
    """The waiting messages, oldest first. One is removed only once it is in the transcript, so a crash loses none."""
    posted = shelf.entries(INBOX, thread_id)
    delivered = {message.id for message in transcript} if posted else set()
    for key in posted.keys() & delivered:
        shelf.delete(INBOX, thread_id, key)
    return [HumanMessage(posted[key].decode(), id=key) for key in sorted(posted.keys() - delivered)]
