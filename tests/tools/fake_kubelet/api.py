"""The calls to the API server."""

import json
import ssl
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

Json = dict[str, Any]
LOOPBACK = "127.0.0.1"
GPU_RESOURCE = "nvidia.com/gpu"


def timestamp(seconds_ago: float = 0) -> str:
    return datetime.fromtimestamp(time.time() - seconds_ago, UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


class ApiServer:
    def __init__(self, kubeconfig: Path, ca: Path) -> None:
        config = json.loads(kubeconfig.read_text())
        self.url: str = config["clusters"][0]["cluster"]["server"]
        self._token = config["users"][0]["user"]["token"]
        self._tls = ssl.create_default_context(cafile=ca)

    def call(self, method: str, path: str, body: Json | None = None) -> Json:
        """Make one request. Not Found and Conflict give an empty answer."""
        try:
            with self._open(method, path, body) as response:
                return dict(json.load(response))
        except HTTPError as error:
            if error.code not in (404, 409):
                raise
            return {}

    def watch(self, resource: str, handle: Callable[[str, Json], None]) -> None:
        """Call `handle` with the kind of change and the object, for each change of a resource."""
        with self._open("GET", f"/api/v1/{resource}?watch=true") as stream:
            for event in map(json.loads, stream):
                if event["type"] == "ERROR":
                    raise ConnectionError(event["object"]["message"])
                handle(event["type"], event["object"])

    def _open(self, method: str, path: str, body: Json | None = None) -> IO[bytes]:
        content_type = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": content_type}
        content = json.dumps(body).encode() if body else None
        return urlopen(Request(self.url + path, content, headers, method=method), context=self._tls)
