"""Pinned files, fetched once into the data folder and checked at every use."""

import logging
import os
import shutil
import time
import urllib.parse
import urllib.request
import uuid
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from pathlib import Path

from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.rows import Row
from airflow_compass.digest import file_sha256
from airflow_compass.errors import InputError, UnavailableError

log = logging.getLogger(__name__)

GITHUB_FILES = "https://raw.githubusercontent.com"
_CHECKSUMS = Path(__file__).parents[1] / "catalog/checksums"
_ATTEMPTS = 3
_SILENCE_SECONDS = 30


def data_dir() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return Path(os.environ.get("COMPASS_DATA_DIR") or cache / "airflow-compass/data").expanduser()


@dataclass(frozen=True)
class GitHub:
    repo: str
    commit: str
    checksums: Mapping[str, str] | None = None
    """The SHA-256 of each path. The catalog's are in catalog/checksums; a file without one is pinned by the commit."""

    def __str__(self) -> str:
        return f"https://github.com/{self.repo}/tree/{self.commit}"

    @cached_property
    def sha256(self) -> Mapping[str, str]:
        listing = _CHECKSUMS / f"{self.repo.replace('/', '.')}.{self.commit[:7]}.sha256"
        if self.checksums is not None or not listing.exists():
            return self.checksums or {}
        lines = listing.read_text(encoding="utf-8").splitlines()
        return {path: sha256 for sha256, path in (line.split("  ", 1) for line in lines)}

    def names(self, prefix: str, suffix: str) -> list[str]:
        """What stands between the two in the paths that have a checksum."""
        paths = [path for path in self.sha256 if path.startswith(prefix) and path.endswith(suffix)]
        return sorted(path.removeprefix(prefix).removesuffix(suffix) for path in paths)

    def rows(self, path: str) -> list[Row]:
        return read_rows(self.file(path))

    def file(self, path: str) -> str:
        """A file is kept under its commit. One that lies under the repository's name alone needs a checksum."""
        sha256, of_any_commit = self.sha256.get(path), data_dir() / "github" / self.repo / path
        if sha256 and of_any_commit.exists() and file_sha256(of_any_commit) == sha256:
            return str(of_any_commit)
        url = f"{GITHUB_FILES}/{self.repo}/{self.commit}/{urllib.parse.quote(path)}"
        return str(fetch(url, data_dir() / "github" / f"{self.repo}@{self.commit}" / path, sha256))


@dataclass(frozen=True)
class LazyFile:
    """A path that is fetched when it is first used, for the images of which a run with a limit needs few."""

    source: GitHub
    path: str

    def __fspath__(self) -> str:
        return self.source.file(self.path)

    def __str__(self) -> str:
        return f"{self.source}/{self.path}"


def fetch(url: str, target: Path, sha256: str | None) -> Path:
    if not target.exists():
        _download(url, target, sha256)
    elif sha256 and file_sha256(target) != sha256:
        raise InputError(
            f"{target} is not the file that the catalog pins: its SHA-256 differs. Delete it to fetch it again. "
            "To evaluate an edited copy, give it as a dataset's path."
        )
    return target


def _download(url: str, target: Path, sha256: str | None) -> None:
    """The file appears whole or not at all, so that any number of processes may fetch it at once."""
    log.info("Fetching %s", url)
    draft = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch()
    except OSError as error:
        raise InputError(f"Cannot write to {target.parent}: {error.strerror}. Set COMPASS_DATA_DIR.") from None
    try:
        for attempt in range(_ATTEMPTS):
            time.sleep(attempt)
            try:
                with urllib.request.urlopen(url, timeout=_SILENCE_SECONDS) as response, draft.open("wb") as file:
                    shutil.copyfileobj(response, file)
                    if response.length:
                        raise HTTPException("the connection ended early")
            except (OSError, HTTPException) as error:
                problem = str(error)
                continue
            if sha256 in (None, file_sha256(draft)):
                draft.replace(target)
                return
            problem = "what arrived has another SHA-256 than the catalog pins"
        raise UnavailableError(f"Cannot fetch {url}: {problem}. Without a network, put that file at {target}.")
    finally:
        draft.unlink(missing_ok=True)
