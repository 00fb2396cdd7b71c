"""A small disk that can really be full or read-only: a tmpfs in a mount namespace that nobody else sees."""

import contextlib
import subprocess
from pathlib import Path

PRIVATE_MOUNTS = ["unshare", "--map-root-user", "--mount"]
"""The start of a command that may mount."""


class Disk:
    """Mounted at `folder` while it is entered.

    Args:
        folder: The mount point.
        process: The id of the process in whose namespace it is mounted, if this one has none of its own.
            `path` is then how this process reaches it, and `enter` the start of a command that finds it at `folder`.
    """

    def __init__(self, folder, process=None):
        self.folder = self.path = folder
        self.enter = []
        if process:
            self.path = Path(f"/proc/{process}/root{folder}")
            self.enter = ["nsenter", f"--target={process}", "--user", "--mount", "--preserve-credentials"]

    def __enter__(self):
        self.folder.mkdir()
        self._run("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs")
        return self

    def __exit__(self, *_):
        self._run("umount", "--lazy")

    def fill(self):
        with contextlib.suppress(OSError), (self.path / "ballast").open("ab", buffering=0) as ballast:
            while True:
                ballast.write(bytes(2**20))

    def make_room(self):
        (self.path / "ballast").unlink(missing_ok=True)

    def set_read_only(self, is_read_only):
        self._run("mount", "-o", "remount,bind,ro" if is_read_only else "remount,bind,rw")

    def _run(self, *command):
        subprocess.run([*self.enter, *command, self.folder], check=True)


@contextlib.contextmanager
def private_disk(folder):
    """Yield a `Disk` in the namespace of a process that does nothing else."""
    command = [*PRIVATE_MOUNTS, "sh", "-c", "echo ready; read _"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline(), "This machine allows no private mount namespace."
        with Disk(folder, holder.pid) as disk:
            yield disk
