"""Hold many clients on two gateways while things go wrong. Needs Linux and valkey-server.

It exits with 1 if a promise is broken. With --short, time and memory are shown but not judged.
"""

from __future__ import annotations

import argparse
import asyncio
import resource
import signal
import statistics
import sys
import time
from collections import Counter
from contextlib import ExitStack

from soaking.clients import Clients, misbehave, open_session
from soaking.site import RATE, Gateway, Site
from soaking.upstream import DELTAS


async def disturb(site: Site, clients: Clients, gateways: list[Gateway], step: float) -> float:
    """Kill an upstream, bring it back and rotate the secret. Return when the kill was."""
    await asyncio.sleep(step)
    site.upstreams["a"].kill()
    killed_at = time.monotonic()
    await asyncio.sleep(step)
    site.start_upstream("a")
    for secrets in (["new", "old"], ["new"]):
        site.configure(*secrets)
        for gateway in gateways:
            gateway.process.send_signal(signal.SIGHUP)
        await asyncio.sleep(max(step / 2, 2))
        clients.secret = "new"
    return killed_at


async def retire(gateway: Gateway, clients: Clients, answer_seconds: float) -> Counter[str]:
    """Do as a load balancer does on SIGTERM. Return the gateway's last metrics."""
    gateway.process.terminate()
    while gateway.url in clients.urls:
        async with clients.http.get(f"{gateway.url}/ready") as response:
            if response.status == 503:
                clients.urls.remove(gateway.url)
    await asyncio.sleep(answer_seconds + 1.5)
    counted = await clients.scrape(gateway.url)
    assert await asyncio.to_thread(gateway.process.wait) == 0
    return counted


async def first_event_ms(site: Site, clients: Clients, how: str, seconds: float) -> list[float]:
    """The median and the 95th percentile, while the token of that name misbehaves."""
    other = None if how == "quiet" else site.spawn(misbehave, how, clients.urls)
    clients.first_events.clear()
    await asyncio.sleep(seconds)
    if other:
        assert other.is_alive()
        other.kill()
    cuts = statistics.quantiles(clients.first_events, n=20)
    return [round(cuts[n] * 1000, 1) for n in (9, 18)]


async def soak(site: Site, count: int, step: float, pace: float, *, is_short: bool) -> bool:
    site.configure("old")
    kept, doomed = site.start_gateway(), site.start_gateway()
    async with open_session() as http:
        clients = Clients(http, [kept.url, doomed.url], "old")
        async with asyncio.TaskGroup() as group:
            for number in range(count):
                group.create_task(clients.converse(number, pace * DELTAS * number / count))
            group.create_task(clients.press_the_rate())
            group.create_task(clients.probe())
            killed_at = await disturb(site, clients, [kept, doomed], step)
            counted = await retire(doomed, clients, pace * DELTAS)
            fresh = await asyncio.to_thread(site.start_gateway)
            clients.urls.append(fresh.url)
            memory = []
            waits: dict[str, list[float]] = {}
            for how in ("quiet", "flood", "stall", "flood", "stall", "quiet")[
                : 3 if is_short else 6
            ]:
                waits[f"{how} {len(waits) // 3 + 1}"] = await first_event_ms(
                    site, clients, how, step
                )
                memory.append(round(kept.megabytes()))
            clients.is_over = True
        counted += await clients.scrape(kept.url) + await clients.scrape(fresh.url)

    # Each of these was surely admitted within one minute.
    admitted = clients.admitted
    rate = max(sum(t <= sent and got < t + 60 for sent, got in admitted) for t, _ in admitted)
    quiet = min(median for name, (median, _) in waits.items() if name.startswith("quiet"))
    is_excused = all(name == "a" and 0 < at - killed_at < 5 for name, at in clients.cut)
    verdicts = {
        f"failed requests: {len(clients.failures)} {clients.failures[:3]}": not clients.failures,
        f"streams cut by the kill: {len(clients.cut)}": bool(clients.cut) and is_excused,
        f"most requests in a minute: {rate} of {RATE}": rate <= RATE,
        f"clients counted {dict(clients.counts)}, metrics {dict(counted)}": counted
        == clients.counts,
        f"first event in ms, median and 95th: {waits}": is_short
        or all(median <= 2 * quiet for median, _ in waits.values()),
        f"memory in MiB: {memory}": is_short or memory[-1] <= 1.1 * memory[2],
    }
    for line, is_kept in verdicts.items():
        print("ok    " if is_kept else "BROKEN", line)
    return all(verdicts.values())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="40 clients, for half a minute")
    is_short = parser.parse_args().short
    count, step, pace = (40, 2, 0.1) if is_short else (500, 20, 0.5)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        return (
            0 if asyncio.run(soak(Site(stack, pace), count, step, pace, is_short=is_short)) else 1
        )


if __name__ == "__main__":
    sys.exit(main())
