"""All that a checkpointer holds, as text to search."""

import base64
import zlib
from contextlib import suppress

from turngraph import SqliteCheckpointer
from turngraph.core.request_log.format import unpacked


def everything_in(saver):
    parts = []
    for saved in list(saver.list(None)):
        values = saved.checkpoint["channel_values"]
        parts += [saved.config, saved.metadata, values, saved.pending_writes]
        if saved.config["configurable"]["checkpoint_ns"].startswith("turngraph."):
            parts += [_inflated(base64.b64decode(text)) for text in values.values()]
        logs = [value for _, key, value in saved.pending_writes if key == "context_requests"]
        parts += [unpacked(entry["details"]) for log in logs for entry in log]
    if isinstance(saver, SqliteCheckpointer):
        with saver.database.reading() as db:
            parts += [(*row[:3], _inflated(row[3])) for row in db.execute("SELECT * FROM turngraph_shelf")]
    return "".join(map(str, parts))


def _inflated(value):
    with suppress(zlib.error):
        return zlib.decompress(value)
    return value
