"""Fingerprinting and loading, for any backend that runs a checkpoint. Planning imports no torch."""

import logging
import os
import shutil
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from importlib.metadata import PackageNotFoundError, packages_distributions, version
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Protocol

from packaging.version import Version
from pydantic import AfterValidator, Field, JsonValue

from airflow_compass.activity import activity
from airflow_compass.backends.base import Answers, Backend, FileHasher
from airflow_compass.backends.local.parts import Parts
from airflow_compass.backends.meter import Meter
from airflow_compass.errors import CompassError, InputError, ModelError, UnavailableError, require
from airflow_compass.records import Access, PlannedModel, Request
from airflow_compass.redaction import redact
from airflow_compass.spec import ModelSpec, Section, validate

if TYPE_CHECKING:
    from airflow_compass.backends.local.tokens import Codec

log = logging.getLogger(__name__)

_DTYPES = ("float32", "bfloat16", "float16")
_CHOOSE_FILES = ("revision", "subfolder", "variant", "config", "adapter_kwargs")


def _choosing_no_files(arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
    """What is loaded must be what was fingerprinted."""
    for key in arguments:
        if key in _CHOOSE_FILES or key.endswith(("_file", "_path", "_dir")):
            raise ValueError(f"{key!r} would choose other files. Name them as model, tokenizer or revision")
    return arguments


LoadingArguments = Annotated[dict[str, JsonValue], AfterValidator(_choosing_no_files)]


class LocalOptions(Section):
    CAPACITY: ClassVar[set[str]] = set()
    """Options that change speed and memory only, and so stay out of the fingerprint."""

    dtype: Literal["auto", "float32", "bfloat16", "float16"] | None = None
    """auto is the checkpoint's own. Default: auto with an NVIDIA GPU, else float32."""
    max_length: int | None = Field(None, ge=2)
    """The window in tokens, for prompt and reply. Default: the checkpoint's."""
    min_tokens: int = Field(0, ge=0)
    """The model may not end a reply before it has this many tokens."""
    repetition_penalty: float | None = Field(None, gt=0)
    """Default: the checkpoint's."""
    tokenizer_kwargs: LoadingArguments = Field(default_factory=dict)
    """Further arguments of AutoTokenizer.from_pretrained."""
    trust_remote_code: bool = False
    chat_template_kwargs: dict[str, JsonValue] = Field(default_factory=dict)
    """Variables of the chat template, such as enable_thinking."""


class ServingOptions(LocalOptions):
    gpu_memory_utilization: float | None = Field(None, gt=0, le=1)
    batch_size: int | None = Field(None, ge=1)


class Engine(Protocol):
    def answer(self, requests: Sequence[Request]) -> Answers: ...

    def close(self) -> None: ...


class LocalBackend(Backend):
    UNUSED_KEYS = ("base_url",)
    OPTIONS: ClassVar[type[LocalOptions]]
    PACKAGES: ClassVar[tuple[str, ...]]
    """What computes a reply. Their versions are part of the fingerprint."""
    OLDEST: ClassVar[str] = "0"
    """Of the first package. Left to themselves, installers settle on ancient ones."""

    def __init__(self, spec: ModelSpec, access: Access, hash_file: FileHasher) -> None:
        super().__init__(spec, access, hash_file)
        self.options = validate(self.OPTIONS, spec.options, f"{self.label}, options")
        self._engine: Engine | None = None
        self._with_images = False
        require(f"The {spec.backend} backend", spec.backend, *self.PACKAGES)
        if Version(found := _version(self.PACKAGES[0])) < Version(self.OLDEST):
            raise InputError(
                f"The {spec.backend} backend needs {self.PACKAGES[0]} {self.OLDEST} or later, not {found}. "
                f"Install it with: pip install 'airflow-compass[{spec.backend}]'"
            )

    @abstractmethod
    def load(self, planned: PlannedModel, parts: Parts, codec: "Codec") -> Engine: ...

    def adapter_packages(self) -> tuple[str, ...]:
        return ()

    def on_gpu(self) -> bool:
        return self.spec.resources.gpus > 0 or shutil.which("nvidia-smi") is not None

    @property
    def token(self) -> str | None:
        variable = self.spec.api_key_env
        return (os.environ.get(variable) if variable else self.access.api_key) or None

    def resolve(self) -> PlannedModel:
        parts = Parts.find(self.spec, self.hash_file, self.token)
        chat = parts.has_chat_template if self.spec.chat is None else self.spec.chat
        if chat and not parts.has_chat_template:
            raise InputError(f"{self.label}: chat is true, but {parts.tokenizer} has no chat template.")
        packages = (*self.PACKAGES, *(self.adapter_packages() if parts.adapter else ()))
        require("A model with an adapter", self.spec.backend, *packages)
        dtype = self._dtype(parts)
        settings = self.options.model_dump(exclude=self.options.CAPACITY, exclude_defaults=True) | {"dtype": dtype}
        versions = {package: _version(package) for package in packages}
        pinned = {**parts.pinned, "chat": chat, "options": {**self.spec.options, "dtype": dtype}}
        return PlannedModel(
            spec=self.spec.model_copy(update=pinned),
            ingredients={**self._identity(), **parts.contents, "chat": chat, "options": settings, "versions": versions},
            source=parts.source,
            methods=["gen", "loglikelihood", "ppl"],
            window=self.options.max_length or parts.window,
            reply_shares_window=not parts.config.get("is_encoder_decoder"),
            sees_images=self.traits.images and chat and parts.reads_images,
            backend_traits=self.traits,
        )

    def answer(self, planned: PlannedModel, requests: Iterable[Request], meter: Meter | None = None) -> Answers:
        # An engine sorts them all, so that like prompts share their work.
        requests = list(requests)
        if planned.sees_images and not self._with_images and any(request.images for request in requests):
            # Until now only its language model was needed.
            self.close()
            self._with_images = True
        if self._engine is None:
            with activity.loading():
                self._engine = self._load_as_planned(planned)
        yield from self._engine.answer(requests)

    def close(self) -> None:
        if self._engine:
            engine, self._engine = self._engine, None
            engine.close()

    def _load_as_planned(self, planned: PlannedModel) -> Engine:
        from airflow_compass.backends.local.tokens import Codec

        log.info("%s: loading %s", self.label, planned.source)
        parts = Parts.find(self.spec, self.hash_file, self.token)
        try:
            engine = self.load(
                planned, parts, Codec.load(planned, parts, self.options, self.token, with_images=self._with_images)
            )
        except CompassError:
            raise
        except Exception as error:
            # A checkpoint that is being overwritten also looks broken.
            self.confirm(planned)
            message = redact(f"{self.label}: cannot load {planned.source}: {error}", [self.token or ""])
            downloading = isinstance(error, OSError) and any(part and part.commit for part in vars(parts).values())
            raise (UnavailableError if downloading else ModelError)(message) from error
        try:
            self.confirm(planned)
        except BaseException:
            engine.close()
            raise
        return engine

    def _dtype(self, parts: Parts) -> str:
        dtype = self.options.dtype or ("auto" if self.on_gpu() else "float32")
        if dtype != "auto":
            return dtype
        stated = parts.config.get("dtype") or parts.config.get("torch_dtype")
        return stated if stated in _DTYPES else "float32"


def _version(module: str) -> str:
    """Less its build, such as +cpu, so that planning and inference may run on different machines."""
    try:
        found = version(module)
    except PackageNotFoundError:
        found = version(packages_distributions()[module][0])
    return found.partition("+")[0]
