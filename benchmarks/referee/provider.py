"""A strict OpenAI-compatible server on loopback that replays recordings and keeps the score."""

from __future__ import annotations

import json
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from checks import PrefixCache, count_tokens, why_invalid
from langchain_core.messages import convert_to_messages
from recording import Message, Recording, text_of

from turngraph.replay.scoring import names_in, needs_of, readable

OUTPUT_RESERVE = 4096
SUMMARY_TOKENS = 1000
SUMMARY_STEPS = 3
PATIENCE_SECONDS = 1.5


def _readable(messages: list[Message]) -> str:
    return readable(convert_to_messages({**message, "content": text_of(message)} for message in messages))


class Refused(Exception):
    def __init__(self, code: str, message: str) -> None:
        self.body = {"error": {"message": message, "type": "invalid_request_error", "param": "messages", "code": code}}


class Game:
    """One recording, replayed once against one player."""

    def __init__(self, recording: Recording, window: int, live: bool = False) -> None:
        self.recording, self.window, self.live = recording, window, live
        self.turn = threading.Condition()
        self.replies = [i for i, m in enumerate(recording.messages) if m["role"] == "assistant"]
        self.needs = needs_of(convert_to_messages(recording.messages), recording.system)
        self.cache = PrefixCache()
        self.score: Counter[str] = Counter()
        texts = [_readable([message]) for message in recording.messages] if recording.evidence else []
        self.known_from = [
            next((index for index, text in enumerate(texts) if any(quote in text for quote in quotes)), len(texts))
            for quotes in recording.evidence
        ]

    @property
    def finished(self) -> bool:
        return self.score["steps"] == len(self.replies)

    def answer(self, request: dict[str, Any]) -> tuple[Message, dict[str, Any]]:
        if problem := why_invalid(request["messages"]):
            self.score["invalid"] += 1
            raise Refused("invalid_messages", problem)
        prompt, cached, keys = self.cache.price(request)
        reserve = request.get("max_completion_tokens") or request.get("max_tokens") or OUTPUT_RESERVE
        if prompt + reserve > self.window:
            self.score["overflows"] += 1
            raise Refused(
                "context_length_exceeded",
                f"This model's maximum context length is {self.window} tokens. However, you requested "
                f"{prompt + reserve} tokens ({prompt} in the messages, {reserve} in the completion).",
            )
        if self.finished:
            raise Refused("recording_ended", "the recording has no more replies")
        self.cache.keep(keys)
        self.score.update(fresh=prompt - cached, cached=cached)
        view = _readable(request["messages"])
        reply = self._summary(view, reserve) if self._asks_for_summary(request) else self._step(view)
        self.turn.notify_all()
        written = count_tokens(_readable([reply]))
        usage = {
            "prompt_tokens": prompt,
            "completion_tokens": written,
            "total_tokens": prompt + written,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        return reply, usage

    def _asks(self) -> list[str]:
        so_far = self.recording.messages[: self.replies[self.score["steps"]]]
        return [m["content"].strip() for m in so_far if m["role"] == "user"]

    def _asks_for_summary(self, request: dict[str, Any]) -> bool:
        if not request.get("tools"):
            return True
        messages, ask = request["messages"], self._asks()[-1]
        text = text_of(messages[-1]).strip()
        is_the_ask = text.endswith(ask[-200:]) or (len(ask) > 200 and ask[:200] in text)
        return len(messages) > 2 and messages[-1]["role"] == "user" and "summar" in text.lower() and not is_the_ask

    def _summary(self, view: str, limit: int) -> Message:
        """A stand-in summarizer, the same for every player: the most frequent names it was shown."""
        kept, tokens = [], 10
        for name, _ in Counter(names_in(view)).most_common():
            tokens += count_tokens(name) + 1
            if tokens > min(limit, SUMMARY_TOKENS):
                break
            kept.append(name)
        self.score.update(summaries=1, summary_tokens=min(tokens, SUMMARY_TOKENS))
        if self.live:
            self._take_time()
        return {"role": "assistant", "content": "The work so far involved: " + ", ".join(kept) + "."}

    def _take_time(self) -> None:
        """A summary takes as long as three steps. A player that does not make them has kept its user waiting."""
        start = self.score["steps"]
        self.turn.wait_for(lambda: self.finished or self.score["steps"] >= start + SUMMARY_STEPS, PATIENCE_SECONDS)
        self.score["waits"] += not self.finished and self.score["steps"] < start + SUMMARY_STEPS

    def _step(self, view: str) -> Message:
        step = self.score["steps"]
        needs = self.needs[step]
        for kind, tally in vars(needs.loss(needs.missing_from(view))).items():
            self.score.update({kind: tally.needed, f"{kind}_lost": tally.lost})
        for quotes, known_from in zip(self.recording.evidence, self.known_from, strict=True):
            if known_from < self.replies[step]:
                self.score["facts"] += 1
                if not any(quote in view for quote in quotes):
                    self.score["facts_lost"] += 1
        self.score["steps"] += 1
        return self.recording.messages[self.replies[step]]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Provider

    def do_DELETE(self) -> None:
        self._game().cache = PrefixCache()
        self._send(200, "{}")

    def do_GET(self) -> None:
        model = {"id": "replay", "object": "model", "max_model_len": self._game().window}
        self._send(200, json.dumps({"object": "list", "data": [model]}))

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            with self._game().turn:
                reply, usage = self._game().answer(request)
        except Refused as refusal:
            return self._send(400, json.dumps(refusal.body))
        finish = "tool_calls" if reply.get("tool_calls") else "stop"
        head = {"id": f"chatcmpl-{next(self.server.serial)}", "created": 0, "model": request["model"]}
        if not request.get("stream"):
            choice = {"index": 0, "message": reply, "finish_reason": finish}
            return self._send(
                200, json.dumps({**head, "object": "chat.completion", "choices": [choice], "usage": usage})
            )
        calls = [{**call, "index": i} for i, call in enumerate(reply.get("tool_calls", []))]
        delta = {**reply, "tool_calls": calls} if calls else reply
        chunks = [{"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}]
        if (request.get("stream_options") or {}).get("include_usage"):
            chunks.append({"choices": [], "usage": usage})
        events = [json.dumps({**head, "object": "chat.completion.chunk", **chunk}) for chunk in chunks]
        self._send(200, "".join(f"data: {event}\n\n" for event in [*events, "[DONE]"]), "text/event-stream")

    def _game(self) -> Game:
        return self.server.games[self.path.split("/")[1]]

    def _send(self, status: int, body: str, kind: str = "application/json") -> None:
        data = body.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: Any) -> None:
        pass


class Provider(ThreadingHTTPServer):
    """Serves each game at `<url>/<recording name>/v1`."""

    daemon_threads = True

    def __init__(self, games: dict[str, Game]) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.games, self.serial = games, iter(range(1 << 62))
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()
