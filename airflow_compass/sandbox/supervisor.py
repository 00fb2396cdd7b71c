"""Starts one confined program and holds it to its limits. Its settings come in and its outcome goes out, as JSON.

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

    from airflow_compass.sandbox import confinement
else:
    sys.path.append(os.path.dirname(__file__))
    import confinement

# The ioctls that receive and answer a seccomp notification, and the flag that lets the call go ahead.
_RECEIVE, _ANSWER, _CONTINUE = 0xC0502100, 0xC0182101, 1
# Options of prctl.
_PARENT_DEATH_SIGNAL, _DUMPABLE, _CHILD_SUBREAPER = 1, 4, 36
_READY = b"+"
_CHECK_INTERVAL = 0.1
_EXIT_POLL_INTERVAL = 0.002
# A program that sleeps uses no processor time.
_CLOCK_FACTOR = 3
_FILE_OVERHEAD = 4096
_TAIL_BYTES = 1000

_TIMED_OUT = "It timed out."
_WROTE_TOO_MUCH = "It wrote too much."


class Supervisor:
    """Starts the program in a process group of its own, and watches it until it ends or exceeds a limit."""

    def __init__(self, settings: "dict[str, Any]") -> None:
        self._settings = settings
        self._output_tail, self._printed_bytes = b"", 0
        self._task_count = 1
        self._printed_token = self._sent_signal = False
        self._output, program_output = os.pipe()
        channel, program_channel = socket.socketpair()
        self._pid = os.fork()
        if not self._pid:
            try:
                _become_program(settings, program_output, program_channel)
            except BaseException as error:
                program_channel.sendall(repr(error).encode())
            finally:
                os._exit(1)
        os.close(program_output)
        program_channel.close()
        self._listener = _await_start(channel)

    def run(self) -> str | None:
        """Return None if the program ran to its end, or else what stopped it."""
        try:
            exceeded_limit = self._watch()
        finally:
            status = self._kill_and_reap()
        if exceeded_limit:
            return exceeded_limit
        if self._printed_token and status == 0:
            return None
        if status == -signal.SIGXCPU:
            return _TIMED_OUT
        if status == -signal.SIGKILL and not self._sent_signal:
            sys.exit("something outside killed the program, perhaps for the machine's lack of memory")
        error_line = self._error_line()
        return error_line if status and error_line else f"It ended with status {status} before its tests did."

    def _watch(self) -> str | None:
        """Serve the program until it ends. Returns early, with the reason, if it exceeds a limit."""
        started = last_check = time.monotonic()
        sources = [self._output] if self._listener is None else [self._output, self._listener]
        while True:
            has_ended = os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            # Once its output is closed, a program is most likely about to end.
            timeout = _CHECK_INTERVAL if self._output in sources else _EXIT_POLL_INTERVAL
            ready, _, _ = select.select(sources, [], [], 0 if has_ended else timeout)
            if self._output in ready and not self._read_output():
                sources.remove(self._output)
            elif has_ended and self._output not in ready:
                return None
            if self._listener is not None and self._listener in ready and not has_ended:
                self._answer_call(self._listener)
            if self._printed_bytes > self._settings["output"]:
                return _WROTE_TOO_MUCH
            if time.monotonic() - last_check > _CHECK_INTERVAL:
                last_check = time.monotonic()
                if exceeded_limit := self._exceeded_limit(last_check - started):
                    return exceeded_limit

    def _read_output(self) -> bool:
        """Read what the program has printed. Returns False once it has closed its output."""
        chunk = os.read(self._output, 2**16)
        self._printed_bytes += len(chunk)
        recent = self._output_tail + chunk
        if self._settings["token"].encode() in recent:
            self._printed_token = True
        self._output_tail = recent[-_TAIL_BYTES:]
        return bool(chunk)

    def _exceeded_limit(self, elapsed: float) -> str | None:
        usage, seconds = _GroupUsage(self._pid), self._settings["seconds"]
        if usage.processor_seconds > seconds or elapsed - usage.queued_seconds > _CLOCK_FACTOR * seconds:
            return _TIMED_OUT
        if usage.resident_bytes > self._settings["memory"]:
            return "It used too much memory."
        if self._printed_bytes + _stored_bytes() > self._settings["output"]:
            return _WROTE_TOO_MUCH
        return None

    def _answer_call(self, listener: int) -> None:
        """Decide a system call that the seccomp filter has passed on: a signal, or the start of a task."""
        poll = select.poll()
        poll.register(listener, select.POLLIN)
        if not any(events & select.POLLIN for _, events in poll.poll(0)):
            return
        # The calling task may be gone at any moment.
        with contextlib.suppress(FileNotFoundError):
            notification = fcntl.ioctl(listener, _RECEIVE, bytes(80))
            notification_id, _, _, call, _, _, first_argument = struct.unpack_from("QIIiIQi", notification)
            if call in (confinement.call_number("kill"), confinement.call_number("tgkill")):
                allowed, refusal = self._admit_signal(first_argument), errno.EPERM
            else:
                allowed, refusal = self._admit_task(), errno.EAGAIN
            error, flags = (0, _CONTINUE) if allowed else (-refusal, 0)
            fcntl.ioctl(listener, _ANSWER, struct.pack("QqiI", notification_id, 0, error, flags))

    def _admit_signal(self, target: int) -> bool:
        """Allow a signal only to the program's own processes."""
        allowed = target in (0, -self._pid) or (target > 0 and _process_group(target) == self._pid)
        if allowed:
            self._sent_signal = True
        return allowed

    def _admit_task(self) -> bool:
        """Allow a new process or thread while there is room for it."""
        if self._task_count >= self._settings["tasks"]:
            # Nothing tells of the tasks that have ended, so count anew.
            self._task_count = _GroupUsage(self._pid).tasks
        if self._task_count >= self._settings["tasks"]:
            return False
        self._task_count += 1
        return True

    def _kill_and_reap(self) -> int:
        """End what is left of the program, and return the exit status of its first process."""
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)
        _, wait_status = os.waitpid(self._pid, 0)
        if self._listener is not None:
            # The orphans of a confined program have become this process's children.
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
        return os.waitstatus_to_exitcode(wait_status)

    def _error_line(self) -> str:
        """Return the last line of output that opens with the name of an error, or else the very last."""
        lines = self._output_tail.decode(errors="replace").strip().split("\n")
        error_lines = [line for line in lines if "Error" in line.partition(" ")[0]]
        return (error_lines[-1] if error_lines else lines[-1])[-300:]


