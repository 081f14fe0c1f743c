"""`recall` in any language, for exact names, about changed files, and as a way to browse."""

import json
import logging
import re

import pytest
from langchain_core.embeddings import Embeddings
from langchain_core.messages import AIMessage, HumanMessage

from tests.support.hosts import both_hosts
from tests.support.provider import call
from tests.support.talk import THREAD, prose, round_of, say, thread
from turngraph import delete_thread

LIMITS = "".join(f"OPTION_{n} = {n}\n" for n in range(20)) + "RETRY_CEILING = 17\n"
READ = ("read_file", {"path": "src/limits.py"}, LIMITS)


@pytest.fixture
def after(build, provider):
    """Start a thread in which some replies and rounds have left the view, and return a way to call a tool in it."""

    def start(*past, **options):
        messages = [HumanMessage("Hello."), AIMessage("Hello."), HumanMessage("Well."), AIMessage("Well?")]
        for number, each in enumerate(past):
            done = [AIMessage(each)] if isinstance(each, str) else [*round_of(*each, f"c{number}"), AIMessage("Done.")]
            messages += [HumanMessage(f"Step {number}."), *done]
        messages += [m for n in range(80) for m in (HumanMessage(prose(30, -n)), AIMessage(prose(40, n)))]
        agent = build(window=6000, model_summaries=False, **options)
        agent.invoke({"messages": [*messages, HumanMessage("The kettle is new.")]}, THREAD)

        def use(name="recall", /, **arguments):
            provider.will(call(name, **arguments))
            agent.invoke(say("Look."), THREAD)
            return provider.requests[-1].last

        return use

    return start


@pytest.mark.slow
def test_other_forms_of_a_word_are_found_in_any_language(after):
    facts = {
        "Договор лежит на верхней полке.": ["договоры", "полка"],
        "Die Rechnungen für beide Häuser gehen an die Lieferadresse.": ["Rechnung", "Haus", "Adresse"],
        "Kitabı toplantısında İstanbul'daki okullarımıza verdi.": ["kitap", "toplantı", "okul"],
        "किताबें बड़े कमरों में हैं।": ["किताब", "कमरा"],
        "وصلنا بالسيارة إلى الْمَدْرَسَة.": ["سيارة", "مدرسة"],
        "המפתח נשאר בַּבַּיִת.": ["מפתח", "הבית"],
    }
    use = after(*facts)
    assert [query for fact, queries in facts.items() for query in queries if fact not in use(query=query)] == []


def test_a_word_that_json_wrote_as_escapes_is_found_with_its_place(after):
    rows = [{"note": "nothing to report"}] * 50
    use = after(("sites", {}, json.dumps([*rows, {"note": "仓库在苏州, Zürich", "gate": "north"}, *rows])))
    assert all("north" in use(query=query) for query in ("苏州", "Zürich"))


def test_an_exact_name_is_not_buried_under_its_parts_and_an_excerpt_is_whole_lines(after):
    others = [("read_file", {"path": f"p{n}.py"}, f"parse the args of parser {n}\n" * 30) for n in range(6)]
    lines = [f"value_{n} = compute({n})" for n in range(300)]
    lines[200] = "options = parse_args()"
    found = after(*others, ("read_file", {"path": "cli.py"}, "\n".join(lines)))(query="parse_args")
    excerpt = found.split("\n\n")[0].split("\n")[1:]
    assert lines[200] in excerpt
    assert {line for line in excerpt if "compute" in line} <= set(lines)
    assert "of parser" not in found


def test_commands_are_searched_even_when_their_output_is_the_same(after):
    script = "cat > a.py <<EOF\n" + "# filler\n" * 40 + "def write_csv(): ...\nEOF"
    use = after(*(("bash", {"command": command}, "ok") for command in ("make apples", "make pears", script)))
    assert "make apples" in use(query="apples")
    assert "make pears" in use(query="pears")
    assert "def write_csv" in use(query="write_csv", tool="bash")


