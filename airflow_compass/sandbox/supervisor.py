"""Starts one confined program and holds it to its limits. Its settings come in and its outcome goes out, as JSON.

It is started for each program, so it imports little. Any exit status but 0 is a failure of the sandbox.
"""
# ruff: noqa: PTH109, PTH118, PTH123, PTH208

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
    import confinement

# The ioctls that receive and answer a seccomp notification, and the flag that lets the call go ahead.
_RECEIVE, _ANSWER, _CONTINUE = 0xC0502100, 0xC0182101, 1
# Options of prctl.
_PARENT_DEATH_SIGNAL, _DUMPABLE, _CHILD_SUBREAPER = 1, 4, 36
_CLONE_THREAD = 0x10000
_READY = b"+"
# Where the tests give their verdict, and the two ends of the line between them and the program.
_VERDICT, _TESTS_END, _PROGRAM_END = 3, 4, 5
_FIRST_FREE_DESCRIPTOR = 10
_CHECK_INTERVAL = 0.1
_LOOKS_AT_MEMORY = 3
# Each process is held to the limit on memory by itself, but several can pass it between two checks.
_CROWDED_CHECK_INTERVAL = 0.01
_USUAL_PROCESSES = 2
_EXIT_POLL_INTERVAL = 0.002
# A program that sleeps uses no processor time.
_CLOCK_FACTOR = 3
_FILE_OVERHEAD = 4096
_TAIL_BYTES = 1000

_TIMED_OUT = "It timed out."
_WROTE_TOO_MUCH = "It wrote too much."
_NO_NOTIFICATIONS = (
    "this kernel cannot let a supervisor decide system calls. That takes Linux 5.5 or later, and gVisor lacks it"
)


class Supervisor:
    """Starts the program in a process group of its own, and watches it until it ends or exceeds a limit."""

    def __init__(self, settings: "dict[str, Any]") -> None:
        self._settings = settings
        self._output_tail, self._printed_bytes = b"", 0
        self._task_count = self._process_count = 1
        self._sent_signal = False
        self._status: int | None = None
        self._verdict, verdict_end = socket.socketpair()
        self._output, program_output = os.pipe()
        channel, low_channel = socket.socketpair()
        # The child needs the low numbers for other things.
        program_channel = socket.socket(fileno=_copy_to_high_number(low_channel.fileno()))
        low_channel.close()
        self._pid = os.fork()
        if not self._pid:
            try:
                _become_program(settings, program_output, program_channel, verdict_end)
            except BaseException as error:
                program_channel.sendall(repr(error).encode())
            finally:
                os._exit(1)
        os.close(program_output)
        program_channel.close()
        verdict_end.close()
        self._listener = _await_start(channel)

    def run(self) -> tuple[str, str]:
        """Return the verdict, as one of the marks in `harness/verdicts.py`, and the reason for it."""
        try:
            exceeded_limit = self._watch()
        finally:
            status = self._kill_and_reap()
        if exceeded_limit:
            return "-", exceeded_limit
        verdict = ""
        self._verdict.setblocking(False)
        with contextlib.suppress(BlockingIOError):
            verdict = self._verdict.recv(4096).decode(errors="replace")
        if verdict.startswith("="):
            status = int(verdict[1:])
        elif verdict and status == 0:
            return verdict[0], verdict[1:]
        if status == -signal.SIGXCPU:
            return "-", _TIMED_OUT
        if status == -signal.SIGKILL and not self._sent_signal:
            sys.exit("something outside killed the program, perhaps for the machine's lack of memory")
        error_line = self._error_line()
        return "-", error_line if status and error_line else f"It ended with status {status} before its tests did."

    def _watch(self) -> str | None:
        """Serve the program until it ends. Returns early, with the reason, if it exceeds a limit."""
        started = last_check = time.monotonic()
        sources: list[Any] = [self._output, self._verdict]
        if self._listener is not None:
            sources.append(self._listener)
        while True:
            has_ended = self._has_ended()
            interval = _CROWDED_CHECK_INTERVAL if self._process_count > _USUAL_PROCESSES else _CHECK_INTERVAL
            # Once the tests have given their verdict or closed its descriptor, they are about to end.
            timeout = interval if self._verdict in sources else _EXIT_POLL_INTERVAL
            ready, _, _ = select.select(sources, [], [], 0 if has_ended else timeout)
            if self._verdict in ready:
                sources.remove(self._verdict)
            if self._output in ready and not self._read_output():
                sources.remove(self._output)
            elif has_ended and self._output not in ready:
                return None
            if self._listener is not None and self._listener in ready and not has_ended:
                self._answer_call(self._listener)
            if self._printed_bytes > self._settings["output"]:
                return _WROTE_TOO_MUCH
            if time.monotonic() - last_check >= interval:
                last_check = time.monotonic()
                if _is_caller_gone():
                    sys.exit(1)
                if exceeded_limit := self._exceeded_limit(last_check - started):
                    return exceeded_limit

    def _has_ended(self) -> bool:
        """Whether the first process has ended. If so, the others are ended too."""
        if self._status is None:
            pid, wait_status = os.waitpid(self._pid, os.WNOHANG)
            if pid:
                self._status = os.waitstatus_to_exitcode(wait_status)
                self._kill()
        return self._status is not None

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, signal.SIGKILL)

    def _read_output(self) -> bool:
        """Read what the program has printed. Returns False once it has closed its output."""
        chunk = os.read(self._output, 2**16)
        self._printed_bytes += len(chunk)
        self._output_tail = (self._output_tail + chunk)[-_TAIL_BYTES:]
        return bool(chunk)

    def _exceeded_limit(self, elapsed: float) -> str | None:
        usage, seconds = _GroupUsage(self._pid), self._settings["seconds"]
        if usage.processor_seconds > seconds or elapsed - usage.queued_seconds > _CLOCK_FACTOR * seconds:
            return _TIMED_OUT
        self._process_count = max(self._process_count, len(usage.processes))
        memory = self._settings["memory"]
        # Forks that end during a look have their shared pages counted several times, so more looks must agree.
        looks = (_GroupUsage(self._pid).proportional_bytes() for _ in range(_LOOKS_AT_MEMORY))
        if usage.resident_bytes > memory and all(used > memory for used in looks):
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
                self._process_count += call != confinement.call_number("clone") or not first_argument & _CLONE_THREAD
            error, flags = (0, _CONTINUE) if allowed else (-refusal, 0)
            try:
                fcntl.ioctl(listener, _ANSWER, struct.pack("QqiI", notification_id, 0, error, flags))
            except OSError as failure:
                # Linux 5.0 to 5.4 can ask, but cannot be told to go ahead.
                if failure.errno == errno.EINVAL:
                    sys.exit(_NO_NOTIFICATIONS)
                raise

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
        if self._status is None:
            self._kill()
            self._status = os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])
        if self._listener is not None:
            # The orphans of a confined program have become this process's children.
            with contextlib.suppress(ChildProcessError):
                while True:
                    os.wait()
        return self._status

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
        """How long they have waited for a core. The tests and the program take turns, so their waits add up."""
        self.processes: dict[str, int] = {}
        """The resident bytes of each, by its folder in /proc."""
        if sys.platform != "linux":
            return
        for name in os.listdir("/proc"):
            if name.isdecimal() and _process_group(int(name)) == group:
                # The process may be gone at any moment.
                with contextlib.suppress(OSError, IndexError, StopIteration):
                    self._add_process(name)

    def proportional_bytes(self) -> int:
        """Return their memory with a page that several share counted once. It takes longer to find."""
        total = 0
        for folder, resident_bytes in self.processes.items():
            try:
                with open(f"{folder}/smaps_rollup", "rb") as file:
                    total += int(file.read().partition(b"\nPss:")[2].split()[0]) * 1024
            except (OSError, IndexError):
                total += resident_bytes if os.path.exists(folder) else 0  # noqa: PTH110
        return total

    def _add_process(self, pid: str) -> None:
        folder = f"/proc/{pid}"
        fields = _status_fields(folder)
        ticks, threads, pages = sum(map(int, fields[11:15])), int(fields[17]), int(fields[21])
        if fields[0] == b"Z" and threads > 1:
            # Once its first thread has ended, only the other threads show a process's memory.
            folder += "/task/" + next(task for task in os.listdir(f"{folder}/task") if task != pid)
            pages = int(_status_fields(folder)[21])
        self.tasks += threads
        self.processes[folder] = pages * resource.getpagesize()
        self.resident_bytes += self.processes[folder]
        self.processor_seconds += ticks / os.sysconf("SC_CLK_TCK")
        with open(f"/proc/{pid}/schedstat", "rb") as file:
            self.queued_seconds += int(file.read().split()[1]) / 1e9


