"""Many users, on worker processes that share a real PostgreSQL server. The model is scripted."""

import itertools
import json
import re
import subprocess
import sys
import threading
from concurrent.futures import Future, ThreadPoolExecutor

import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.store.postgres import PostgresStore

from tests.support import provider as served
from tests.support.provider import call
from tests.support.stored import everything_in
from tests.support.talk import ROOT, prose, thread, transcript
from tests.support.worker import agent_on, pool_for
from turngraph import delete_user, erase, threads_of

pytestmark = pytest.mark.slow

HOSTS = ["graph", "middleware", "by hand"]


class Worker:
    ids = itertools.count()

    def __init__(self, dsn, url):
        command = [sys.executable, "-m", "tests.support.worker", dsn, url]
        self.process = subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.waiting, self.lock = {}, threading.Lock()
        threading.Thread(target=self.listen, daemon=True).start()

    def listen(self):
        for answer in map(json.loads, self.process.stdout):
            self.waiting.pop(answer["id"]).set_result(answer)
        with self.lock:
            unanswered, self.waiting = self.waiting, None
        for future in unanswered.values():
            future.set_result({"error": "killed"})

    def ask(self, **job):
        number, future = next(self.ids), Future()
        with self.lock:
            if self.waiting is None or self.process.poll() is not None:
                return {"error": "killed"}
            self.waiting[number] = future
            print(json.dumps({"id": number, **job}), file=self.process.stdin, flush=True)
        return future.result(600)


@pytest.fixture
def pool(dsn):
    with pool_for(dsn) as opened:
        PostgresSaver(opened).setup()
        PostgresStore(opened).setup()
        yield opened


@pytest.fixture
def workers(pool, dsn, provider):
    started = [Worker(dsn, provider.url) for _ in range(3)]
    yield started
    for worker in started:
        worker.process.kill()
        worker.process.wait()


@pytest.fixture
def keys(monkeypatch):
    """Each request is marked with the key that it was sent with."""
    answer, post = served.Script.answer, served._Handler.do_POST

    def noting(handler):
        threading.current_thread().key = handler.headers["Authorization"].removeprefix("Bearer ")
        post(handler)

    def marked(script, request):
        request.key = threading.current_thread().key
        return answer(script, request)

    monkeypatch.setattr(served._Handler, "do_POST", noting)
    monkeypatch.setattr(served.Script, "answer", marked)


def test_twenty_users_on_three_workers_stay_apart_and_lose_nothing(workers, pool, provider, keys):
    def model(request):
        if request.messages[-1]["role"] == "tool" and "loop" not in request.text:
            return "Done."
        wish, secret = re.findall(r"(\w+) (secret-\d+-\w+)!", request.text)[-1]
        if wish == "kill" and workers[2].process.poll() is None:
            workers[2].process.kill()
        return {
            "fetch": call("statement", secret=secret),
            "pay": call("pay", secret=secret),
            "remember": call("memory", action="add", content=secret),
            "search": call("session_search", query="secret"),
            "loop": call("recall", query="more"),
        }.get(wish, prose(1100, len(request.text)))

    def live(number):
        user, secret, accepted = f"user{number}", f"secret-{number}-card", []
        job = {"user": user, "key": f"key-{number}", "thread": f"thread-{number}", "host": HOSTS[number % 3]}

        def send(turn, **given):
            for worker in (workers[(number + turn + step) % 3] for step in range(3)):
                if (answer := worker.ask(**job | given)).get("error") != "killed":
                    assert "error" not in answer, answer
                    return answer
            raise AssertionError("no worker is left")

        wishes = ["remember", "fetch", "talk", "pay", "talk", "kill" if number == 0 else "talk", "talk", "search"]
        for turn, wish in enumerate(wishes):
            text = f"Turn {turn}: {wish} {secret}!"
            if send(turn, text=text)["is_paused"]:
                intruder = workers[0].ask(**job | {"user": "user99", "key": "key-99", "text": "talk secret-99-card!"})
                assert intruder["error"] == "WrongUserError"
                assert send(turn + 1, resume="yes")["text"] == "Done."
            accepted.append(text)
        agent = agent_on(pool, provider.url, job["host"])
        assert set(accepted) <= {message.text for message in transcript(agent, thread(job["thread"]))}
        assert threads_of(agent, user) == [job["thread"]]
        if number in (1, 2, 3):
            erase(agent, thread(job["thread"]), text=secret)
            assert "error" not in send(0, text=f"After it: talk secret-{number}-new!")
        if number == 4:
            delete_user(agent, user)
        if number in (5, 6, 7):
            assert send(0, text=f"loop {secret}!")["text"].startswith("Stopped: this turn has cost $0.1")

    provider.default = model
    with ThreadPoolExecutor(10) as users:
        list(users.map(live, range(20)))

    assert workers[2].process.poll() is not None
    for request in provider.everything:
        assert set(re.findall(r"secret-(\d+)-", json.dumps(request))) <= {request.key.removeprefix("key-")}
    assert len({request.key for request in provider.requests if "<handoff>" in request.text}) == 20
    stored = everything_in(PostgresSaver(pool)) + str(PostgresStore(pool).search(("turngraph",), limit=1000))
    assert set(re.findall(r"secret-(\d+)-card", stored)) >= {"0", *map(str, range(5, 20))}
    assert not re.findall(r"secret-[1234]-card|user4\b|thread-4\b|key-\d", stored)


@pytest.mark.parametrize("host", HOSTS)
def test_two_processes_that_send_to_one_thread_lose_nothing_silently(workers, pool, provider, host):
    def send(worker, text):
        answer = worker.ask(user="ann", key="none", thread="t", host=host, text=text)
        assert answer.get("error", "ThreadBusyError") == "ThreadBusyError"
        return [] if "error" in answer else [text, answer["text"]]

    provider.default = lambda request: f"Answer to {re.findall('Send [ab]-[0-9]+', request.last)[-1]}"
    accepted = [text for number, worker in enumerate(workers[:2]) for text in send(worker, f"Send a-9{number}")]
    with ThreadPoolExecutor(2) as senders:
        for race in range(12):
            accepted += itertools.chain(*senders.map(send, workers[:2], [f"Send a-{race}", f"Send b-{race}"]))
    assert set(accepted) <= {message.text for message in transcript(agent_on(pool, provider.url, host))}
    assert len(accepted) == 52 if host == "graph" else len(accepted) > 4
