"""Model servers on loopback."""

import json
import subprocess
import sys
import threading
import urllib.request
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FAKE_LLM = Path(__file__).parents[1] / "tools/fake-llm"


class FakeLLM:
    def __init__(self, *flags, port=0):
        self._start(flags, port)

    def _start(self, flags, port):
        command = [sys.executable, FAKE_LLM, "--port", str(port), *map(str, flags)]
        self._process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.url = self._process.stdout.readline().strip()
        assert self.url, "fake-llm did not start"

    def restart(self, *flags):
        """At the same address, with other flags and fresh counters."""
        self.stop()
        self._start(flags, self.url.rpartition(":")[2].partition("/")[0])

    def stop(self):
        self._process.terminate()
        self._process.communicate()

    @property
    def stats(self):
        with urllib.request.urlopen(f"{self.url}/stats") as response:
            return json.load(response)

    def model(self, name="api", **keys):
        return {"name": name, "backend": "openai", "model": "fake", "base_url": self.url, "revision": "1", **keys}

    def __enter__(self):
        return self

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
    status: int = 200
    headers: dict = field(default_factory=dict)


def completion(content, finish="stop", **message):
    choice = {"index": 0, "message": {"role": "assistant", "content": content, **message}, "finish_reason": finish}
    return Response({"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 5}})


def error(status, message, headers=None, **fields):
    return Response({"error": {"message": message, **fields}}, status, headers or {})


class ScriptedServer:
    """Answers each POST with `respond(call)`. If that returns None, the socket stays silent."""

    def __init__(self, respond, listing=None, port=0):
        self.calls = calls = []
        self._closing = closing = threading.Event()
        listing = listing or Response({"data": [{"id": "fake"}]})

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"
            disable_nagle_algorithm = True

            def do_GET(self):
                self._send(listing)

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                calls.append(call := Call(self.path, {key.lower(): value for key, value in self.headers.items()}, body))
                if response := respond(call):
                    self._send(response)
                else:
                    closing.wait()
                    self.close_connection = True

            def _send(self, response):
                content = response.body if isinstance(response.body, bytes) else json.dumps(response.body).encode()
                self.send_response(response.status)
                for key, value in ({"Content-Type": "application/json"} | response.headers).items():
                    self.send_header(key, value)
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 256

            def handle_error(self, request, client_address):
                if not isinstance(sys.exception(), ConnectionError):
                    super().handle_error(request, client_address)

        self._server = Server(("127.0.0.1", port), Handler)
        self.root = f"http://127.0.0.1:{self._server.server_port}"
        self.url = f"{self.root}/v1"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    model = FakeLLM.model

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
