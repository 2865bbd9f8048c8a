"""The floor for a gateway: it passes bytes between each client and the mock, and parses none."""

from __future__ import annotations

import asyncio
import sys
from functools import partial

import uvloop


async def _join(port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    from_mock, to_mock = await asyncio.open_connection("127.0.0.1", port)
    await asyncio.gather(_copy(reader, to_mock), _copy(from_mock, writer))


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(64 * 1024):
        writer.write(data)
    writer.close()


async def main(mock_port: int) -> None:
    server = await asyncio.start_server(partial(_join, mock_port), "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1])))
