"""PAI-DLC's job API on loopback. It checks signatures, and runs each job as a process with a bare environment."""

import hashlib
import hmac
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlsplit

ACCESS_ID, ACCESS_KEY = "LTAI-test-id", "aliyun-secret-0815"


class Fault(NamedTuple):
    """An error with which the server answers a CreateJob call, although it may have started the job."""

    status: int
    code: str
    job_starts: bool


class FakeDlc:
    """The server. A job's number is its position in `requests` and `processes`."""

    def __init__(self, folder):
        self.folder = folder
        self.requests = []
        self.processes = []
        self.stopped = set()
        self.faults = []
        """The faults of the next CreateJob calls."""
        self._lock = threading.Lock()
        fake = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                with fake._lock:
                    status, answer = fake._answer(self, body)
                content = json.dumps(answer).encode()
                self.send_response(status)
                self.send_header("Content-Type", "application/json")
                self.send_header("Content-Length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            def do_POST(self):
                self.do_GET()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def settings(self, access_key=ACCESS_KEY, **keys):
        """Write the `dlc` program's file, and return the settings that lead to this server."""
        config = self.folder / "dlc.toml"
        user = {"access_id": ACCESS_ID, "access_key": access_key, "endpoint": self.host, "protocol": "http"}
        config.write_text("[user]\n" + "".join(f'{name} = "{value}"\n' for name, value in user.items()))
        defaults = {"dlc_config_path": str(config), "python_env_path": sys.prefix, "dlc_sleep_time": 0.1}
        return {"workspace_id": 4711, "worker_image": "compass:1", **defaults, **keys}

    def running(self):
        return [number for number, process in enumerate(self.processes) if process.poll() is None]

    def stop(self, number):
        self.stopped.add(number)
        self.processes[number].terminate()

    def _answer(self, call, body):
        url = urlsplit(call.path)
        query = dict(parse_qsl(url.query))
        if not _is_signed(call, url.path, query, body):
            return 400, {"Code": "SignatureDoesNotMatch", "Message": "The signature is wrong."}
        match call.command, url.path.removeprefix("/api/v1/").split("/"):
            case "POST", ["jobs"]:
                fault = self.faults.pop(0) if self.faults else None
                if fault is None or fault.job_starts:
                    self._create(json.loads(body))
                if fault:
                    return fault.status, {"Code": fault.code, "Message": "No."}
                return 200, {"JobId": f"dlc{len(self.requests) - 1}"}
            case "GET", ["jobs"]:
                jobs = map(self._job, range(len(self.requests)))
                return 200, {"Jobs": [job for job in jobs if query["DisplayName"] in job["DisplayName"]]}
            case "GET", ["jobs", job]:
                return 200, self._job(int(job.removeprefix("dlc")))
            case "POST", ["jobs", job, "stop"]:
                self.stop(int(job.removeprefix("dlc")))
                return 200, {"JobId": job}
            case "GET", ["jobs", job, "pods", _, "logs"]:
                return 200, {"Logs": (self.folder / f"{job}.log").read_text().split("\n")[:-1]}
        return 404, {"Code": "NotFound", "Message": call.path}

    def _create(self, request):
        with (self.folder / f"dlc{len(self.requests)}.log").open("w") as log:
            command = ["/bin/sh", "-c", request["UserCommand"]]
            environment = {"PATH": "/usr/bin:/bin", **request["Envs"]}
            self.processes.append(
                subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd="/")
            )
        self.requests.append(request)

    def _job(self, number):
        return {
            "JobId": f"dlc{number}",
            "DisplayName": self.requests[number]["DisplayName"],
            "Status": self._status(number),
            "Pods": [{"PodId": f"dlc{number}-master-0"}],
        }

    def _status(self, number):
        exit_code = self.processes[number].poll()
        if number in self.stopped:
            return "Stopping" if exit_code is None else "Stopped"
        if exit_code is None:
            return "Running"
        return "Succeeded" if exit_code == 0 else "Failed"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        for process in self.processes:
            process.kill()
            process.wait()


def _is_signed(call, path, query, body):
    """Check a request against version 3 of Alibaba Cloud's signature."""
    algorithm, _, rest = call.headers.get("Authorization", "").partition(" ")
    fields = dict(part.split("=") for part in rest.split(","))
    headers = "".join(f"{name}:{call.headers[name]}\n" for name in fields["SignedHeaders"].split(";"))
    pairs = "&".join(f"{name}={quote(value, safe='~')}" for name, value in sorted(query.items()))
    request = "\n".join([call.command, path, pairs, headers, fields["SignedHeaders"], hashlib.sha256(body).hexdigest()])
    text = f"{algorithm}\n{hashlib.sha256(request.encode()).hexdigest()}"
    signature = hmac.new(ACCESS_KEY.encode(), text.encode(), "sha256").hexdigest()
    return (fields["Credential"], fields["Signature"]) == (ACCESS_ID, signature)
