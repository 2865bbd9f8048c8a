import asyncio
import gc
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.support.raw_server import answer_all, chunk, eventually, stall_mid_stream
from tests.support.transports import SETTINGS
from turnwire import APIError, AsyncClient, CallCancelledError, CancelToken, Client

pytestmark = pytest.mark.filterwarnings("error")

FATES = ["cancelled", "failed", "left", "dropped", "dropped in a cycle"]


def descriptors_and_threads():
    return len(os.listdir("/dev/fd")), threading.active_count()


def nothing_more_than(before):
    return eventually(
        lambda: all(
            now <= then for now, then in zip(descriptors_and_threads(), before, strict=True)
        )
    )


def stall_or_fail(peer):
    peer.begin_stream()
    if b"failed" in peer.server.requests[-1].body:
        peer.send(chunk(b'data: {"error": {"message": "No."}}\n\n'))
    peer.wait_for_hangup()


@pytest.mark.parametrize(("over_httpx", "count"), [(False, 1000), (True, 100)])
def test_streams_that_end_badly_leave_nothing(serve, over_httpx, count):
    server = serve(stall_or_fail)
    http = httpx.Client(verify=False) if over_httpx else None
    client = Client(base_url=server.url, http_client=http, **SETTINGS)

    def meet(fate):
        token = CancelToken()
        stream = client.stream(fate, cancel=token).__enter__()
        next(iter(stream))
        if fate == "cancelled":
            token.cancel()
        if fate in ("cancelled", "failed"):
            with pytest.raises(CallCancelledError if fate == "cancelled" else APIError):
                list(stream)
        elif fate == "left":
            stream.__exit__(None, None, None)
        elif fate == "dropped in a cycle":
            cycle = [stream]
            cycle.append(cycle)

    gc.collect()
    before = descriptors_and_threads()
    for turn in range(count):
        meet(FATES[turn % len(FATES)])
    gc.collect()
    assert server.all_hung_up()
    assert server.accepted == count
    assert nothing_more_than(before)


@pytest.mark.anyio
@pytest.mark.parametrize(("over_httpx", "count"), [(False, 1000), (True, 100)])
async def test_async_streams_that_end_badly_leave_nothing(serve, caplog, over_httpx, count):
    server = serve(stall_or_fail)
    http = httpx.AsyncClient(verify=False) if over_httpx else None
    client = AsyncClient(base_url=server.url, http_client=http, **SETTINGS)

    async def meet(fate):
        token = CancelToken()
        stream = await client.stream(fate, cancel=token).__aenter__()
        await anext(aiter(stream))
        if fate == "cancelled":
            token.cancel()
        if fate == "task cancelled":
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        if fate in ("cancelled", "failed", "task cancelled"):
            with pytest.raises((CallCancelledError, APIError, asyncio.CancelledError)):
                async for _ in stream:
                    pass
        elif fate == "left":
            await stream.__aexit__(None, None, None)
        elif fate == "dropped in a cycle":
            cycle = [stream]
            cycle.append(cycle)

    gc.collect()
    before, tasks = descriptors_and_threads(), asyncio.all_tasks()
    fates = [*FATES, "task cancelled"]
    for turn in range(count):
        await asyncio.create_task(meet(fates[turn % len(fates)]))
    gc.collect()
    await asyncio.sleep(0.2)
    assert server.all_hung_up()
    assert server.accepted == count
    assert nothing_more_than(before)
    assert asyncio.all_tasks() == tasks
    assert [record.message for record in caplog.records if record.name == "asyncio"] == []


def test_a_dropped_client_closes_its_connections(serve):
    server = serve(answer_all)
    Client(base_url=server.url, **SETTINGS).send("hi")
    gc.collect()
    assert server.all_hung_up()


@pytest.mark.anyio
async def test_a_dropped_async_client_closes_its_connections(serve):
    server = serve(answer_all)
    await AsyncClient(base_url=server.url, **SETTINGS).send("hi")
    gc.collect()
    assert await asyncio.to_thread(server.all_hung_up)


@pytest.mark.parametrize("tls", [False, True])
def test_one_async_client_serves_many_loops_and_each_cleans_up(serve, tls):
    server = serve(answer_all, tls=tls)
    client = AsyncClient(base_url=server.url, **SETTINGS)
    before = descriptors_and_threads()
    with ThreadPoolExecutor(3) as threads:
        texts = threads.map(lambda _: asyncio.run(client.send("hi")).text, range(9))
        assert list(texts) == ["ok"] * 9
    assert server.all_hung_up()
    assert nothing_more_than(before)


PROGRAM = """
import asyncio, sys
from turnwire import AsyncClient, Client
answering, stalling = sys.argv[1:]

async def drop_a_client():
    await AsyncClient(model="m", base_url=answering).send("hi")

async def abandon_a_stream():
    global stream
    stream = await AsyncClient(model="m", base_url=stalling).stream("hi").__aenter__()
    await anext(aiter(stream))

client = AsyncClient(model="m", base_url=answering)
"""


@pytest.mark.parametrize(
    ("flags", "ending"),
    [
        (
            ["-W", "error"],
            "asyncio.run(client.send('hi')); asyncio.run(drop_a_client());"
            "asyncio.run(abandon_a_stream()); Client(model='m', base_url=answering).send('hi')",
        ),
        (
            [],
            "loop = asyncio.new_event_loop(); loop.run_until_complete(client.send('hi'));"
            "loop.close(); asyncio.new_event_loop().run_until_complete(client.send('hi'))",
        ),
    ],
    ids=["asyncio.run", "loops left to themselves"],
)
def test_a_program_that_closes_nothing_prints_nothing(serve, flags, ending):
    urls = [serve(script, tls=True).url for script in (answer_all, stall_mid_stream)]
    command = [sys.executable, *flags, "-c", PROGRAM + ending, *urls]
    finished = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")
