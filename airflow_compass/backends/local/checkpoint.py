"""The files of a model, adapter or tokenizer, and how those in a local folder are pinned by their content."""

import fnmatch
import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_compass.backends.base import FileHasher
from airflow_compass.digest import digest
from airflow_compass.errors import InputError, no_such_file

_WEIGHT_FILES = ("*.safetensors", "*.bin", "*.pt", "*.pth", "*.gguf")
_UNUSED_FORMATS = ["*.gguf", "*.onnx*", "*.h5", "*.msgpack", "original/*"]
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

    def __str__(self) -> str:
        return f"{self.name}@{self.commit}" if self.commit else self.name

    def name_or_path(self) -> str:
        """Return what to give to `from_pretrained`, with `commit` as the revision."""
        return self.name

    def complete_folder(self, hub_token: str | None) -> str:
        """Return a local folder with the weights too, for a loader that takes no revision. It may download them."""
        if not self.commit:
            return self.name_or_path()
        from huggingface_hub import snapshot_download

        return str(snapshot_download(self.name, revision=self.commit, token=hub_token, ignore_patterns=_UNUSED_FORMATS))

    def has_file(self, file_name: str) -> bool:
        return (self.folder / file_name).is_file()

    def read_json(self, file_name: str) -> dict[str, Any]:
        """Return the content of one of its JSON files, or an empty dict if there is no such file."""
        if not self.has_file(file_name):
            return {}
        try:
            return dict(json.loads((self.folder / file_name).read_bytes()))
        except (ValueError, TypeError) as error:
            raise InputError(f"{self}: {file_name} is not valid JSON ({error}). Is it completely written?") from None


def is_weight_file(file_name: str) -> bool:
    return _matches_any(file_name, _WEIGHT_FILES)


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
    if with_weights:
        # An index may name shards in a subfolder, or shards that are not written yet.
        unpinned = Checkpoint(name=path, commit=None, content_digest="", folder=folder)
        for index_name in fnmatch.filter(file_names, "*.index.json"):
            file_names.update(unpinned.read_json(index_name).get("weight_map", {}).values())
        if not any(map(is_weight_file, file_names)):
            subfolders = sorted(config.parent.name for config in folder.glob("*/*config.json"))
            hint = f" Did you mean {folder / subfolders[-1]}?" if subfolders else ""
            raise InputError(f"{label}: {folder} holds no weights.{hint}")
    try:
        hashes = {file_name: hash_file(folder / file_name) for file_name in file_names}
    except OSError as error:
        raise InputError(f"{label}: cannot read {error.filename}: {error.strerror}.") from None
    return Checkpoint(name=path, commit=None, content_digest=digest(hashes), folder=folder)


def _matches_any(file_name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatchcase(file_name, pattern) for pattern in patterns)
