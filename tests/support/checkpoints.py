"""Helpers for tests that change a saved checkpoint, and a local stand-in for the Hub that serves one."""

import contextlib
import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from airflow_compass.backends import open_backend
from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from tests.support import tiny

COMMIT = "c" * 40


def plan(model, backend="transformers", **keys):
    spec = ModelSpec(name="m", backend=backend, model=str(model), **keys)
    return open_backend(spec, Access()).resolve()


def logprobs(model, question="the sky is 12", options=None, **keys):
    requests = [tiny.request(question, continuations=["blue", "seven of 1"])]
    [reply] = tiny.answer(str(model), requests, options, **keys)
    assert reply.error is None
    return [option.logprob for option in reply.options]


def edit_json(path, **changes):
    path = Path(path)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@contextlib.contextmanager
def serve_as_hub(folder):
    """Serve a folder as the repository team/model. The server's `sent` counts the bytes sent of each file."""

    def entry(file):
        return {"type": "file", "path": file.name, "size": file.stat().st_size, "oid": etag(file)}

    def etag(file):
        return hashlib.sha1(file.read_bytes()).hexdigest()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            file = folder / path.partition(f"/resolve/{COMMIT}/")[2]
            if path.endswith(f"/tree/{COMMIT}"):
                self.send(200, json.dumps([entry(file) for file in folder.iterdir()]).encode())
            elif re.fullmatch(r"/api/models/team/model(/revision/\w+)?", path):
                self.send(200, json.dumps({"id": "team/model", "sha": COMMIT}).encode())
            elif file.is_file():
                self.send_file(file)
            else:
                self.send(404, b"", {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT})

        do_HEAD = do_GET  # noqa: N815

        def send_file(self, file):
            content, status = file.read_bytes(), 200
            if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                content, status = content[int(span[1]) : int(span[2]) + 1], 206
            if self.command == "GET":
                server.sent[file.name] = server.sent.get(file.name, 0) + len(content)
            self.send(status, content, {"ETag": f'"{etag(file)}"', "X-Repo-Commit": COMMIT})

        def send(self, status, content, headers=None):
            self.send_response(status)
            for name, value in {"Content-Length": str(len(content)), **(headers or {})}.items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.sent = {}
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()