class _GroupUsage:
    """What the processes of a group use now, read from /proc. Without that, everything is 0."""

    def __init__(self, group: int) -> None:
        self.tasks = self.resident_bytes = 0
        self.processor_seconds = 0.0
        self.queued_seconds = 0.0
        """The longest that one of them has waited for a core."""
        if sys.platform != "linux":
            return
        for name in os.listdir("/proc"):
            if name.isdecimal() and _process_group(int(name)) == group:
                # The process may be gone at any moment.
                with contextlib.suppress(OSError, IndexError):
                    self._add_process(name)

    def _add_process(self, pid: str) -> None:
        with open(f"/proc/{pid}/stat", "rb") as file:
            # The fields that follow the command's name, which may itself hold spaces.
            fields = file.read().rpartition(b")")[2].split()
        ticks, threads, pages = sum(map(int, fields[11:15])), int(fields[17]), int(fields[21])
        self.tasks += threads
        self.resident_bytes += pages * resource.getpagesize()
        self.processor_seconds += ticks / os.sysconf("SC_CLK_TCK")
        with open(f"/proc/{pid}/schedstat", "rb") as file:
            self.queued_seconds = max(self.queued_seconds, int(file.read().split()[1]) / 1e9)


def _become_program(settings: "dict[str, Any]", output: int, channel: socket.socket) -> None:
    """In the forked child: set the limits, confine the process, tell the supervisor, and run the program."""
    os.setsid()
    folder = os.getcwd()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    _set_resource_limits(settings)
    listeners = []
    if settings["kind"] != "none":
        confinement.drop_privileges()
        confinement.prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if settings["kind"] == "landlock":
            confinement.confine_files(settings["readable"], folder)
        listeners.append(confinement.filter_calls())
    socket.send_fds(channel, [_READY], listeners)
    environment = {
        "PATH": "/usr/bin:/bin",
        "HOME": folder,
        "TMPDIR": folder,
        "LANG": "C.UTF-8",
        "PYTHONHASHSEED": "0",
        "OMP_NUM_THREADS": "1",
        "OPENBLAS_NUM_THREADS": "1",
        "MALLOC_ARENA_MAX": "1",
        "LD_LIBRARY_PATH": os.environ.get("LD_LIBRARY_PATH", ""),
    }
    os.execve(settings["command"][0], settings["command"], environment)


def _set_resource_limits(settings: "dict[str, Any]") -> None:
    limits = {resource.RLIMIT_CORE: 0, resource.RLIMIT_FSIZE: settings["output"], resource.RLIMIT_NOFILE: 256}
    if sys.platform == "linux":
        memory_resource = resource.RLIMIT_DATA if settings["reserves_address_space"] else resource.RLIMIT_AS
        limits[memory_resource] = settings["memory"]
    for kind, limit in limits.items():
        resource.setrlimit(kind, (limit, limit))
    whole_seconds = int(settings["seconds"])
    resource.setrlimit(resource.RLIMIT_CPU, (whole_seconds + 1, whole_seconds + 2))


def _await_start(channel: socket.socket) -> int | None:
    """Wait until the child runs the program. Returns the seccomp listener that it sent, if it is confined."""
    message, listeners, _, _ = socket.recv_fds(channel, 1000, 1)
    if not message:
        sys.exit("the program could not be started: no word from it")
    # Running the program closes the channel, so anything more is an error.
    if error := message.removeprefix(_READY) + channel.recv(1000):
        sys.exit(f"the program could not be started: {error.decode()}")
    return listeners[0] if listeners else None


def _process_group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _stored_bytes() -> int:
    size = 0
    with contextlib.suppress(OSError, RecursionError):
        for folder, folders, files in os.walk("."):
            size += sum(os.lstat(os.path.join(folder, name)).st_size + _FILE_OVERHEAD for name in (*folders, *files))
    return size


def main() -> None:
    settings = json.load(sys.stdin)
    if settings["kind"] != "none":
        confinement.prctl(_DUMPABLE, 0)
        # In a pod, nothing else may be there to reap the program's orphans.
        confinement.prctl(_CHILD_SUBREAPER, 1)
    print(json.dumps(Supervisor(settings).run()))


if __name__ == "__main__":
    main()
