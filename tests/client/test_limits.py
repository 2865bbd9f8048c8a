import itertools

import pytest

from tests.support.canned import CannedServer, chunk, completion, playing, read, sse
from tests.support.ways import Way
from turnwire import Limits, ProtocolError


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize(
    ("status", "start", "limit"),
    [
        (200, b"data: ", "event_bytes"),
        (200, b'{"id":"', "event_bytes"),
        (500, b"Oops", "error_bytes"),
    ],
)
def test_a_server_that_never_ends_a_line_is_cut_off(is_async, status, start, limit):
    with CannedServer() as server:
        server.answer = (status, {}, itertools.chain([start], itertools.repeat(b"x" * 65536, 4000)))
        with pytest.raises(ProtocolError, match=f"Limits.{limit}") as raised:
            Way(server, "chat", streamed=True, is_async=is_async).send("Hi")
    assert (raised.value.status, raised.value.retryable) == (status, False)


@pytest.mark.parametrize(
    "body", [sse(chunk("stop", content="x" * 5000)), completion(content="x" * 5000)]
)
def test_the_size_limit_is_adjustable(body):
    assert len(read("chat", body, limits=Limits(event_bytes=6000))[0].text) == 5000
    with pytest.raises(ProtocolError, match="4000 bytes"):
        read("chat", body, limits=Limits(event_bytes=4000))


def test_the_size_limit_is_for_one_event_and_not_the_stream():
    body = sse(*[chunk(content="x" * 100)] * 100, chunk("stop"))
    assert len(read("chat", body, limits=Limits(event_bytes=500))[0].text) == 10_000


@pytest.mark.parametrize("frame", [b"%s", b"data: %s\n\n"])
def test_nesting_is_limited_and_adjustable(frame):
    def nested(depth):
        answer = b'{"choices":[{"message":{"content":"Hi"},"finish_reason":"stop"}],"x":%s}'
        return frame % (answer % (b"[" * depth + b"]" * depth))

    assert read("chat", nested(199))[0].text == "Hi"
    assert read("chat", nested(300), limits=Limits(json_depth=400))[0].text == "Hi"
    for depth in (200, 100_000):
        with pytest.raises(ProtocolError, match="json_depth"):
            read("chat", nested(depth))


def test_brackets_in_strings_are_not_nesting():
    text = '[{\\"' * 1000 + "\\"
    assert read("chat", completion(content=text))[0].text == text


def test_a_deeply_nested_error_keeps_the_servers_status():
    with pytest.raises(Exception, match="HTTP 503") as raised:
        playing([b"[" * 100_000], status=503).send("Hi")
    assert raised.value.retryable
