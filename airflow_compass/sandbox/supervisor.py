"""Starts one program inside the walls and holds it to its limits. A job comes in and a verdict goes out, as JSON.

It is run as a script for each program, so it imports little. Any exit status but 0 is a failure of the sandbox.
"""
# ruff: noqa: PTH109, PTH118, PTH120, PTH123, PTH208

import contextlib
import errno
import fcntl
import json
import os
import resource
import select
import signal
import socket
import struct
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from airflow_compass.sandbox import walls
else:
    sys.path.append(os.path.dirname(__file__))
    import walls

_RECEIVE, _ANSWER, _CONTINUE = 0xC0502100, 0xC0182101, 1
_PARENT_DEATH_SIGNAL, _DUMPABLE, _CHILD_SUBREAPER = 1, 4, 36
_LOOK_SECONDS = 0.1
# A program that sleeps uses no processor time.
_CLOCK_FACTOR = 3
_FILE_OVERHEAD = 4096


class Watch:
    def __init__(self, job: "dict[str, Any]") -> None:
        self._job, self._tail, self._printed, self._tasks = job, b"", 0, 1
        self._passed = self._signalled = False
        self._output, writing = os.pipe()
        ours, theirs = socket.socketpair()
        self._pid = os.fork()
        if not self._pid:
            try:
                _become_program(job, writing, theirs)
            except BaseException as error:
                theirs.sendall(repr(error).encode())
            finally:
                os._exit(1)
        os.close(writing)
        theirs.close()
        message, self._listeners, _, _ = socket.recv_fds(ours, 1000, 1)
        if problem := message.removeprefix(b"+") + ours.recv(1000) + b"no word from it" * (not message):
            sys.exit(f"the program could not be started: {problem.decode()}")

    def verdict(self) -> str | None:
        try:
            problem = self._wait()
        finally:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._pid, signal.SIGKILL)
            status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
            with contextlib.suppress(ChildProcessError):
                while self._listeners:
                    os.wait()
        if problem or (self._passed and status == 0):
            return problem
        if status == -signal.SIGXCPU:
            return "It timed out."
        if status == -signal.SIGKILL and not self._signalled:
            sys.exit("something outside killed the program, perhaps for the machine's lack of memory")
        lines = self._tail.decode(errors="replace").strip().split("\n")
        last_line = ([line for line in lines if "Error" in line.partition(" ")[0]] or lines)[-1][-300:]
        return last_line if status and last_line else f"It ended with status {status} before its tests did."

    def _wait(self) -> str | None:
        started = looked = time.monotonic()
        sources = [self._output, *self._listeners]
        while True:
            ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            ready = select.select(sources, [], [], 0 if ended else _LOOK_SECONDS if self._output in sources else 0.002)[
                0
            ]
            if self._output in ready and not self._read():
                sources.remove(self._output)
            elif ended and self._output not in ready:
                return None
            if self._listeners and self._listeners[0] in ready and not ended:
                self._answer(self._listeners[0])
            if self._printed > self._job["output"]:
                return "It wrote too much."
            if time.monotonic() - looked > _LOOK_SECONDS:
                looked = time.monotonic()
                if problem := self._excess(looked - started):
                    return problem

    def _read(self) -> bool:
        chunk = os.read(self._output, 2**16)
        self._printed += len(chunk)
        self._passed |= self._job["token"].encode() in self._tail + chunk
        self._tail = (self._tail + chunk)[-1000:]
        return bool(chunk)

    def _excess(self, elapsed: float) -> str | None:
        _, seconds, memory, queued = _usage(self._pid)
        if seconds > self._job["seconds"] or elapsed - queued > _CLOCK_FACTOR * self._job["seconds"]:
            return "It timed out."
        if memory > self._job["memory"]:
            return "It used too much memory."
        return "It wrote too much." if self._printed + _stored() > self._job["output"] else None

    def _answer(self, listener: int) -> None:
        """Allow a new task while there is room for it, and a signal only to the program's own processes."""
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        if not any(events & select.POLLIN for _, events in poll.poll(0)):
            return
        # The asking task may be gone at any moment.
        with contextlib.suppress(FileNotFoundError):
            asked, _, _, call, _, _, target = struct.unpack_from("QIIiIQi", fcntl.ioctl(listener, _RECEIVE, bytes(80)))
            if call in (walls.number_of("kill"), walls.number_of("tgkill")):
                allowed = target in (0, -self._pid) or (target > 0 and _group_of(target) == self._pid)
                self._signalled |= allowed
                refusal = errno.EPERM
            else:
                if self._tasks >= self._job["tasks"]:
                    self._tasks = _usage(self._pid)[0]
                allowed, refusal = self._tasks < self._job["tasks"], errno.EAGAIN
                self._tasks += allowed
            fcntl.ioctl(
                listener, _ANSWER, struct.pack("QqiI", asked, 0, 0 if allowed else -refusal, _CONTINUE * allowed)
            )


def _become_program(job: "dict[str, Any]", output: int, supervisor: socket.socket) -> None:
    os.setsid()
    folder = os.getcwd()
    for source, target in ((os.open(os.devnull, os.O_RDONLY), 0), (output, 1), (output, 2)):
        os.dup2(source, target)
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: job["output"], resource.RLIMIT_NOFILE: 256}
    if sys.platform == "linux":
        limits[resource.RLIMIT_DATA if job["reserves"] else resource.RLIMIT_AS] = job["memory"]
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))
    resource.setrlimit(resource.RLIMIT_CPU, (int(job["seconds"]) + 1, int(job["seconds"]) + 2))
    listeners = []
    if job["kind"] != "none":
        walls.drop_privileges()
        walls.prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if job["kind"] == "landlock":
            walls.confine_files(job["readable"], folder)
        listeners.append(walls.filter_calls())
    socket.send_fds(supervisor, [b"+"], listeners)
    environment = {"PATH": "/usr/bin:/bin", "HOME": folder, "TMPDIR": folder, "LANG": "C.UTF-8", "PYTHONHASHSEED": "0"}
    environment |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1"}
    environment["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
    os.execve(job["command"][0], job["command"], environment)


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _usage(group: int) -> tuple[int, float, int, float]:
    """A process group's tasks, processor seconds, resident bytes, and the longest that one waited for a core."""
    tasks, ticks, pages, queued = 0, 0, 0, 0
    for name in os.listdir("/proc") if sys.platform == "linux" else ():
        if name.isdecimal() and _group_of(int(name)) == group:
            with contextlib.suppress(OSError, IndexError):
                with open(f"/proc/{name}/stat", "rb") as file:
                    fields = file.read().rpartition(b")")[2].split()
                tasks, pages = tasks + int(fields[17]), pages + int(fields[21])
                ticks += sum(map(int, fields[11:15]))
                with open(f"/proc/{name}/schedstat", "rb") as file:
                    queued = max(queued, int(file.read().split()[1]))
    return tasks, ticks / os.sysconf("SC_CLK_TCK"), pages * resource.getpagesize(), queued / 1e9


def _stored() -> int:
    size = 0
    with contextlib.suppress(OSError, RecursionError):
        for folder, folders, files in os.walk("."):
            size += sum(os.lstat(os.path.join(folder, name)).st_size + _FILE_OVERHEAD for name in (*folders, *files))
    return size


if __name__ == "__main__":
    given = json.load(sys.stdin)
    if given["kind"] != "none":
        walls.prctl(_DUMPABLE, 0)
        # In a pod, nothing else may be there to reap the program's orphans.
        walls.prctl(_CHILD_SUBREAPER, 1)
    print(json.dumps(Watch(given).verdict()))
