"""A real Airflow on this machine, for the demo, the UI and the tests.

`airflow standalone` would open its log servers on every interface, so the components start one by one, on loopback.
"""

import argparse
import contextlib
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
USER = "admin"
_START_SECONDS = 300


class LocalAirflow:
    """An Airflow with a SQLite database and one admin user.

    Args:
        home: Its `AIRFLOW_HOME`, which also gets the log of each command.
        dags: Its DAG folder.
        port: The API server's port. 0 takes a free one.
        **variables: Further environment variables for its processes.
    """

    def __init__(self, home: Path, dags: Path = ROOT / "dags", port: int = 0, **variables: str) -> None:
        self.home = home.absolute()
        self.port = port or free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.home.mkdir(parents=True, exist_ok=True)
        passwords = self.home / "passwords.json"
        if not passwords.exists():
            passwords.touch(mode=0o600)
            passwords.write_text(json.dumps({USER: secrets.token_urlsafe(12)}))
        self.password: str = json.loads(passwords.read_text())[USER]
        # Inherited settings could point at someone's real database.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW_")}
        self.environment = inherited | {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
            "AIRFLOW_HOME": str(self.home),
            "AIRFLOW__API__BASE_URL": self.url,
            "AIRFLOW__CORE__DAGS_ARE_PAUSED_AT_CREATION": "False",
            "AIRFLOW__CORE__DAGS_FOLDER": str(dags),
            "AIRFLOW__CORE__EXECUTION_API_SERVER_URL": f"{self.url}/execution/",
            "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
            "AIRFLOW__CORE__PARALLELISM": "2",
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_PASSWORDS_FILE": str(passwords),
            "AIRFLOW__CORE__SIMPLE_AUTH_MANAGER_USERS": f"{USER}:admin",
            "AIRFLOW__CORE__TEST_CONNECTION": "Enabled",
            "AIRFLOW__DAG_PROCESSOR__MIN_FILE_PROCESS_INTERVAL": "120",
            **variables,
        }

    def command(self, *arguments: str, log: str) -> int:
        """Run an Airflow command to its end, with its output in the log of that name, and return its exit status."""
        return self._start(arguments, log).wait()

    def migrate(self) -> None:
        if self.command("db", "migrate", log="migrate"):
            raise SystemExit(f"Airflow's database could not be set up. See {self.log('migrate')}")

    def log(self, name: str) -> Path:
        return self.home / f"{name}.log"

    @contextlib.contextmanager
    def running(self, *, triggerer: bool = False) -> Iterator[None]:
        """Keep the API server, the scheduler and the DAG processor running for the length of a `with` block."""
        components = [
            ("api-server", "--host", "127.0.0.1", "--port", str(self.port)),
            ("scheduler", "--skip-serve-logs"),
            ("dag-processor",),
        ]
        if triggerer:
            components.append(("triggerer", "--skip-serve-logs"))
        with contextlib.ExitStack() as stack:
            processes = {}
            for arguments in components:
                name = arguments[0]
                processes[name] = self._start(arguments, log=name, new_session=True)
                stack.callback(_stop_process_group, processes[name])
            self._wait_until_healthy(processes)
            yield

    def _start(self, arguments: tuple[str, ...], log: str, *, new_session: bool = False) -> subprocess.Popen[bytes]:
        with self.log(log).open("wb") as output:
            return subprocess.Popen(
                [sys.executable, "-m", "airflow", *arguments],
                env=self.environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=new_session,
            )

    def _wait_until_healthy(self, processes: dict[str, subprocess.Popen[bytes]]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        health_url = f"{self.url}/api/v2/monitor/health"
        while time.monotonic() < deadline:
            for name, process in processes.items():
                if process.poll() is not None:
                    raise SystemExit(f"Airflow's {name} stopped. See {self.log(name)}")
            with contextlib.suppress(OSError), without_proxy.open(health_url, timeout=5) as reply:
                if json.load(reply)["scheduler"]["status"] == "healthy":
                    return
            time.sleep(0.5)
        raise SystemExit(f"Airflow did not start within {_START_SECONDS} s. See the logs in {self.home}")


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def _stop_process_group(process: subprocess.Popen[bytes]) -> None:
    with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(process.pid, signal.SIGTERM)
        process.wait(10)
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def demo(airflow: LocalAirflow) -> int:
    """Run the smallest example DAG, and print its scores."""
    print(f"Running the DAG compass_demo; the first time, it downloads a 270 MB model. Log: {airflow.log('demo')}")
    if airflow.command("dags", "test", "compass_demo", log="demo"):
        print(*airflow.log("demo").read_text().splitlines()[-40:], "The DAG run failed.", sep="\n", file=sys.stderr)
        return 1
    return subprocess.call([sys.executable, "-m", "airflow_compass", "summary", str(airflow.home / "compass")])


def ui(airflow: LocalAirflow) -> int:
    """Run Airflow with the example DAGs until it is interrupted."""
    print("Starting Airflow, which takes about half a minute.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), airflow.running():
        print(f"Open {airflow.url} and log in as {USER}, with the password {airflow.password}\nCtrl-C stops it.")
        signal.pause()
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Run the example DAGs on a local Airflow.")
    parser.add_argument("action", choices=["demo", "ui"])
    parser.add_argument("--home", type=Path, default=ROOT / ".airflow")
    parser.add_argument("--port", type=int, default=8080)
    arguments = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    airflow = LocalAirflow(arguments.home, port=arguments.port)
    airflow.migrate()
    return demo(airflow) if arguments.action == "demo" else ui(airflow)


if __name__ == "__main__":
    sys.exit(main())
