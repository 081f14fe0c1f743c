"""Images and documents at a provider's limits."""

import base64
import io
import json
import random
import re

import pytest
from langchain_core.messages import HumanMessage
from PIL import Image
from pypdf import PdfWriter

from tests.support.hosts import both_hosts
from tests.support.talk import THREAD, events, transcript
from tests.support.wire.base import Refusal, Reply, script
from turngraph.models.tokens import count_message


def block_of(image):
    image.save(saved := io.BytesIO(), "PNG")
    return {"type": "image", "base64": base64.b64encode(saved.getvalue()).decode(), "mime_type": "image/png"}


def screenshot(n: int) -> list:
    return [block_of(Image.new("L", (8, 8), n))]


def shown_in(body):
    return [n for n in range(20) if screenshot(n)[0]["base64"] in json.dumps(body)]


def at_most(limit, wording, step):
    def limited(body):
        if (count := len(shown_in(body))) > limit:
            raise Refusal(wording.format(count=count, limit=limit))
        return step(body)

    return limited


@both_hosts
@pytest.mark.parametrize(
    ("name", "limit", "wording"),
    [
        ("chat", 1, "At most {limit} image(s) may be provided in one request."),
        ("anthropic", 4, "Too much media: 0 document pages + {count} images > {limit}"),
        ("responses", 4, "request contains {count} images, exceeding the maximum of {limit} allowed per request"),
        ("mistral", 3, "Total number of images exceeds the maximum allowed."),
    ],
)
@pytest.mark.slow
def test_at_a_limit_on_images_the_old_ones_give_way(build, connect, name, limit, wording):
    replies = script(*(Reply(calls=[("screenshot", {"n": n})], thinking="Look.") for n in range(9)))
    server, client = connect(name, at_most(limit, wording, replies))
    build([screenshot], model=client).invoke({"messages": ["Watch the page."]}, THREAD)
    assert [shown_in(body)[-1] for body in server.accepted[1:]] == list(range(9))
    assert "limits the images" in json.dumps(server.accepted[-1])
    assert all("image" in refusal for refusal in server.refused)


def test_one_message_with_too_many_images_keeps_as_many_as_fit(build, connect):
    server, client = connect("chat", at_most(5, "Too many images in request. Max is {limit}.", script()))
    build(model=client).invoke({"messages": [HumanMessage([screenshot(n)[0] for n in range(8)])]}, THREAD)
    assert shown_in(server.accepted[0]) == [3, 4, 5, 6, 7]


@pytest.mark.parametrize("kind", ["tall", "heavy"])
@pytest.mark.slow
def test_an_image_over_the_size_limit_is_scaled_for_the_request_alone(build, connect, kind):
    if kind == "tall":
        image = Image.new("L", (100, 9000))
    else:
        image = Image.frombytes("RGB", (1200, 1200), random.Random(0).randbytes(3 * 1200 * 1200))
    server, client = connect("anthropic")
    agent = build(model=client)
    agent.invoke({"messages": [HumanMessage([block_of(image)])]}, THREAD)
    note, sent = server.accepted[0]["messages"][0]["content"]
    width, height = Image.open(io.BytesIO(base64.b64decode(sent["source"]["data"]))).size
    assert len(sent["source"]["data"]) <= 5_000_000
    assert 900 < height <= 8000
    assert f"from {image.width}x{image.height} to {width}x{height}" in note["text"]
    assert transcript(agent)[0].content == [block_of(image)]


def test_an_image_that_is_too_large_and_cannot_be_read_becomes_a_note_with_the_cause(build, connect):
    server, client = connect("anthropic")
    agent = build(model=client)
    broken = {"type": "image", "base64": "A" * 6_000_000, "mime_type": "image/png"}
    agent.invoke({"messages": [HumanMessage([broken])]}, THREAD)
    assert re.search("left out.*5 MB", json.dumps(server.accepted[0]["messages"]))
    assert "size limit" in events(agent, "warning")[0]["message"]


def test_a_pdf_is_counted_by_its_pages_in_any_providers_format():
    writer = PdfWriter()
    for _ in range(40):
        writer.add_blank_page(600, 800)
    writer.write(saved := io.BytesIO())
    data = base64.b64encode(saved.getvalue()).decode()
    blocks = [
        {"type": "file", "base64": data, "mime_type": "application/pdf"},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": data}},
        {"type": "file", "file": {"filename": "a.pdf", "file_data": f"data:application/pdf;base64,{data}"}},
        {"type": "file", "base64": data[:200], "mime_type": "application/pdf"},
    ]
    assert [count_message(HumanMessage([block])) // 1500 for block in blocks] == [40, 40, 40, 1]
