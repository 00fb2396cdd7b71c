"""The files of a model, adapter or tokenizer, and how those in a local folder are pinned by their content."""

import atexit
import fnmatch
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import IO, Any, ClassVar, Self

from airflow_compass.backends.base import FileHasher
from airflow_compass.digest import digest
from airflow_compass.errors import InputError, no_such_file
from airflow_compass.filesystems import user_cache_dir

TEMPLATE_FOLDER = "additional_chat_templates"
TOOL_TEMPLATE = f"{TEMPLATE_FOLDER}/tool_use.jinja"
_WEIGHT_FILES = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf")
_SHARD_INDEXES = ("*.safetensors.index.json", "*.bin.index.json")
# Only files that are known to be harmless stay out of a fingerprint, since a cache miss costs less than a stale reply.
_NOTES_AND_LOGS = (".*", "*.md", "*.log", "*.png", "events.out.*", "LICENSE*", "*_results.json")
_TRAINING_STATE = (
    "optimizer*",
    "scheduler*",
    "scaler*",
    "rng_state*",
    "random_states*",
    "trainer_state*",
    "training_args*",
)


@dataclass(frozen=True)
class Checkpoint:
    """One exact version of a model, an adapter or a tokenizer."""

    name: str
    """A folder, a URL or a Hub id."""
    commit: str | None
    """The commit, for a repository on the Hub."""
    content_digest: str
    """Changes whenever a file does that could change a reply."""
    folder: Path
    """A local folder that holds at least its configuration files."""
    files: frozenset[str] = frozenset()
    """The names of its files, whether or not they are in `folder` yet."""
    ignored_files: frozenset[str] = frozenset()
    """Leftovers that would mislead a loader, and so are hidden from it."""

    is_remote: ClassVar[bool] = False

    def __str__(self) -> str:
        return f"{self.name}@{self.commit}" if self.commit else self.name

    @property
    def used_files(self) -> frozenset[str]:
        return self.files - self.ignored_files

    def name_or_path(self) -> str:
        """Return what to give to `from_pretrained`, with `commit` as the revision."""
        if self.commit and not self.ignored_files:
            return self.name
        return self.complete_folder(None)

    def complete_folder(self, hub_token: str | None) -> str:
        """Return a local folder with the weights too, for a loader that takes no revision. It may download them."""
        self.fetch_all(hub_token)
        return _link_folder(self) if self.ignored_files else str(self.folder)

    def fetch_all(self, hub_token: str | None) -> None:
        """Bring all that a loader needs into `folder`."""

    def fetch(self, file_name: str) -> Path:
        """Return the local path of a file that holds no weights. It may be downloaded first."""
        return self.folder / file_name

    def can_open(self, file_name: str) -> bool:
        """Return False for a file that only a network could bring, in offline mode."""
        return True

    def open(self, file_name: str) -> IO[bytes]:
        """Open a file in order to read parts of it, without downloading the rest."""
        return (self.folder / file_name).open("rb")

    def ignoring(self, file_names: Iterable[str]) -> Self:
        return replace(self, ignored_files=self.ignored_files | set(file_names))

    def shards_of(self, index_name: str) -> set[str]:
        """Return the names of the files that an index lists."""
        return set(self.read_json(index_name).get("weight_map", {}).values())

    def has_file(self, file_name: str) -> bool:
        return (self.folder / file_name).is_file()

    def read_json(self, file_name: str) -> dict[str, Any]:
        """Return the content of one of its JSON files, or an empty dict if there is no such file."""
        if file_name not in self.files and not self.has_file(file_name):
            return {}
        try:
            return dict(json.loads(self.fetch(file_name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self}: {file_name} is not valid JSON ({error}). Is it completely written?") from None


def is_weight_file(file_name: str) -> bool:
    return _matches_any(file_name, _WEIGHT_FILES)


def shard_indexes(file_names: Iterable[str]) -> list[str]:
    return sorted(name for name in file_names if "/" not in name and _matches_any(name, _SHARD_INDEXES))


def download_dir() -> Path:
    """Return the folder for copies of checkpoints on object storage."""
    return Path(os.environ.get("COMPASS_MODEL_DIR") or user_cache_dir() / "models").expanduser()


def is_used_template(template: str, file_names: Collection[str]) -> bool:
    """Whether a file in `TEMPLATE_FOLDER` can shape a prompt, given the checkpoint's other files."""
    return template == TOOL_TEMPLATE or "chat_template.jinja" not in file_names


def is_fingerprinted(file_name: str, *, with_weights: bool) -> bool:
    """Return whether a file could change a reply. Where only a tokenizer is taken from a folder, weights cannot."""
    if _matches_any(file_name, _NOTES_AND_LOGS + _TRAINING_STATE):
        return False
    return with_weights or not is_weight_file(file_name)


def pin_folder(label: str, path: str, hash_file: FileHasher, *, with_weights: bool) -> Checkpoint:
    """Pin a local folder by the hashes of its files.

    Args:
        label: What error messages call it.
        path: The folder.
        hash_file: Hashes one file.
        with_weights: False if only a tokenizer is taken from it.
    """
    folder = Path(path)
    if not folder.exists():
        raise no_such_file(label, folder)
    if not folder.is_dir():
        raise InputError(f"{label}: {folder} is a file. Give the folder that holds it.")
    file_names = {
        file.name
        for file in folder.iterdir()
        if file.is_file() and is_fingerprinted(file.name, with_weights=with_weights)
    }
    templates = (f"{TEMPLATE_FOLDER}/{file.name}" for file in folder.glob(f"{TEMPLATE_FOLDER}/*.jinja"))
    file_names.update([template for template in templates if is_used_template(template, file_names)])
    if with_weights:
        # An index may name shards in a subfolder.
        unpinned = Checkpoint(name=path, commit=None, content_digest="", folder=folder)
        for index_name in fnmatch.filter(file_names, "*.index.json"):
            file_names.update(filter(unpinned.has_file, unpinned.shards_of(index_name)))
        if not any(map(is_weight_file, file_names)):
            subfolders = sorted(config.parent.name for config in folder.glob("*/*config.json"))
            hint = f" Did you mean {folder / subfolders[-1]}?" if subfolders else ""
            raise InputError(f"{label}: {folder} holds no weights.{hint}")
    try:
        hashes = {file_name: hash_file(folder / file_name) for file_name in file_names}
    except OSError as error:
        raise InputError(f"{label}: cannot read {error.filename}: {error.strerror}.") from None
    return Checkpoint(name=path, commit=None, content_digest=digest(hashes), folder=folder, files=frozenset(hashes))


@cache
def _link_folder(checkpoint: Checkpoint) -> str:
    """Return a folder of links to all but the ignored files. It lasts as long as this process."""
    links = Path(tempfile.mkdtemp(prefix="compass-checkpoint-"))
    atexit.register(shutil.rmtree, links, ignore_errors=True)
    for entry in checkpoint.folder.absolute().iterdir():
        if entry.name not in checkpoint.ignored_files:
            (links / entry.name).symlink_to(entry)
    return str(links)


def _matches_any(file_name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(file_name, pattern) for pattern in patterns)
