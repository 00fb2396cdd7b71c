"""Datasets on the Hugging Face Hub, pinned by revision."""

import base64
import contextlib
import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.files.sources import atomic_write, data_dir
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError, UnavailableError, require
from airflow_compass.redaction import redact


@dataclass(frozen=True)
class Hub:
    """A dataset on the Hugging Face Hub at one revision. Fetching needs the `hub` extra, and never runs a script.

    Args:
        repo: The owner and the name, such as "allenai/sciq".
        revision: The full hash of the commit.
        gated: Whether its terms must be accepted first. The message of a failed download then says how.
    """

    repo: str
    revision: str
    gated: bool = False

    def __str__(self) -> str:
        return f"https://huggingface.co/datasets/{self.repo}/tree/{self.revision}"

    def rows(self, split: str, config: str | None = None) -> list[Row]:
        """Return the rows of a split.

        They are kept as JSON Lines, so reading them again needs neither the network nor the `datasets` library.

        Args:
            split: The split's name, such as "test".
            config: The configuration's name, if the dataset has several.

        Raises:
            InputError: The `hub` extra is missing, or a gated dataset could not be fetched.
            UnavailableError: The download failed.
        """
        target = self._folder / (config or "default") / f"{split}.jsonl"
        if not target.exists():
            require(f"Fetching {self.repo}", "hub", "datasets")
            import datasets  # type: ignore[import-untyped]

            with self._download_to(target) as draft, draft.open("w", encoding="utf-8") as file:
                # Streaming leaves the other splits alone. The cache is an empty folder, because after an error of the
                # Hub the library would take whichever revision its cache holds.
                rows = datasets.load_dataset(
                    self.repo, config, split=split, revision=self.revision, streaming=True, cache_dir=str(draft.parent)
                )
                if rows.features:
                    # Images keep their original bytes.
                    rows = rows.decode(False)
                for row in rows:
                    file.write(json.dumps(row, default=_as_json) + "\n")
        return read_rows(str(target))

    def file(self, path: str) -> str:
        """Fetch one file of the repository unless the data folder has it, and return the path of the local copy."""
        target = self._folder / path
        if not target.exists():
            require(f"Fetching {self.repo}", "hub", "huggingface_hub")
            from huggingface_hub import hf_hub_download

            with self._download_to(target) as draft:
                downloaded = hf_hub_download(
                    self.repo, path, repo_type="dataset", revision=self.revision, local_dir=draft.parent
                )
                shutil.move(downloaded, draft)
        return str(target)

    @property
    def _folder(self) -> Path:
        return data_dir() / "huggingface" / self.repo.lstrip("/") / self.revision

    @contextlib.contextmanager
    def _download_to(self, target: Path) -> Iterator[Path]:
        """Write `target` atomically, and turn any error of the Hub's libraries into a message with the fix."""
        with atomic_write(target) as draft:
            try:
                yield draft
            except Exception as error:
                problem = redact(f"Cannot fetch {self.repo}: {error}", [os.environ.get("HF_TOKEN", "")])
                if self.gated:
                    raise InputError(
                        f"{problem}\nThis dataset is gated. Accept its terms at https://huggingface.co/datasets/"
                        f"{self.repo}, and put a token of that account in HF_TOKEN."
                    ) from None
                raise UnavailableError(
                    f"{problem}\nWithout a network, copy {target} from a machine with one."
                ) from None


def _as_json(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
