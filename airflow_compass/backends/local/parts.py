"""The weights, adapter and tokenizer that make up one model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_compass.backends.base import FileHasher
from airflow_compass.backends.local.checkpoint import Checkpoint, folder_checkpoint
from airflow_compass.backends.local.hub import hub_checkpoint
from airflow_compass.backends.local.remote import remote_checkpoint
from airflow_compass.errors import InputError
from airflow_compass.spec import ModelSpec

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_WINDOW_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")


@dataclass(frozen=True)
class Parts:
    weights: Checkpoint
    adapter: Checkpoint | None
    tokenizer: Checkpoint

    @classmethod
    def find(cls, spec: ModelSpec, hash_file: FileHasher, token: str | None) -> "Parts":
        def locate(role: str, source: str, revision: str | None = None) -> Checkpoint:
            what = f"Model {spec.name!r}: the {role}"
            if "://" in source:
                return remote_checkpoint(what, source, weights=role != "tokenizer")
            if not Path(source).is_absolute() and not Path(source).is_dir():
                repo, _, pinned = source.partition("@")
                return hub_checkpoint(what, repo, revision or pinned or None, token)
            if revision and role == "checkpoint":
                raise InputError(f"{what} is a folder, which has no revisions. Remove 'revision'.")
            return folder_checkpoint(what, source, hash_file, weights=role != "tokenizer")

        weights = locate("checkpoint", spec.model, spec.revision)
        adapter = locate("adapter", spec.adapter) if spec.adapter else None
        base = weights.settings("adapter_config.json").get("base_model_name_or_path")
        if base and not adapter and not weights.has("config.json"):
            revision = weights.settings("adapter_config.json").get("revision")
            weights, adapter = locate("adapter's base model", base, revision), weights
        if not weights.has("config.json"):
            raise InputError(f"Model {spec.name!r}: {weights} has no config.json, so it is no transformers model.")
        if adapter and not adapter.has("adapter_config.json"):
            raise InputError(f"Model {spec.name!r}: {adapter} has no adapter_config.json, so it is no PEFT adapter.")
        if spec.tokenizer:
            tokenizer = locate("tokenizer", spec.tokenizer)
        else:
            tokenizer = adapter if adapter and adapter.has("tokenizer_config.json") else weights
        # Without its files, transformers builds an empty tokenizer and says nothing.
        if not tokenizer.commit and not any(any(tokenizer.folder.glob(f"*{word}*")) for word in ("token", "vocab")):
            raise InputError(f"Model {spec.name!r}: {tokenizer} holds no tokenizer. Save one there, or set tokenizer.")
        return cls(weights, adapter, tokenizer)

    @property
    def _has_own_tokenizer(self) -> bool:
        by_default = self.adapter if self.adapter and self.adapter.has("tokenizer_config.json") else self.weights
        return self.tokenizer != by_default

    @property
    def contents(self) -> dict[str, str | None]:
        return {
            "weights": self.weights.content,
            "adapter": self.adapter.content if self.adapter else None,
            "tokenizer": self.tokenizer.content if self._has_own_tokenizer else None,
        }

    @property
    def pinned(self) -> dict[str, str | None]:
        """Keys of a model's spec that name exactly these parts."""
        return {
            "model": self.weights.name,
            "revision": self.weights.commit,
            "adapter": str(self.adapter) if self.adapter else None,
            "tokenizer": str(self.tokenizer) if self._has_own_tokenizer else None,
        }

    @property
    def source(self) -> str:
        return f"{self.weights} + {self.adapter}" if self.adapter else str(self.weights)

    @property
    def config(self) -> dict[str, Any]:
        config = self.weights.settings("config.json")
        return config | (config.get("text_config") or {})

    @property
    def window(self) -> int | None:
        config = self.config
        return next((config[key] for key in _WINDOW_KEYS if isinstance(config.get(key), int)), None)

    @property
    def reads_images(self) -> bool:
        has_processor = any(map(self.processor.has, _PROCESSOR_FILES))
        return "vision_config" in self.config and has_processor

    @property
    def processor(self) -> Checkpoint:
        return self.tokenizer if any(map(self.tokenizer.has, _PROCESSOR_FILES)) else self.weights

    @property
    def has_chat_template(self) -> bool:
        in_config = self.tokenizer.settings("tokenizer_config.json").get("chat_template")
        return bool(in_config) or self.tokenizer.has("chat_template.jinja") or self.tokenizer.has("chat_template.json")
