"""The model provider through which Inspect asks our models. It takes the place of all of Inspect's own."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from inspect_ai.model import ChatMessage, GenerateConfig, Model, ModelAPI, ModelOutput, _model, modelapi
from inspect_ai.tool import ToolChoice, ToolInfo

from .refusal import RefusalError
from .shapes import SETTINGS_OF_OUR_CLIENT

Generate = Callable[[str, list[ChatMessage], list[ToolInfo], ToolChoice, GenerateConfig], Awaitable[ModelOutput]]

UNLIMITED = 1_000_000
is_scoring = ContextVar("is_scoring", default=False)

_EVALUATED = "evaluated"
_ROLE_PREFIX = "role:"
_GRADING_ROLES = ("grader", "judge")


def take_over_models(generate: Generate) -> Model:
    """Send every request of any model in this process to `generate`, with that model's name. Return the evaluated one.

    Inspect gives the evaluated model every role that nobody has assigned. Here each role has a model of its own name.
    """

    @modelapi(name="compass")
    class Provider(ModelAPI):  # type: ignore[misc]
        def __init__(self, model_name: str, **ignored: Any) -> None:
            super().__init__(model_name)

        async def generate(
            self, input: list[ChatMessage], tools: list[ToolInfo], tool_choice: ToolChoice, config: GenerateConfig
        ) -> ModelOutput:
            return await generate(self.model_name, input, tools, tool_choice, config)

    resolve_config = Model._resolve_config

    def leave_transport_to_us(model: Model, config: GenerateConfig | None) -> GenerateConfig:
        changes = dict.fromkeys(SETTINGS_OF_OUR_CLIENT) | {"max_connections": UNLIMITED}
        return resolve_config(model, config).model_copy(update=changes)

    Model._resolve_config = leave_transport_to_us
    _model.registry_find = lambda predicate: [Provider]
    _model._model_roles = _AnyRole()
    # Inspect's cache knows a model by its name, which here is the same for all. It would mix their replies.
    _model.cache_fetch = lambda entry: None
    _model.cache_store = lambda entry, output: False

    evaluated = _model.get_model(f"compass/{_EVALUATED}")
    _model.init_active_model(evaluated, GenerateConfig())
    return evaluated


def who_answers(model_name: str) -> str:
    """Return the key of the spec that answers for one of Inspect's models now: model, user or judge."""
    role = model_name.removeprefix(_ROLE_PREFIX) if model_name.startswith(_ROLE_PREFIX) else None
    if role == "user":
        return "user"
    if is_scoring.get() or role in _GRADING_ROLES:
        return "judge"
    if model_name == _EVALUATED:
        return "model"
    asked = f"a model in the role {role!r}" if role else f"the model {model_name!r}"
    raise RefusalError(f"the task's solver asks {asked}. The bridge has only the evaluated model, a user and a judge.")


class _Roles(dict[str, Model]):
    def __missing__(self, role: str) -> Model:
        self[role] = _model.get_model(f"compass/{_ROLE_PREFIX}{role}")
        return self[role]

    def __contains__(self, role: object) -> bool:
        return True

    def get(self, role: str, default: Any = None) -> Model:
        return self[role]


class _AnyRole:
    """Stands in for the context variable in which Inspect keeps the models of the roles."""

    def __init__(self) -> None:
        self._roles = _Roles()

    def get(self) -> _Roles:
        return self._roles

    def set(self, assigned: dict[str, Model | list[Model]]) -> None:
        """Keep only the settings of the models that the task has assigned."""
        for role, models in assigned.items():
            self._roles[role].config = (models[0] if isinstance(models, list) else models).config
