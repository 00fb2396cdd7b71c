"""One hook for each backend. A hook turns an Airflow Connection into the backend's settings."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from airflow_compass.records import Access
from airflow_compass.spec import ModelSpec
from airflow_compass.spec.loading import CONFIG_CONNECTION

if TYPE_CHECKING:
    from airflow_compass.hooks.api import AnthropicHook, GeminiHook, LiteLLMHook, OpenAIHook
    from airflow_compass.hooks.local import LMDeployHook, TransformersHook, VLLMHook

__all__ = ["AnthropicHook", "GeminiHook", "LMDeployHook", "LiteLLMHook", "OpenAIHook", "TransformersHook", "VLLMHook"]

_LOCAL = {"transformers": "TransformersHook", "vllm": "VLLMHook", "lmdeploy": "LMDeployHook"}
_API = {
    "openai": "OpenAIHook",
    "openai_responses": "OpenAIHook",
    "anthropic": "AnthropicHook",
    "gemini": "GeminiHook",
    "litellm": "LiteLLMHook",
}
_HOOK_OF_BACKEND = _LOCAL | _API
# Loaded on first use, so that a run without Connections never imports Airflow.
_HOMES = dict.fromkeys(_LOCAL.values(), "local") | dict.fromkeys(_API.values(), "api")


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def access_for(model: ModelSpec) -> Access:
    if not model.conn_id or model.backend not in _HOOK_OF_BACKEND:
        return Access()
    if model.conn_id.startswith(CONFIG_CONNECTION):
        from airflow_compass.opencompass.configs import access_in_config

        return access_in_config(model.conn_id)
    access: Access = __getattr__(_HOOK_OF_BACKEND[model.backend])(model.conn_id).access()
    return access
