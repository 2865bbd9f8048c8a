import asyncio
import gc
import gzip
import socket
import struct
import threading
import time
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.raw_server import (
    ENDING,
    LAST_CHUNK,
    PATIENCE,
    STREAM_HEAD,
    answer_all,
    chunk,
    completion,
    delta,
    whole,
)
from tests.support.transports import KEY, SETTINGS, default_transports, everything_said_by
from turnwire import (
    APIError,
    AsyncClient,
    CallCancelledError,
    CancelToken,
    Client,
    InvalidRequestError,
    NetworkError,
)

GZIP_HEAD = STREAM_HEAD.replace(b"\r\n\r\n", b"\r\ncontent-encoding: gzip\r\n\r\n")


def reply_with(data):
    def script(peer):
        peer.read_request()
        peer.send(data)

    return script


def test_calls_share_a_connection(call, serve):
    server = serve(answer_all)
    caller = call(server.url)
    assert [caller.send().text, caller.stream().text, caller.send().text] == ["ok"] * 3
    assert server.accepted == 1


@pytest.mark.parametrize("tls", [False, True])
@default_transports
def test_a_connection_that_the_server_closed_is_replaced(call, serve, tls):
    idle = threading.Semaphore(0)

    def script(peer):
        peer.answer()
        idle.acquire(timeout=PATIENCE)

    server = serve(script, tls=tls)
    caller = call(server.url)
    for _ in range(3):
        assert caller.send().text == "ok"
        idle.release()
        assert server.all_hung_up()


def test_a_redirect_is_not_followed(call, serve):
    elsewhere = serve(answer_all)
    redirect = whole(b"", status="307 Moved", headers=[f"location: {elsewhere.url}"])
    with pytest.raises(APIError) as caught:
        call(serve(reply_with(redirect)).url).send()
    assert caught.value.status == 307
    assert elsewhere.accepted == 0


@default_transports
def test_no_cookie_or_netrc_login_is_sent(call, serve, monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login ann password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))

    def script(peer):
        while peer.read_request():
            peer.send(whole(completion("ok"), headers=["set-cookie: a=b"]))

    server = serve(script)
    caller = call(f"http://localhost:{server.port}/v1")
    caller.send()
    caller.send()
    assert "cookie" not in server.requests[1].headers
    assert server.requests[1].headers["authorization"] == f"Bearer {KEY}"


def test_a_refused_connection_names_the_address(call):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = "{}:{}".format(*reserved.getsockname())
        with pytest.raises(NetworkError, match=f"{address}: connection refused") as caught:
            call(f"http://{address}/v1").send()
    assert caught.value.retryable
    assert caught.value.__cause__ is not None


@pytest.mark.parametrize("answer", [b"", b"SSH-2.0-x\r\n\r\n", b"HTTP/1.1 2"])
def test_an_answer_that_is_not_http_leaks_no_secret(call, serve, answer):
    server = serve(reply_with(answer))
    with pytest.raises(NetworkError, match=server.address) as caught:
        call(f"{server.url}?token=hunter2").send()
    said = everything_said_by(caught.value)
    assert KEY not in said
    assert "hunter2" not in said


@pytest.mark.parametrize(
    "rest",
    [
        chunk(delta("lo")),
        b"fff\r\n" + delta("lo"),
        chunk(delta("lo")) + b"1",
        chunk(delta("lo")) + b"not a size\r\n",
        chunk(delta("lo")) + b"-5\r\n",
    ],
    ids=["between chunks", "in a chunk", "in a size", "garbled size", "negative size"],
)
@pytest.mark.parametrize("tls", [False, True])
def test_a_cut_stream_delivers_all_that_arrived(call, serve, rest, tls):
    reading = threading.Event()

    def script(peer):
        peer.begin_stream()
        reading.wait(PATIENCE)
        peer.send(rest)

    def on_text(text):
        reading.set()
        assert server.all_hung_up()

    server = serve(script, tls=tls)
    with pytest.raises(APIError) as caught:
        call(server.url).stream(on_text)
    assert caught.value.partial.text == "Hello"
    assert caught.value.retryable


