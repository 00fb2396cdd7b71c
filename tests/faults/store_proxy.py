"""A TCP proxy on loopback, with which a test cuts a real store off."""

import contextlib
import re
import socket
import struct
import threading
from urllib.parse import urlsplit

from tests.support.cluster import s3_options

_REQUEST_LINE = re.compile(rb"(?:GET|PUT|POST|HEAD|DELETE) \S+ HTTP/1\.1\r\n")
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def refusal(status, code):
    """Return a mode in which each request gets this error, in S3's format."""
    body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
    return f"HTTP/1.1 {status} No\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n{body}".encode()


OUTAGES = {"reset": "reset", "hang": "hang", "503": refusal(503, "ServiceUnavailable")}


def wait_for_overwrites(settings):
    """For its first seconds the server stalls a write to an object that exists, which would pass for a hang."""
    import s3fs

    for _ in range(2):
        s3fs.S3FileSystem(**s3_options(settings)).pipe_file("evals/overwritten", b"x")


class StoreProxy:
    """Passes requests on to the server at `target`, and counts them in `requests`.

    `mode` says what a request meets: "up", "reset", "hang", or a `refusal`.
    """

    def __init__(self, target, mode="up"):
        self.mode, self.requests = mode, 0
        self._target = target and (urlsplit(target).hostname, urlsplit(target).port)
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=256)
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self._closing = threading.Event()
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """From now on, connections are refused."""
        self.mode = "reset"
        self._closing.set()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self._listener.accept()[0],), daemon=True).start()

    def _serve(self, client):
        server = None
        with client, contextlib.suppress(OSError):
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while content := client.recv(2**16):
                self.requests += bool(_REQUEST_LINE.match(content))
                if (mode := self.mode) != "up":
                    self._fail(client, mode, is_head=content.startswith(b"HEAD "))
                    break
                if server is None:
                    server = socket.create_connection(self._target)
                    server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=_pass_back, args=(server, client), daemon=True).start()
                server.sendall(content)
        if server:
            with server, contextlib.suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)

    def _fail(self, client, mode, is_head):
        if mode == "hang":
            self._closing.wait()
        elif mode == "reset":
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
        else:
            client.sendall(mode.partition(b"<Error>")[0] if is_head else mode)
            # Closing with some of the request unread would reset the connection, and lose the response.
            while client.recv(2**16):
                pass


def _pass_back(server, client):
    with contextlib.suppress(OSError):
        while content := server.recv(2**16):
            client.sendall(content)
        client.shutdown(socket.SHUT_RDWR)
