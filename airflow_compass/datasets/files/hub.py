"""Datasets on the Hugging Face Hub, pinned by revision. No dataset's script is ever run."""

import base64
import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.files.sources import data_dir
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError, UnavailableError, require
from airflow_compass.redaction import redact


@dataclass(frozen=True)
class Hub:
    repo: str
    revision: str
    gated: bool = False

    def __str__(self) -> str:
        return f"https://huggingface.co/datasets/{self.repo}/tree/{self.revision}"

    def rows(self, split: str, config: str | None = None) -> list[Row]:
        """Kept as JSON Lines, which needs neither the network nor the datasets library to be read again."""
        target = self._folder / (config or "default") / f"{split}.jsonl"
        if not target.exists():
            require(f"Fetching {self.repo}", "hub", "datasets")
            import datasets  # type: ignore[import-untyped]

            with self._fetching(target) as draft, draft.open("w", encoding="utf-8") as file:
                # Streamed, so that the other splits are not downloaded. The cache is an empty one: at an error of the
                # Hub, the library would take whichever revision its own cache holds.
                rows = datasets.load_dataset(
                    self.repo, config, split=split, revision=self.revision, streaming=True, cache_dir=str(draft.parent)
                )
                # Images keep their own bytes.
                for row in rows.decode(False) if rows.features else rows:
                    file.write(json.dumps(row, default=_as_json) + "\n")
        return read_rows(str(target))

    def file(self, path: str) -> str:
        target = self._folder / path
        if not target.exists():
            require(f"Fetching {self.repo}", "hub", "huggingface_hub")
            from huggingface_hub import hf_hub_download

            with self._fetching(target) as draft:
                got = hf_hub_download(
                    self.repo, path, repo_type="dataset", revision=self.revision, local_dir=draft.parent
                )
                shutil.move(got, draft)
        return str(target)

    @property
    def _folder(self) -> Path:
        return data_dir() / "huggingface" / self.repo.lstrip("/") / self.revision

    @contextlib.contextmanager
    def _fetching(self, target: Path) -> Iterator[Path]:
        """The file appears whole or not at all."""
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            scratch = tempfile.TemporaryDirectory(prefix=".", dir=target.parent)
        except OSError as error:
            raise InputError(f"Cannot write to {target.parent}: {error.strerror}. Set COMPASS_DATA_DIR.") from None
        with scratch as folder:
            try:
                yield Path(folder, "draft")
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
            Path(folder, "draft").replace(target)


def _as_json(value: object) -> str:
    return base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)
