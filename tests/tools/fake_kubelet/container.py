"""One container, run as a process under bubblewrap."""

import json
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen
from urllib.parse import urlsplit

from fake_kubelet.api import GPU_RESOURCE, LOOPBACK, Json, timestamp
from fake_kubelet.host import Host
from fake_kubelet.pod_data import PodData, WaitingError, expand

SYSTEM_FOLDERS = ("/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64")
RETRY_SECONDS = 2


class Container:
    def __init__(self, spec: Json, pod: PodData, host: Host) -> None:
        self.name = spec["name"]
        self.state: Json = {"waiting": {"reason": "ContainerCreating"}}
        self.log_lines: list[bytes] = []
        self.retry_at = 0.0
        self.pid = 0
        self._spec = spec
        self._pod = pod
        self._host = host
        self._restarts = 0
        self._log_file = pod.folder / f"{self.name}.log"
        self._message_file = pod.folder / f"{self.name}.message"

    def start(self) -> None:
        """Start the process, or record why it has to wait."""
        try:
            words = self._command()
            with self._host.gpu_lock:
                gpus = self._choose_gpus()
                sandbox = self._sandbox_command()
                environment = self._environment(gpus)
                self._host.free_gpus.difference_update(gpus)
        except WaitingError as error:
            self._wait(error)
            return
        self._message_file.write_bytes(b"")
        if "terminated" in self.state:
            self._restarts += 1
        self.log_lines = []
        self.state = {"running": {"startedAt": timestamp()}}
        command = [expand(word, environment) for word in words]
        threading.Thread(target=self._run, args=(sandbox, command, environment, gpus)).start()

    def status(self, state: Json) -> Json:
        return {
            "name": self.name,
            "image": self._spec["image"],
            "imageID": "",
            "state": state,
            "ready": "running" in state,
            "restartCount": self._restarts,
        }

    def _wait(self, error: WaitingError) -> None:
        state = {"waiting": {"reason": error.reason, "message": str(error)}}
        if state != self.state:
            self._pod.report_failure(str(error))
        self.state = state
        self.retry_at = time.monotonic() + RETRY_SECONDS

    def _command(self) -> list[str]:
        image = self._spec["image"]
        if "does-not-exist" in image:
            reason = "ImagePullBackOff" if self.retry_at else "ErrImagePull"
            raise WaitingError(reason, f'failed to pull and unpack image "{image}": not found')
        words = self._spec.get("command", []) + self._spec.get("args", [])
        if not words:
            raise WaitingError("CreateContainerError", "no command specified (process_node has no image ENTRYPOINT)")
        return words

    def _choose_gpus(self) -> list[int]:
        count = int(self._spec["resources"].get("limits", {}).get(GPU_RESOURCE, 0))
        if count > len(self._host.free_gpus):
            raise WaitingError("ContainerCreating", "a deleted pod still holds the GPUs")
        return sorted(self._host.free_gpus)[:count]

    def _environment(self, gpus: list[int]) -> dict[str, str]:
        environment = {
            "PATH": self._host.container_path,
            "HOME": "/root",
            "HOSTNAME": self._pod.name,
            "KUBERNETES_SERVICE_HOST": LOOPBACK,
            "KUBERNETES_SERVICE_PORT": str(urlsplit(self._pod.api.url).port),
            **self._pod.variables(self._spec),
        }
        if gpus:
            environment["NVIDIA_VISIBLE_DEVICES"] = ",".join(map(str, gpus))
        return environment

    def _sandbox_command(self) -> list[str]:
        mounts = self._spec.get("volumeMounts", [])
        command = [self._host.bwrap, "--unshare-pid", "--as-pid-1", "--die-with-parent", "--cap-drop", "ALL"]
        command += ["--dir", "/root", "--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--dir", "/tmp"]

        image = {Path(folder) for folder in (*SYSTEM_FOLDERS, *self._host.exposed_folders)}
        outermost_folders = [folder for folder in image if image.isdisjoint(folder.parents)]
        for folder in sorted(outermost_folders):
            command += _bind_read_only(folder, [Path(mount["mountPath"]) for mount in mounts])

        for mount in sorted(mounts, key=lambda mount: len(mount["mountPath"])):
            root, writable = self._pod.volume(mount["name"])
            source = root / mount.get("subPath", "")
            if not source.exists():
                source.mkdir(parents=True)
            bind = "--bind" if writable and not mount.get("readOnly") else "--ro-bind"
            command += [bind, str(source), mount["mountPath"]]

        working_dir = self._spec.get("workingDir", "/")
        command += ["--bind", str(self._message_file), self._spec["terminationMessagePath"]]
        command += ["--dir", working_dir, "--chdir", working_dir]
        if self._spec.get("securityContext", {}).get("readOnlyRootFilesystem"):
            command += ["--remount-ro", "/"]
        return command

    def _run(self, sandbox: list[str], command: list[str], environment: dict[str, str], gpus: list[int]) -> None:
        try:
            exit_code = self._run_process(sandbox, command, environment)
        except (OSError, ValueError) as error:
            self.log_lines.append(f"{timestamp()} {error}\n".encode())
            exit_code = None
        self.pid = 0
        termination = self._describe_termination(exit_code)
        with self._host.gpu_lock:
            self._host.free_gpus.update(gpus)
        self.retry_at = time.monotonic() + RETRY_SECONDS
        self.state = {"terminated": self.state["running"] | termination}

    def _run_process(self, sandbox: list[str], command: list[str], environment: dict[str, str]) -> int | None:
        """Collect the process's output, and return its exit code, or None if it could not be started."""
        reader, writer = os.pipe()
        arguments = [*sandbox, "--json-status-fd", str(writer), "--", *command]
        # The log file outlives the pod, so that a failed test can be examined.
        with os.fdopen(reader) as status, self._log_file.open("ab", buffering=0) as log:
            with os.fdopen(writer):
                process = Popen(arguments, env=environment, pass_fds=[writer], stdout=PIPE, stderr=STDOUT)
            with process:
                self.pid = json.loads(status.readline() or "{}").get("child-pid", 0)
                for line in process.stdout:
                    in_nanoseconds = timestamp().replace("Z", "000Z")
                    self.log_lines.append(b"%s %s\n" % (in_nanoseconds.encode(), line.removesuffix(b"\n")))
                    log.write(self.log_lines[-1])
            return json.loads(status.readline() or "{}").get("exit-code")

    def _describe_termination(self, exit_code: int | None) -> Json:
        message = self._message_file.read_bytes()[-4096:]
        if exit_code is None:
            exit_code, reason, message = 128, "StartError", self._end_of_log()
        elif exit_code == 0:
            reason = "Completed"
        else:
            reason = "Error"
            if not message and self._spec["terminationMessagePolicy"] == "FallbackToLogsOnError":
                message = self._end_of_log()
        text = message.decode(errors="replace")
        return {"exitCode": exit_code, "reason": reason, "finishedAt": timestamp(), "message": text}

    def _end_of_log(self) -> bytes:
        return b"".join(without_timestamp(line) for line in self.log_lines[-80:])[-2048:]


def without_timestamp(log_line: bytes) -> bytes:
    return log_line.partition(b" ")[2]


def _bind_read_only(path: Path, mount_points: list[Path]) -> Iterator[str]:
    """Yield the options that bind a host path: entry by entry, where a mount point has to be made inside it."""
    if not path.is_dir() or not any(path in mount_point.parents for mount_point in mount_points):
        yield from ("--ro-bind-try", str(path), str(path))
        return
    for child in path.iterdir():
        if child.is_symlink():
            yield from ("--symlink", str(child.readlink()), str(child))
        else:
            yield from _bind_read_only(child, mount_points)