@pytest.mark.parametrize(
    ("shown", "later", "note"),
    [
        (READ, ("edit", {"path": "./src/limits.py", "old_text": "17", "new_text": "4"}, "ok"), "was changed since"),
        (READ, ("bash", {"command": "sed -i s/17/4/ src/limits.py"}, "ok"), "may have been changed since"),
        (READ, ("edit", {"path": "src/limits.py", "old_text": "9", "new_text": "4"}, "Error: no such text"), None),
        (READ, ("bash", {"command": "wc src/limits.py"}, "21"), None),
        (
            ("grep", {"pattern": "CEIL"}, "src/limits.py:21:RETRY_CEILING = 17"),
            ("write", {"path": "src/limits.py", "content": ""}, "ok"),
            "was changed since",
        ),
        (
            ("bash", {"command": "cat src/limits.py"}, LIMITS),
            ("write", {"path": "src/limits.py", "content": ""}, "ok"),
            "was changed since",
        ),
    ],
)
@pytest.mark.slow
def test_a_files_old_text_comes_with_word_that_it_has_changed(after, shown, later, note):
    use = after(shown, later)
    found = use(query="RETRY_CEILING", role="tool")
    for text in (found, use("read_result", ref=re.search(r"ref (\w+)", found)[1]), use(turn=3)):
        assert "RETRY_CEILING = 17" in text or "OPTION_0" in text
        assert f"src/limits.py {note}, in turn 4" in text if note else "changed" not in text


@both_hosts
def test_it_lists_the_users_messages_page_by_page_and_opens_a_turn(after):
    use = after(READ)
    first = use()
    assert "\n[turn 2, still in view] Well.\n[turn 3] Step 0.\n" in first
    offset = int(re.search(r"next offset=(\d+)\]$", first)[1])
    assert use(offset=offset).split("\n")[1].startswith(f"[turn {offset + 1}]")
    assert use(offset=-1).endswith("still in view] Look.")
    assert re.fullmatch(
        r"\[user\]\nStep 0.\n\[read_file .*, ref \w+\]\nOPTION_0[^[]*…\n\[assistant\]\nDone.", use(turn=3)
    )
    assert "turn is from 1 to" in use(turn=999)
    assert "offset is from 0 to 2" in use(turn=3, offset=3)


def test_a_hit_that_is_still_in_view_says_so(after):
    found = after("The old kettle leaks.")(query="kettle")
    assert "still in view]\nThe kettle is new." in found
    assert re.search(r"\[assistant(, turn 3)?\]\nThe old kettle leaks.", found)


class Recorder(Embeddings):
    """A scripted embedding model that keeps what it is sent."""

    def __init__(self, error=None):
        self.sent = []
        self.error = error

    def embed_documents(self, texts):
        if self.error:
            raise self.error
        self.sent += texts
        return [[1.0, len(text)] for text in texts]

    def embed_query(self, text):
        return self.embed_documents([text])[0]


@both_hosts
def test_the_embedding_provider_is_sent_no_secret(after):
    def rotate() -> str:
        """Rotate the key."""

    token = "sk-" + "a1B2" * 10
    key = "-----BEGIN RSA PRIVATE KEY-----\n" + "MIIEow1BAAKCAQEA7x\n" * 150 + "-----END RSA PRIVATE KEY-----"
    model = Recorder()
    use = after(
        ("bash", {"command": f"login {token}"}, f"{prose(250)}\n{key}"), embeddings=model, deferred_tools=[rotate]
    )
    use(query=f"who used {token}")
    use("tool_search", query=f"rotate {token}")
    assert {"who used [REDACTED]", "rotate [REDACTED]"} <= set(model.sent)
    assert not [text for text in model.sent if "a1B2" in text or "MIIEow" in text]


def test_logs_hold_no_secret_of_a_failed_tool_or_embedding_model(after, caplog):
    error = ConnectionError("cannot reach postgres://ann:s3cr3t@db/shop")

    def query() -> str:
        """Ask the database."""
        raise error

    use = after("The old kettle leaks.", tools=[query], embeddings=Recorder(error))
    with caplog.at_level(logging.WARNING, "turngraph"):
        assert "leaks" in use(query="kettle")
        use("query")
    assert "the embedding model failed" in caplog.text
    assert "the tool query raised" in caplog.text
    assert "s3cr3t" not in caplog.text


def test_a_deleted_thread_leaves_the_index_of_its_users_threads(build, provider):
    model = Recorder()
    agent = build(builtin_tools=["session_search"], single_user=True, embeddings=model)
    for name in "ab":
        agent.invoke(say(f"The code is code_{name}."), thread(name))
    for name in "ca":  # The search from "a" leaves that thread out, but the index still has its rows.
        provider.will(call("session_search", query="code"))
        agent.invoke(say("Look."), thread(name))
    assert model.sent.count("The code is code_b.") == 1
    delete_thread(agent, thread("a"))
    provider.will(call("session_search", query="code"))
    agent.invoke(say("Look."), thread("c"))
    assert "code_a" not in provider.requests[-1].last
    assert model.sent.count("The code is code_b.") == 2  # The whole index was dropped, with its vectors.
