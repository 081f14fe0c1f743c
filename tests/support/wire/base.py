"""Loopback model providers that refuse what the real ones refuse. Standard library only.

`server = Anthropic(script(Reply(calls=[("look", {})]), Reply("Done.")), window=20_000)`; give a client `server.url`
and any key; then read `server.accepted` and `server.refused`. A token here is four characters. Sources: [A] is
platform.claude.com/docs/en/, [G] is ai.google.dev/gemini-api/docs/, [D] is api-docs.deepseek.com/guides/thinking_mode,
and "seen" is an error quoted in public reports. Overflow errors have the real wording; some other errors are shortened.
"""

import hashlib
import json
import threading
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
_OPAQUE = {"signature", "thoughtSignature", "cache_control", "cachePoint"}


@dataclass
class Reply:
    text: str = ""
    calls: Sequence[tuple[str, Json]] = ()
    thinking: str = ""
    stop: str = ""  # the provider's own word, in place of the ordinary one
    extra: Sequence[Json] = ()  # raw blocks or items, put first


class Refusal(Exception):
    """An error in the provider's envelope. A script may raise one too."""

    def __init__(self, message: str, status: int = 400, code: str | None = None) -> None:
        self.message, self.status, self.code = message, status, code


def script(*replies: Reply) -> Callable[[Json], Reply]:
    """Each reply in turn, then "Done." for ever."""
    queue = iter(replies)
    return lambda _: next(queue, Reply("Done."))


def require(holds: object, message: str) -> None:
    if not holds:
        raise Refusal(message)


def tokens(value: Any) -> int:
    if isinstance(value, dict):
        if "encrypted_content" in value:  # what is billed is the reasoning, not its ciphertext
            return len(value["encrypted_content"]) * 3 // 16
        is_image = value.keys() & {"inlineData", "image"} or "image" in str(value.get("type"))
        return 1500 if is_image else sum(tokens(item) for key, item in value.items() if key not in _OPAQUE)
    return sum(map(tokens, value)) if isinstance(value, list) else len(str(value or "")) // 4


def new_id(prefix: str = "") -> str:
    return prefix + uuid.uuid4().hex[:24]


def as_events(events: Sequence[Json]) -> str:
    return "".join((f"event: {e['type']}\n" if "type" in e else "") + f"data: {json.dumps(e)}\n\n" for e in events)


def blocks_in(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content or ())


def prefixes_of(parts: Sequence[Any]) -> list[tuple[str, int]]:
    """A digest and a size for each. Neither a cache mark nor a string written as one text block changes a prefix."""
    digest, found = hashlib.sha256(), [("", 0)]
    for part in parts:
        plain = (
            part | {"cache_control": None, "content": blocks_in(part.get("content"))} if type(part) is dict else part
        )
        digest.update(json.dumps(plain, sort_keys=True).encode())
        found.append((digest.hexdigest(), found[-1][1] + tokens(part)))
    return found[1:]


class Provider(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, step: Callable[[Json], Reply] | None = None, window: int = 10**9) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.step, self.window, self.url = step or script(), window, f"http://127.0.0.1:{self.server_port}"
        self.accepted: list[Json] = []
        self.refused: list[str] = []
        self.headers: list[Any] = []
        self.usage: list[tuple[int, int]] = []  # prompt tokens, and how many of them were read from the cache
        self.issued: dict[str, Any] = {}  # signatures and ids handed out
        self._cache: set[str] = set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, path: str, body: Json) -> Json | str:
        raise NotImplementedError  # a JSON body, or the text of a stream

    def error(self, refusal: Refusal) -> Json:
        return {"error": {"message": refusal.message, "type": "invalid_request_error", "code": refusal.code}}

    def admit(self, body: Json, parts: list[Any], overflow: str, marks: Sequence[int] | None = None) -> Reply:
        """Check the size, use the cache (written at `marks` only, if given), run the script."""
        prefixes = prefixes_of(parts)
        if (size := prefixes[-1][1]) > self.window:
            raise Refusal(overflow.format(size=size, window=self.window), code="context_length_exceeded")
        places = range(len(parts)) if marks is None else marks
        seen, reply = prefixes[: max(places, default=-1) + 1], self.step(body)
        self.usage.append((size, max((n for key, n in seen if key in self._cache), default=0)))
        self._cache.update(prefixes[place][0] for place in places)
        self.accepted.append(body)
        return reply


class _Handler(BaseHTTPRequestHandler):
    server: Provider

    def do_POST(self) -> None:
        body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), 200
        self.server.headers.append(self.headers)
        try:
            result = self.server.answer(self.path, body)
        except Refusal as refusal:
            self.server.refused.append(refusal.message)
            result, status = self.server.error(refusal), refusal.status
        data = (result if isinstance(result, str) else json.dumps(result)).encode()
        self.send_response(status)
        self.send_header("Content-Type", "text/event-stream" if isinstance(result, str) else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass
