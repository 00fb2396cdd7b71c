"""The kubelet's GET /containerLogs/NAMESPACE/POD/CONTAINER, which the API server relays."""

import contextlib
import ssl
import time
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from fake_kubelet.api import LOOPBACK, timestamp
from fake_kubelet.container import Container, without_timestamp
from fake_kubelet.pod import Pod


class LogServer(ThreadingHTTPServer):
    def __init__(self, port: int, tls: ssl.SSLContext, pods: dict[str, Pod]) -> None:
        super().__init__((LOOPBACK, port), _LogHandler)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self._pods = pods

    def find_container(self, path: str) -> Container | None:
        # Newest first, in case a pod's name was used again.
        for pod in reversed(list(self._pods.values())):
            for container in pod.containers:
                if path == f"/containerLogs/{pod.data.namespace}/{pod.data.name}/{container.name}":
                    return container
        return None


class _LogHandler(BaseHTTPRequestHandler):
    server: LogServer
    error_message_format = "process_node serves container logs only: no exec, attach or port-forward"

    def do_GET(self) -> None:
        url = urlsplit(self.path)
        container = self.server.find_container(url.path)
        if container is None:
            self._respond(HTTPStatus.NOT_FOUND, b"not found")
        elif "waiting" in container.state:
            self._respond(HTTPStatus.BAD_REQUEST, b"container is waiting to start")
        else:
            self._respond(HTTPStatus.OK)
            with contextlib.suppress(OSError):
                self._stream_log(container, dict(parse_qsl(url.query)))

    def _respond(self, status: HTTPStatus, body: bytes = b"") -> None:
        self.send_response(status)
        self.end_headers()
        if body:
            self.wfile.write(body)

    def _stream_log(self, container: Container, query: dict[str, str]) -> None:
        since = timestamp(float(query["sinceSeconds"])) if "sinceSeconds" in query else query.get("sinceTime", "")
        lines = container.log_lines
        position = max(0, len(lines) - int(query.get("tailLines", len(lines))))
        while True:
            # Checked before the lines are sent, so that those of a container that has just ended are not lost.
            more_may_come = query.get("follow") == "true" and "running" in container.state
            for line in lines[position:]:
                position += 1
                # A line starts with its timestamp, and timestamps sort as text.
                if line >= since.removesuffix("Z").encode():
                    self.wfile.write(line if query.get("timestamps") == "true" else without_timestamp(line))
            if not more_may_come:
                return
            time.sleep(0.1)
