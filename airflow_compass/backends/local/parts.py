"""Finding the weights, adapter and tokenizer that make up one model."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from airflow_compass.backends.base import FileHasher
from airflow_compass.backends.local.checkpoint import Checkpoint, pin_folder
from airflow_compass.backends.local.hub import pin_hub_repo
from airflow_compass.backends.local.object_store import pin_object_store_folder
from airflow_compass.errors import InputError
from airflow_compass.spec import ModelSpec

_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
_WINDOW_KEYS = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_length", "max_sequence_length")


@dataclass(frozen=True)
class ModelParts:
    """The pinned checkpoints of one model, and what their configuration files say about it."""

    weights: Checkpoint
    adapter: Checkpoint | None
    tokenizer: Checkpoint
    """Usually the same checkpoint as `weights` or `adapter`."""

    @property
    def content_digests(self) -> dict[str, str | None]:
        """What the parts add to the model's fingerprint."""
        return {
            "weights": self.weights.content_digest,
            "adapter": self.adapter.content_digest if self.adapter else None,
            "tokenizer": self.tokenizer.content_digest if self._has_separate_tokenizer else None,
        }

    @property
    def pinned_keys(self) -> dict[str, str | None]:
        """The keys of a model's spec that name exactly these parts, with commits in place of branches."""
        return {
            "model": self.weights.name,
            "revision": self.weights.commit,
            "adapter": str(self.adapter) if self.adapter else None,
            "tokenizer": str(self.tokenizer) if self._has_separate_tokenizer else None,
        }

    @property
    def source(self) -> str:
        """Where the model comes from, for logs and reports."""
        return f"{self.weights} + {self.adapter}" if self.adapter else str(self.weights)

    @property
    def uses_hub(self) -> bool:
        return any(part.commit for part in (self.weights, self.adapter, self.tokenizer) if part)

    @property
    def config(self) -> dict[str, Any]:
        """The content of config.json. For a multimodal model, its language model's settings are lifted to the top."""
        config = self.weights.read_json("config.json")
        return config | (config.get("text_config") or {})

    @property
    def context_window(self) -> int | None:
        """The most tokens that the model takes, if its configuration says so."""
        config = self.config
        return next((config[key] for key in _WINDOW_KEYS if isinstance(config.get(key), int)), None)

    @property
    def is_encoder_decoder(self) -> bool:
        return bool(self.config.get("is_encoder_decoder"))

    @property
    def reads_images(self) -> bool:
        return "vision_config" in self.config and _has_processor(self.processor)

    @property
    def processor(self) -> Checkpoint:
        """The checkpoint from which to load the processor for images."""
        return self.tokenizer if _has_processor(self.tokenizer) else self.weights

    @property
    def has_chat_template(self) -> bool:
        if self.tokenizer.read_json("tokenizer_config.json").get("chat_template"):
            return True
        return self.tokenizer.has_file("chat_template.jinja") or self.tokenizer.has_file("chat_template.json")

    @property
    def _has_separate_tokenizer(self) -> bool:
        return self.tokenizer != _default_tokenizer(self.weights, self.adapter)


def find_model_parts(spec: ModelSpec, hash_file: FileHasher, hub_token: str | None) -> ModelParts:
    """Find and pin the parts that a model's spec names. Each may be a folder, a URL or a repository on the Hub.

    Raises:
        InputError: If a part is missing, or is not what the spec takes it for.
        UnavailableError: If the Hub or the object store is out of reach.
    """
    model_label = f"Model {spec.name!r}"

    def pin(role: str, source: str, revision: str | None = None) -> Checkpoint:
        label = f"{model_label}: the {role}"
        with_weights = role != "tokenizer"
        if "://" in source:
            return pin_object_store_folder(label, source, with_weights=with_weights)
        if not Path(source).is_absolute() and not Path(source).is_dir():
            repo, _, revision_in_name = source.partition("@")
            return pin_hub_repo(label, repo, revision or revision_in_name or None, hub_token)
        if revision and role == "checkpoint":
            raise InputError(f"{label} is a folder, which has no revisions. Remove 'revision'.")
        return pin_folder(label, source, hash_file, with_weights=with_weights)

    weights = pin("checkpoint", spec.model, spec.revision)
    adapter = pin("adapter", spec.adapter) if spec.adapter else None

    adapter_config = weights.read_json("adapter_config.json")
    base_model = adapter_config.get("base_model_name_or_path")
    if base_model and not adapter and not weights.has_file("config.json"):
        # `model` names an adapter, which in turn names its base model.
        adapter = weights
        weights = pin("adapter's base model", base_model, adapter_config.get("revision"))

    if not weights.has_file("config.json"):
        raise InputError(f"{model_label}: {weights} has no config.json, so it is no transformers model.")
    if adapter and not adapter.has_file("adapter_config.json"):
        raise InputError(f"{model_label}: {adapter} has no adapter_config.json, so it is no PEFT adapter.")

    tokenizer = pin("tokenizer", spec.tokenizer) if spec.tokenizer else _default_tokenizer(weights, adapter)
    # Without its files, transformers silently builds an empty tokenizer. Those on the Hub are not downloaded yet.
    if not tokenizer.commit and not _has_tokenizer_files(tokenizer):
        raise InputError(f"{model_label}: {tokenizer} holds no tokenizer. Save one there, or set tokenizer.")
    return ModelParts(weights, adapter, tokenizer)


def _default_tokenizer(weights: Checkpoint, adapter: Checkpoint | None) -> Checkpoint:
    return adapter if adapter and adapter.has_file("tokenizer_config.json") else weights


def _has_tokenizer_files(checkpoint: Checkpoint) -> bool:
    return any(checkpoint.folder.glob("*token*")) or any(checkpoint.folder.glob("*vocab*"))


def _has_processor(checkpoint: Checkpoint) -> bool:
    return any(map(checkpoint.has_file, _PROCESSOR_FILES))
