"""Spilled results: named by content hash, and stored in pieces on the shelf of the thread that holds them."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

from langchain_core.messages import AnyMessage

from turngraph.errors import StorageError
from turngraph.state.messages import PREVIEW, Spill, spill_of
from turngraph.storage.shelf import Shelf

PIECE_CHARS = 262_144
"""Part of the stored format: a page is found by dividing its offset by this."""

RESULTS = "thread_results"
_SHARED, _HOLDERS, _HELD = "results", "result_holders", "held_results"
"""Format 1 stored a result once for all threads, with a list of those that held it."""


def _pieces(text: str) -> Iterator[bytes]:
    return (text[start : start + PIECE_CHARS].encode() for start in range(0, len(text), PIECE_CHARS))


def store_result(shelf: Shelf, thread_id: str, text: str) -> Spill:
    digest = hashlib.sha256()
    for piece in _pieces(text):
        digest.update(piece)
    spill = Spill(hash=digest.hexdigest(), chars=len(text), thread=thread_id)
    for number, piece in enumerate(_pieces(text)):
        shelf.put(RESULTS, thread_id, f"{spill['hash']}-{number}", zlib.compress(piece, 1))
    return spill


def read_span(shelf: Shelf, spill: Spill, start: int, stop: int) -> str:
    stop = min(stop, spill["chars"])
    first = start // PIECE_CHARS
    numbers = range(first, (stop - 1) // PIECE_CHARS + 1)
    text = "".join(zlib.decompress(_piece(shelf, spill, number)).decode() for number in numbers)
    return text[start - first * PIECE_CHARS : stop - first * PIECE_CHARS]


def _piece(shelf: Shelf, spill: Spill, number: int) -> bytes:
    """A copied thread has the piece itself. Until its first turn, only the thread that spilled it does."""
    for thread_id in dict.fromkeys([shelf.thread_id, spill.get("thread", shelf.thread_id)]):
        if piece := shelf.get(RESULTS, thread_id, f"{spill['hash']}-{number}"):
            return piece
    if piece := shelf.get(_SHARED, spill["hash"], str(number)):
        return piece
    raise StorageError("this result is no longer stored; run the tool again")


def unspilled(shelf: Shelf, message: AnyMessage) -> AnyMessage | None:
    """The message with its whole text. None if that is longer than one piece, or is no longer stored."""
    spill = spill_of(message)
    if not spill or PREVIEW in message.additional_kwargs:
        return message
    with suppress(StorageError):
        if spill["chars"] <= PIECE_CHARS:
            return message.model_copy(update={"content": read_span(shelf, spill, 0, spill["chars"])})
    return None


def copy_results(shelf: Shelf, thread_id: str, spills: Iterable[Spill]) -> None:
    """Give a thread its own copy of these results, so that deleting the thread that spilled them loses none."""
    for spill in spills:
        with suppress(StorageError):
            for number in range((spill["chars"] - 1) // PIECE_CHARS + 1):
                shelf.put(RESULTS, thread_id, f"{spill['hash']}-{number}", _piece(shelf, spill, number))


def release_results(shelf: Shelf, thread_id: str) -> None:
    """Delete the results of format 1 that only this thread holds. Later ones go with the thread's checkpoints."""
    for result in shelf.keys(_HELD, thread_id):
        shelf.delete(_HOLDERS, result, thread_id)
        if not shelf.keys(_HOLDERS, result):
            shelf.clear(_SHARED, result)
        shelf.delete(_HELD, thread_id, result)