def _status_fields(folder: str) -> list[bytes]:
    with open(f"{folder}/stat", "rb") as file:
        # The fields that follow the command's name, which may itself hold spaces.
        return file.read().rpartition(b")")[2].split()


def _copy_to_high_number(descriptor: int) -> int:
    return fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, _FIRST_FREE_DESCRIPTOR)


def _become_program(settings: "dict[str, Any]", output: int, channel: socket.socket, verdict: socket.socket) -> None:
    """In the forked child: set the limits, confine the process, tell the supervisor, and run the program."""
    os.setsid()
    folder = os.getcwd()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(output, 1)
    os.dup2(output, 2)
    ends = [verdict, *socket.socketpair()] if settings["needs_line"] else [verdict]
    copies = [_copy_to_high_number(end.detach()) for end in ends]
    for copy, number in zip(copies, (_VERDICT, _TESTS_END, _PROGRAM_END), strict=False):
        os.dup2(copy, number)
    _set_resource_limits(settings)
    if settings["kind"] != "none":
        confinement.drop_privileges()
        confinement.prctl(_PARENT_DEATH_SIGNAL, signal.SIGKILL)
        if settings["kind"] == "landlock":
            confinement.confine_files(settings["readable"], folder)
        try:
            socket.send_fds(channel, [_READY], [confinement.filter_calls()])
        except OSError as error:
            raise OSError(_NO_NOTIFICATIONS) if error.errno == errno.EINVAL else error from None
    else:
        channel.sendall(_READY)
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


def _is_caller_gone() -> bool:
    """Whether the pipe for the verdict has lost its reader, as when the scoring process was killed."""
    poll = select.poll()
    poll.register(sys.stdout, select.POLLOUT)
    return any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll(0))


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
