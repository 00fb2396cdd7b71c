"""Following a job through a local command that lasts as long as the job does, such as `srun` or `ssh`."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence

from airflow_compass.runners.cluster import Ending, Submission
from airflow_compass.runners.secrets import WorkerSecrets

_GRACE_SECONDS = 35
_LINES_QUOTED = 3


class CommandSubmission(Submission):
    """Runs a command that passes its input on to the worker, and relays the worker's output and exit status.

    The secrets are written to that input, which then stays open. The worker stops when it closes, so no job outlives
    a launcher that was killed.

    Args:
        command: The command. It must end with `RemoteJob.worker_arguments("stdin")`.
        secrets: What the worker receives.
        environment: The command's variables. Default: this process's.
    """

    job_noun = "The job"
    """What error messages call the job."""

    def __init__(
        self, command: Sequence[str], secrets: WorkerSecrets, environment: Mapping[str, str] | None = None
    ) -> None:
        self.lines: list[str] = []
        self._lines_relayed = 0
        self._bytes_read = 0
        self._output = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, Ctrl-C does not reach it. srun would take that for a question about its status.
        self.process = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.PIPE,
            stdout=self._output,
            stderr=subprocess.STDOUT,
            bufsize=0,
            start_new_session=True,
        )
        assert self.process.stdin
        self._input = self.process.stdin
        with contextlib.suppress(BrokenPipeError):
            self._input.write(json.dumps(secrets).encode() + b"\n")

    def poll(self) -> Ending | None:
        status = self.process.poll()
        self._read_output(has_ended=status is not None)
        if status is None:
            return None
        description = f"{self.job_noun} exited with {status}"
        last_lines = [line for line in self.lines if line.strip()][-_LINES_QUOTED:]
        if status != 0 and last_lines:
            description += f" ({'; '.join(last_lines)})"
        return Ending(description, succeeded=status == 0)

    def new_lines(self) -> list[str]:
        lines = self.lines[self._lines_relayed :]
        self._lines_relayed = len(self.lines)
        return lines

    def close(self) -> None:
        self._input.close()
        # The job may not have reached the cluster yet, so cancelling is repeated.
        for _ in range(_GRACE_SECONDS):
            if self.process.poll() is not None:
                break
            self.cancel_on_cluster()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self.process.wait(1)
        self.process.terminate()
        # A command that was killed may have left its job behind.
        if self.process.wait() < 0:
            self.cancel_on_cluster()
        self._read_output(has_ended=True)
        self._output.close()

    def cancel_on_cluster(self) -> None:
        """Tell the cluster to cancel the job. Override it where a job may wait in a queue, unaware of its input."""

    def _read_output(self, *, has_ended: bool) -> None:
        descriptor = self._output.fileno()
        unread = os.pread(descriptor, os.fstat(descriptor).st_size - self._bytes_read, self._bytes_read)
        if not has_ended:
            # The last line may not be whole yet.
            unread = unread[: unread.rfind(b"\n") + 1]
        self._bytes_read += len(unread)
        self.lines += unread.decode(errors="replace").splitlines()
