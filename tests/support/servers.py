"""Model servers on loopback."""

import json
import subprocess
import sys
import threading
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import urlsplit

FAKE_LLM = Path(__file__).parents[1] / "tools/fake-llm"


class ModelServer:
    """A server with an OpenAI-compatible `url`, which runs until its `with` block ends."""

    url: str

    def model(self, name="api", **keys):
        """A spec's entry for the model that this server plays."""
        return {"name": name, "backend": "openai", "model": "fake", "base_url": self.url, "revision": "1", **keys}

    def __enter__(self):
        return self


class FakeLLM(ModelServer):
    """Runs tests/tools/fake-llm with these flags."""

    def __init__(self, *flags, port=0):
        self._start(flags, port)

    def _start(self, flags, port):
        command = [sys.executable, FAKE_LLM, "--port", str(port), *map(str, flags)]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().strip()
        assert self.url, "fake-llm did not start"

    def restart(self, *flags):
        """Start again at the same address, with other flags and fresh counters."""
        self.stop()
        self._start(flags, urlsplit(self.url).port)

    def stop(self):
        self._process.terminate()
        self._process.communicate()

    @property
    def stats(self):
        with urllib.request.urlopen(f"{self.url}/stats") as response:
            return json.load(response)

    def __exit__(self, *_):
        if self._process.poll() is None:
            self.stop()


@dataclass
class Call:
    path: str
    headers: dict
    body: dict


@dataclass
class Response:
    body: object
    """A JSON value, bytes, or an iterator of bytes, which may be endless."""
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return Response({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}})


def error(status, message, headers=None, **fields):
    return Response({"error": {"message": message, **fields}}, status, headers or {})


class ScriptedServer(ModelServer):
    """Answers each POST with `respond(call)`, and each GET with `listing`.

    If `respond` returns None, the connection stays silent until the server stops. `calls` has every POST so far.
    """

    def __init__(self, respond, listing=None, port=0):
        self.calls = []
        listing = listing or Response({"data": [{"id": "fake"}]})
        self._server = _ScriptedHTTPServer(port, respond, listing, self.calls)
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self._server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()

    def __exit__(self, *_):
        self._server.stopping.set()
        self._server.shutdown()
        self._server.server_close()


class _ScriptedHTTPServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, port, respond, listing, calls):
        super().__init__(("127.0.0.1", port), _ScriptedHandler)
        self.respond = respond
        self.listing = listing
        self.calls = calls
        self.stopping = threading.Event()

    def handle_error(self, request, client_address):
        # Many tests make the client hang up, which deserves no traceback.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _ScriptedHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self._send(self.server.listing)

    def do_POST(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = json.loads(self.rfile.read(int(headers["content-length"])))
        call = Call(self.path, headers, body)
        self.server.calls.append(call)
        response = self.server.respond(call)
        if response:
            self._send(response)
        else:
            self.server.stopping.wait()
            self.close_connection = True

    def _send(self, response):
        self.send_response(response.status)
        for name, value in ({"Content-Type": "application/json"} | response.headers).items():
            self.send_header(name, value)
        if isinstance(response.body, Iterator):
            self.send_header("Connection", "close")
            self.end_headers()
            for piece in response.body:
                self.wfile.write(piece)
            return
        content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, *_):
        pass
