"""A server that plays fixed bytes, and builders for the bytes of both endpoints."""

import json
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import pairwise

import httpx

from turnwire import Client


def split(body, cuts):
    edges = [0, *sorted(cut for cut in set(cuts) if 0 < cut < len(body)), len(body)]
    return [body[start:end] for start, end in pairwise(edges) if end > start]


def playing(pieces, *, status=200, headers=None, requests=None, **options):
    """A client whose every request is answered in exactly these pieces. A socket may join them."""

    def answer(request):
        if requests is not None:
            requests.append(json.loads(request.content))
        return httpx.Response(status, headers=headers, content=iter(pieces))

    http = httpx.Client(transport=httpx.MockTransport(answer))
    options = {"model": "m", "max_retries": 0, "base_url": "http://canned.test/v1", **options}
    return Client(http_client=http, **options)


class CannedServer(ThreadingHTTPServer):
    """Answers every request with `self.answer`: a status, headers and the body's pieces."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = (200, {}, [])
        self.requests = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["content-length"])))
        )
        status, headers, pieces = self.server.answer
        self.send_response(status)
        for name, value in {**headers, "transfer-encoding": "chunked"}.items():
            self.send_header(name, value)
        self.end_headers()
        with suppress(OSError):
            for piece in pieces:
                self.wfile.write(b"%x\r\n%s\r\n" % (len(piece), piece))
            self.wfile.write(b"0\r\n\r\n")

    def log_message(self, *arguments):
        pass


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode()


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def fragment(index=None, id=None, name=None, arguments=None, **rest):
    call = {"index": index, "id": id, "function": {"name": name, "arguments": arguments}, **rest}
    return chunk(tool_calls=[call])


def completion(finish="stop", usage=None, **message):
    return {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": usage}


def event(type, index=None, **fields):
    return {
        "type": f"response.{type}",
        **({} if index is None else {"output_index": index}),
        **fields,
    }


def response(*output, status="completed", **fields):
    return {"id": "resp_1", "status": status, "output": list(output), **fields}


def completed(*output, **fields):
    return event("completed", response=response(*output, **fields))


def message(*texts, **fields):
    content = [{"type": "output_text", "text": text} for text in texts]
    return {"type": "message", "role": "assistant", "content": content, **fields}


def function_call(call_id="call_1", name="weather", arguments='{"city":"Oslo"}', **fields):
    return {
        "type": "function_call",
        "call_id": call_id,
        "name": name,
        "arguments": arguments,
        **fields,
    }


def reasoning(secret="sealed", **fields):
    return {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": secret, **fields}


def read(endpoint, body, **options):
    """Stream a body, given as bytes or as one JSON document. Return the reply and the events."""
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    with playing([data], endpoint=endpoint, **options).stream("Hi") as stream:
        events = list(stream)
    return stream.reply, events
