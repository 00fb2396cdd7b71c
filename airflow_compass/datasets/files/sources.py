"""The data folder, and how a pinned file gets into it."""

import contextlib
import logging
import os
import shutil
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from airflow_compass.digest import file_sha256
from airflow_compass.errors import InputError, UnavailableError
from airflow_compass.filesystems import user_cache_dir

log = logging.getLogger(__name__)

DOWNLOAD_TIMEOUT_SECONDS = 30
_ATTEMPTS = 3


def data_dir() -> Path:
    """Return the folder that keeps the catalog's files: COMPASS_DATA_DIR, or else one in the user's cache."""
    return Path(os.environ.get("COMPASS_DATA_DIR") or user_cache_dir() / "data").expanduser()


def fetch(url: str, target: Path, sha256: str | None) -> Path:
    """Download a file unless it is already at `target`, and check its SHA-256 either way."""
    if not target.exists():
        log.info("Fetching %s", url)
        with atomic_write(target) as draft:
            _download(url, draft, target, sha256)
    elif sha256 and file_sha256(target) != sha256:
        raise InputError(
            f"{target} is not the file that the catalog pins: its SHA-256 differs. Delete it to fetch it again. "
            "To evaluate an edited copy, give it as a dataset's path."
        )
    return target


@contextlib.contextmanager
def atomic_write(target: Path) -> Iterator[Path]:
    """Yield a path in an empty folder, and move the file written there to `target` if the block succeeds.

    The target appears whole or not at all, so any number of processes may fetch it at once.
    """
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".", dir=target.parent)
    except OSError as error:
        raise InputError(f"Cannot write to {target.parent}: {error.strerror}. Set COMPASS_DATA_DIR.") from None
    with scratch as folder:
        draft = Path(folder, "draft")
        yield draft
        draft.replace(target)


def _download(url: str, draft: Path, target: Path, sha256: str | None) -> None:
    # Most runs download nothing, so they need not wait for these imports.
    from http.client import HTTPException
    from urllib.request import urlopen

    for attempt in range(_ATTEMPTS):
        time.sleep(attempt)
        try:
            with urlopen(url, timeout=DOWNLOAD_TIMEOUT_SECONDS) as response, draft.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise HTTPException("the connection ended early")
        except (OSError, HTTPException) as error:
            problem = str(error)
            continue
        if sha256 is None or file_sha256(draft) == sha256:
            return
        problem = "what arrived has another SHA-256 than the catalog pins"
    raise UnavailableError(f"Cannot fetch {url}: {problem}. Without a network, put that file at {target}.")
