"""What all hooks share."""

import contextlib
from collections.abc import Sequence
from typing import Any, ClassVar, overload

from airflow.sdk import BaseHook

from airflow_compass.backends import Backend, open_backend
from airflow_compass.errors import IncompleteError, InputError
from airflow_compass.hooks.connections import read_connection
from airflow_compass.provider import CONNECTION_TYPES
from airflow_compass.records import Access, Decoding, Message, Preamble, Request, SampleName
from airflow_compass.spec import Generation, ModelSpec, validate

Prompt = str | Sequence[Message]


class ModelHook(BaseHook):
    conn_name_attr = "conn_id"
    conn_type: ClassVar[str]
    hook_name: ClassVar[str]
    backend: ClassVar[str]

    def __init__(self, conn_id: str | None = None) -> None:
        """:param conn_id: Without one, the key comes from the vendor's usual environment variable."""
        super().__init__()
        self.conn_id = conn_id

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # Airflow 3.1 reads a form only from a method of the hook's own class. Later ones read the provider's info.
        if vars(cls).get("conn_type") in CONNECTION_TYPES and "get_ui_field_behaviour" not in vars(cls):
            form = {key.replace("-", "_"): value for key, value in CONNECTION_TYPES[cls.conn_type][2].items()}
            cls.get_ui_field_behaviour = staticmethod(lambda: form)  # type: ignore[method-assign]

    def access(self) -> Access:
        return self._access_from(read_connection(self.conn_id)) if self.conn_id else Access()

    @overload
    def generate(self, prompts: str, *, model: str, **settings: Any) -> str: ...

    @overload
    def generate(self, prompts: Sequence[Prompt], *, model: str, **settings: Any) -> list[str]: ...

    def generate(self, prompts: str | Sequence[Prompt], *, model: str, **settings: Any) -> str | list[str]:
        """The model's answer to each prompt, in order and without its reasoning. Nothing is cached.

        :param prompts: One text, or a list of texts or of message lists.
        :param settings: Keys of a spec's model, such as `options`, or of its `generation`, such as `max_tokens`.
        :raises CompassError: If any prompt fails.
        """
        if isinstance(prompts, str):
            return self.generate([prompts], model=model, **settings)[0]
        if any(isinstance(prompt, dict) for prompt in prompts):
            raise InputError("generate() takes a list of prompts. Put a list of messages inside another list.")
        generation = {key: settings.pop(key) for key in Generation.model_fields if key in settings}
        with contextlib.closing(self._backend(model=model, **{"generation": generation, **settings})) as backend:
            decoding = Decoding.of(backend.spec.generation)
            requests = [
                Request(SampleName("prompt", None, number, 0), Preamble(), _messages(prompt), decoding=decoding)
                for number, prompt in enumerate(prompts)
            ]
            replies = dict(backend.answer(backend.resolve(), requests))
        for request, reply in replies.items():
            if reply.error is not None:
                raise IncompleteError(f"{request.name} failed: {reply.error}", retryable=reply.retryable)
        return [replies[request].text for request in requests]

    def _access_from(self, connection: Any) -> Access:
        return Access(api_key=connection.password or None)

    def _backend(self, **keys: Any) -> Backend:
        keys = {"name": self.backend, "backend": self.backend, **keys}
        return open_backend(validate(ModelSpec, keys, type(self).__name__), self.access())


def _messages(prompt: Prompt) -> list[Message]:
    return [Message(role="user", content=prompt)] if isinstance(prompt, str) else list(prompt)
