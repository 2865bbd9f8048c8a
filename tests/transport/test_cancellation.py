import asyncio
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.raw_server import (
    ENDING,
    LAST_CHUNK,
    PATIENCE,
    answer_all,
    chunk,
    stall_mid_stream,
    unanswered_port,
    whole,
)
from tests.support.transports import SETTINGS, default_transports
from turnwire import AsyncClient, CallCancelledError, CancelToken, Client

# A call that a cancel fails to wake would block for minutes, and then still report the cancel.
pytestmark = pytest.mark.timeout(8)


@pytest.fixture
def token():
    return CancelToken()


def cancel_soon(token):
    threading.Timer(0.03, token.cancel).start()


def test_a_cancelled_token_opens_no_connection(call, serve, token):
    server = serve(answer_all)
    caller = call(server.url)
    token.cancel()
    with pytest.raises(CallCancelledError):
        caller.send(cancel=token)
    caller.send()
    assert server.accepted == len(server.requests) == 1


@default_transports
def test_a_cancel_wakes_a_name_look_up(call, serve, token, monkeypatch):
    finished = threading.Event()

    def hang(*args, **kwargs):
        token.cancel()
        finished.wait(PATIENCE)
        raise socket.gaierror(socket.EAI_AGAIN, "no answer")

    server = serve(answer_all)
    with monkeypatch.context() as patch, pytest.raises(CallCancelledError):
        patch.setattr(socket, "getaddrinfo", hang)
        call(f"http://localhost:{server.port}/v1").send(cancel=token)
    finished.set()


@default_transports
def test_a_cancel_wakes_a_connect(call, token):
    with unanswered_port() as port, pytest.raises(CallCancelledError):
        cancel_soon(token)
        call(f"http://127.0.0.1:{port}/v1").send(cancel=token)


@default_transports
@pytest.mark.parametrize("waiting_for", ["handshake", "tunnel"])
def test_a_cancel_wakes_a_connection_being_set_up(call, serve, token, monkeypatch, waiting_for):
    def script(peer):
        peer.file.read(1)
        token.cancel()
        peer.wait_for_hangup()

    server = serve(script)
    if waiting_for == "tunnel":
        monkeypatch.setenv("HTTPS_PROXY", server.origin)
    with pytest.raises(CallCancelledError):
        call(f"https://{server.address}/v1").send(cancel=token)
    assert server.all_hung_up()


@default_transports
@pytest.mark.parametrize("tls", [False, True])
def test_a_cancel_stops_a_big_upload(call, serve, token, tls):
    woken = threading.Event()
    received = []

    def script(peer):
        peer.read_head()
        cancel_soon(token)
        woken.wait(PATIENCE)
        while data := peer.file.read1(1 << 20):
            received.append(len(data))

    server = serve(script, tls=tls)
    with pytest.raises(CallCancelledError):
        call(server.url).send("x" * 20_000_000, cancel=token)
    woken.set()
    assert server.all_hung_up()
    assert sum(received) < 20_000_000


# Sync httpx does not show the socket of a reused connection.
@pytest.mark.parametrize(
    ("transport", "reused"),
    [(name, False) for name in ("urllib3", "aiohttp", "httpx", "async-httpx")]
    + [(name, True) for name in ("urllib3", "aiohttp", "async-httpx")],
)
def test_a_cancel_wakes_the_wait_for_headers(call, serve_each_way, token, reused):
    def script(peer):
        if reused:
            peer.answer()
        peer.read_request()
        token.cancel()
        peer.wait_for_hangup()

    server = serve_each_way(script)
    caller = call(server.url)
    if reused:
        caller.send()
    with pytest.raises(CallCancelledError):
        caller.send(cancel=token)
    assert server.all_hung_up()
    assert server.accepted == 1


def test_a_cancel_wakes_a_stream_and_keeps_what_had_arrived(call, serve_each_way, token):
    server = serve_each_way(stall_mid_stream)
    with pytest.raises(CallCancelledError) as caught:
        call(server.url).stream(lambda text: cancel_soon(token), cancel=token)
    assert caught.value.partial.text == "Hel"
    assert server.all_hung_up()


def test_a_cancel_wakes_a_back_off(call, serve, token):
    def script(peer):
        peer.read_request()
        peer.send(whole(b"{}", status="503 Busy", headers=["retry-after: 50"]))
        cancel_soon(token)

    server = serve(script)
    with pytest.raises(CallCancelledError):
        call(server.url, max_retries=2).send(cancel=token)
    assert len(server.requests) == 1


def test_a_late_cancel_spares_the_next_call_on_that_connection(call, serve, token):
    def script(peer):
        peer.answer()
        peer.begin_stream()
        token.cancel()
        peer.send(chunk(ENDING) + LAST_CHUNK)

    server = serve(script)
    caller = call(server.url)
    caller.send(cancel=token)
    assert caller.stream().text == "Hel"
    assert server.accepted == 1


def test_racing_cancels_never_hit_another_call(serve):
    server = serve(answer_all)
    with Client(base_url=server.url, **SETTINGS) as client, ThreadPoolExecutor(4) as threads:

        def race(turn):
            token = CancelToken()
            timer = threading.Timer(turn % 20 / 10_000, token.cancel)
            timer.start()
            try:
                assert client.send("hi", cancel=token).text == "ok"
            except CallCancelledError:
                assert token.cancelled
            text = client.send("hi").text
            timer.join()
            return text

        assert set(threads.map(race, range(200))) == {"ok"}


@pytest.mark.parametrize("mid_stream", [False, True])
def test_ctrl_c_closes_the_connection(serve, mid_stream):
    def script(peer):
        peer.begin_stream() if mid_stream else peer.read_request()
        main = threading.main_thread().ident
        threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGUSR1)).start()
        peer.wait_for_hangup()

    server = serve(script)
    client = Client(base_url=server.url, **SETTINGS)
    before = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), client.stream("hi") as stream:
            list(stream)
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert server.all_hung_up()


@pytest.mark.anyio
@pytest.mark.parametrize("over_httpx", [False, True])
@pytest.mark.parametrize("mid_stream", [False, True])
@pytest.mark.parametrize("token_too", [False, True])
async def test_a_cancelled_task_stays_cancelled(serve, token, over_httpx, mid_stream, token_too):
    loop = asyncio.get_running_loop()

    def cancel():
        if token_too:
            token.cancel()
        task.cancel()

    def script(peer):
        peer.begin_stream() if mid_stream else peer.read_request()
        loop.call_soon_threadsafe(loop.call_later, 0.02, cancel)
        peer.wait_for_hangup()

    server = serve(script)
    async with httpx.AsyncClient(verify=False) as http:
        client = AsyncClient(
            base_url=server.url, http_client=http if over_httpx else None, **SETTINGS
        )
        task = asyncio.create_task(client.send("hi", cancel=token))
        await asyncio.wait([task])
        assert task.cancelled()
        assert await asyncio.to_thread(server.all_hung_up)


@pytest.mark.anyio
async def test_a_token_does_not_cancel_the_callers_task(serve, token):
    def script(peer):
        peer.read_request()
        token.cancel()
        peer.wait_for_hangup()

    async with AsyncClient(base_url=serve(script).url, **SETTINGS) as client:
        with pytest.raises(CallCancelledError):
            await client.send("hi", cancel=token)
    assert asyncio.current_task().cancelling() == 0