@pytest.mark.parametrize("tls", [False, True])
def test_a_reset_is_raised_and_not_logged(call, serve, caplog, tls):
    reading = threading.Event()

    def script(peer):
        peer.begin_stream()
        reading.wait(PATIENCE)
        peer.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))

    with pytest.raises(APIError) as caught:
        call(serve(script, tls=tls).url).stream(lambda text: reading.set())
    assert caught.value.partial.text == "Hel"
    del caught
    gc.collect()
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


@pytest.fixture(params=["asyncio", "uvloop"])
def run(request):
    return pytest.importorskip(request.param).run


@pytest.mark.parametrize("tls", [False, True])
@pytest.mark.parametrize("count", [3, 1500, 3000])
def test_a_cut_does_not_overtake_a_slow_async_consumer(serve, run, tls, count):
    def script(peer):
        peer.begin_stream("x")
        time.sleep(0.02)
        peer.send(chunk(delta("x")) * count)

    async def read():
        async with client, client.stream("hi") as stream:
            await anext(aiter(stream))
            await asyncio.sleep(0.15)
            await stream.wait()

    client = AsyncClient(base_url=serve(script, tls=tls).url, **SETTINGS)
    with pytest.raises(APIError) as caught:
        run(read())
    assert caught.value.partial.text == "x" * (count + 1)


def test_a_body_shorter_than_its_length_is_a_network_error(call, serve):
    with pytest.raises(NetworkError, match="middle of the answer"):
        call(serve(reply_with(whole(completion("ok"))[:-5])).url).send()


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.0 200 OK\r\ncontent-type: application/json\r\n\r\n" + completion("ok"),
        whole(completion("ok"), headers=["connection: close"]),
        whole(completion("ok"), headers=["x-long: " + "x" * 20_000]),
        b"HTTP/1.1 103 Early Hints\r\nlink: </a>\r\n\r\n" + whole(completion("ok")),
        whole(gzip.compress(completion("ok")), headers=["content-encoding: gzip"]),
        whole(zlib.compress(completion("ok")), headers=["content-encoding: deflate"]),
    ],
    ids=["until close", "no keep-alive", "long header", "early hints", "gzip", "deflate"],
)
def test_each_framing_of_a_body_is_read(call, serve, answer):
    assert call(serve(reply_with(answer)).url).send().text == "ok"


def test_a_compressed_stream_is_delivered_as_it_comes(call, serve):
    seen = threading.Event()

    def script(peer):
        peer.read_request()
        packer = zlib.compressobj(wbits=31)
        peer.send(GZIP_HEAD + chunk(packer.compress(delta("a")) + packer.flush(zlib.Z_SYNC_FLUSH)))
        if seen.wait(PATIENCE):
            peer.send(chunk(packer.flush() + gzip.compress(delta("b") + ENDING)) + LAST_CHUNK)

    assert call(serve(script).url).stream(lambda text: seen.set()).text == "ab"


@pytest.mark.parametrize("body", [gzip.compress(completion("ok"))[:-12], b"not gzip"])
def test_broken_compression_is_a_network_error(call, serve, body):
    with pytest.raises(NetworkError, match="compressed"):
        call(serve(reply_with(whole(body, headers=["content-encoding: gzip"]))).url).send()


def test_a_compression_bomb_is_inflated_in_small_pieces(call, serve):
    padding = (b":" + b" " * 50_000 + b"\n\n") * 400
    body = gzip.compress(padding + delta("ok") + ENDING)
    caller = call(serve(reply_with(GZIP_HEAD + chunk(body) + LAST_CHUNK)).url)
    caller.stream()  # Imports happen outside the measurement.
    caller = call(serve(reply_with(GZIP_HEAD + chunk(body) + LAST_CHUNK)).url)
    tracemalloc.start()
    try:
        assert caller.stream().text == "ok"
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < len(padding) / 5


@default_transports
def test_a_refusal_that_comes_before_the_upload_ends_is_read(call, serve):
    def script(peer):
        peer.read_head()
        peer.send(whole(b'{"error": {"message": "Too big."}}', status="413 Too Large"))
        time.sleep(0.2)

    with pytest.raises(InvalidRequestError, match="Too big"):
        call(serve(script).url).send("x" * 20_000_000)


