"""The folder of runs: naming new ones and finding old ones."""

import os
import random
import re
import time
from datetime import UTC, datetime, timedelta

from airflow_compass.errors import InputError, StoreError, suggest
from airflow_compass.store.location import Location
from airflow_compass.store.run_folder import RunFolder

_RUN_NAME = re.compile(r"\d{8}_\d{6}(_\w+)?")
_CLAIM_FOLDER = "configs/.claimed"


class WorkDir:
    """A local folder or an object store's prefix that holds one folder for each run."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.location = Location.of(url)

    def new_run(self, tag: str | None = None) -> RunFolder:
        """Claim a folder that no other run has. Its name is the time in UTC, followed by the tag if there is one."""
        suffix = f"_{tag}" if tag else ""
        timestamp = datetime.now(UTC)
        while True:
            folder = self.location / f"{timestamp:%Y%m%d_%H%M%S}{suffix}"
            try:
                if (folder / _CLAIM_FOLDER).claim():
                    return RunFolder(folder)
            except StoreError as error:
                if error.retryable:
                    raise
                raise InputError(
                    f"Cannot write to the work dir {self.location}: {error.cause}. "
                    "Check its name and who may write there, or choose another."
                ) from None
            if not folder.is_local:
                # On an object store, two claims at once can both fail. Jitter keeps them from colliding again.
                time.sleep(random.uniform(0, 0.1))
            timestamp += timedelta(seconds=1)

    def tagged(self, tag: str) -> RunFolder | None:
        """Return the newest run with this tag, if there is one."""
        return next((run for run in self.runs() if run.name.endswith(f"_{tag}")), None)

    def latest(self) -> RunFolder | None:
        """Return the newest run that has a plan, if there is one."""
        return next((run for run in self.runs() if run.has_plan()), None)

    def run_named(self, name: str) -> RunFolder:
        """Return the run with this name, or raise `InputError`."""
        names = [run.name for run in self.runs()]
        if name not in names:
            raise InputError(f"{self.location} holds no run {name!r}. {suggest(name, names)}")
        return RunFolder(self.location / name)

    def runs(self) -> list[RunFolder]:
        """Return all runs, newest first."""
        names = reversed(self.location.names())
        return [RunFolder(self.location / name) for name in names if _RUN_NAME.fullmatch(name)]


def find_run(url: str) -> RunFolder:
    """Return the run at a path or URL, or the latest run if that is a work dir. Raises `InputError` otherwise."""
    run = RunFolder(Location.of(url))
    if run.has_plan():
        return run
    if latest := WorkDir(url).latest():
        return latest
    if (run.location / "shards").exists():
        raise InputError(
            f"{run.location}/configs/plan.json is missing, and the run cannot be read without it. "
            "Copy it back from a backup, or run the spec again: cached replies cost nothing."
        )
    raise InputError(f"There is no run at {url}. Give a run's folder, or the work dir that holds it.")