def test_a_big_request_arrives_whole(call, serve):
    server = serve(answer_all, tls=True)
    call(server.url).send("x" * 3_000_000)
    assert b"x" * 3_000_000 in server.requests[0].body


@pytest.mark.anyio
async def test_a_slow_consumer_holds_the_server_back(serve):
    blocked = []

    def script(peer):
        peer.begin_stream()
        peer.sock.settimeout(0.3)
        try:
            for _ in range(2000):
                peer.send(chunk(delta("x" * 50_000)))
        except TimeoutError:
            blocked.append(True)

    server = serve(script)
    async with (
        AsyncClient(base_url=server.url, **SETTINGS) as client,
        client.stream("hi") as stream,
    ):
        await anext(aiter(stream))
        await asyncio.to_thread(server.all_hung_up)
    assert blocked


def all_at_once(count):
    barrier = threading.Barrier(count, timeout=60)

    def script(peer):
        while True:
            peer.begin_stream()
            barrier.wait()
            peer.send(chunk(ENDING) + LAST_CHUNK)

    return script


def test_threads_are_not_limited_and_keep_their_connections(serve):
    server = serve(all_at_once(40))
    with Client(base_url=server.url, **SETTINGS) as client, ThreadPoolExecutor(40) as threads:

        def read(_):
            with client.stream("hi") as stream:
                list(stream)
                return stream.reply.text

        for _ in range(2):
            assert list(threads.map(read, range(40))) == ["Hel"] * 40
    assert server.accepted == 40
    assert server.all_hung_up()


@pytest.mark.anyio
async def test_tasks_are_not_limited_and_keep_their_connections(serve):
    server = serve(all_at_once(300))

    async def read():
        async with client.stream("hi") as stream:
            async for _ in stream:
                pass
            return stream.reply.text

    async with AsyncClient(base_url=server.url, **SETTINGS) as client:
        for _ in range(2):
            assert await asyncio.gather(*(read() for _ in range(300))) == ["Hel"] * 300
    assert server.accepted == 300
    assert server.all_hung_up()


@pytest.mark.anyio
async def test_a_stream_may_be_read_from_one_task_after_another(serve):
    client = AsyncClient(base_url=serve(answer_all).url, **SETTINGS)
    async with client, client.stream("hi") as stream:
        events = aiter(stream)

        async def step():
            return await anext(events, None)

        while await asyncio.create_task(step()):
            pass
        assert stream.reply.text == "ok"


def test_a_cancel_wakes_a_users_transport_that_has_no_socket():
    class Stalling(httpx.SyncByteStream):
        closed = threading.Event()

        def __iter__(self):
            yield delta("Hel")
            threading.Timer(0.02, token.cancel).start()
            assert self.closed.wait(PATIENCE)
            woken.append(True)

        def close(self):
            self.closed.set()

    token, woken = CancelToken(), []
    mock = httpx.MockTransport(lambda request: httpx.Response(200, stream=Stalling()))
    http = httpx.Client(transport=mock)
    with pytest.raises(CallCancelledError):
        Client(base_url="http://mock.test/v1", http_client=http, **SETTINGS).send(
            "hi", cancel=token
        )
    assert woken


def mock_transport():
    headers = {"content-type": "application/json", "content-encoding": "gzip"}
    body = gzip.compress(completion("ok"))
    return httpx.MockTransport(lambda request: httpx.Response(200, headers=headers, content=body))


def test_a_users_mock_client_is_used_and_left_open():
    http = httpx.Client(transport=mock_transport())
    with Client(base_url="http://mock.test/v1", http_client=http, **SETTINGS) as client:
        assert client.send("hi").text == "ok"
    assert not http.is_closed


@pytest.mark.anyio
async def test_a_users_async_mock_client_is_used_and_left_open():
    http = httpx.AsyncClient(transport=mock_transport())
    async with AsyncClient(base_url="http://mock.test/v1", http_client=http, **SETTINGS) as client:
        assert (await client.send("hi")).text == "ok"
    assert not http.is_closed
