"""Translating the keys of OpenCompass's classes that call an API."""

from typing import Any, NamedTuple

from airflow_compass.opencompass.configs.model_draft import ModelDraft, adds_text, meta_template_roles
from airflow_compass.opencompass.configs.sections import ConfigSection
from airflow_compass.opencompass.configs.values import without_blanks
from airflow_compass.opencompass.dialogues import FROM_OPENCOMPASS_ROLE
from airflow_compass.opencompass.model_identity import base_url_of
from airflow_compass.records import Access


class ApiClass(NamedTuple):
    """Our backend for one of OpenCompass's classes, and the names in which the classes differ."""

    backend: str
    url_key: str
    """The key that holds its server's address."""
    extra_body_key: str
    """The key that holds further fields of a request."""
    key_variable: str | None
    """The environment variable that key='ENV' stands for."""


API_CLASSES = {
    "OpenAI": ApiClass("openai", "openai_api_base", "extra_body", "OPENAI_API_KEY"),
    "OpenAISDK": ApiClass("openai", "openai_api_base", "openai_extra_kwargs", "OPENAI_API_KEY"),
    "OpenAISDKStreaming": ApiClass("openai", "openai_api_base", "openai_extra_kwargs", "OPENAI_API_KEY"),
    "OpenAISDKResponse": ApiClass("openai_responses", "openai_api_base", "response_kwargs", "OPENAI_API_KEY"),
    "LiteLLMAPI": ApiClass("litellm", "api_base", "extra_body", None),
    "ClaudeSDK": ApiClass("anthropic", "base_url", "claude_extra_kwargs", "ANTHROPIC_API_KEY"),
    "GeminiSDK": ApiClass("gemini", "base_url", "extra_body", "GOOGLE_API_KEY"),
}


def translate_api_keys(model: ModelDraft) -> None:
    """Move the keys of an API model's config into the draft."""
    config, api = model.config, API_CLASSES[model.class_name]
    url = _take_first(model, api.url_key, "server")
    per_second, batch_size = config.take("query_per_second"), config.take("batch_size")
    model.spec |= {
        "base_url": None if url is None else base_url_of(url),
        "revision": config.take("revision"),
        "concurrency": config.take("max_workers") or batch_size,
        "retries": config.take("retry"),
        "requests_per_minute": None if per_second is None else per_second * 60,
    }
    _translate_secrets(model, api)
    _translate_request(model, api)
    model.options["api_version"] = config.take("api_version")
    if model.class_name == "LiteLLMAPI" and url:
        # The address is a vendor's, for LiteLLM's library to call, and not that of a LiteLLM proxy.
        model.options["library"] = True
    if not _takes_turns(config):
        model.options["one_message"] = True
    config.allow_only("think_tag", "</think>")
    config.allow_only("logprobs", False)
    config.allow_only("min_out_len", 0, 1)
    config.ignore("max_seq_len", "tokenizer_path", "run_cfg", "stream_chunk_size", "rpm_verbose")


def _translate_secrets(model: ModelDraft, api: ApiClass) -> None:
    key = _take_first(model, "key", "key")
    headers = model.config.take("extra_headers", {})
    if organization := _take_first(model, "org", "organisation"):
        headers["OpenAI-Organization"] = organization
    # OpenCompass also takes a missing key for ENV, and so hands the vendor's key to whatever server is named.
    if key == "ENV":
        key = None
        if model.spec["base_url"]:
            model.spec["api_key_env"] = api.key_variable
    if key or headers:
        model.access = Access(api_key=key, headers=headers)


def _translate_request(model: ModelDraft, api: ApiClass) -> None:
    """Translate what goes into each request. A key of the model wins over the same field in its extra body."""
    config = model.config
    body = _take_extra_body(model, api)
    # Left unset, the class OpenAI samples at 0.7, and the SDK's classes leave the choice to the server.
    default_temperature = 0.7 if model.class_name == "OpenAI" else None
    temperature = config.take("temperature", body.pop("temperature", default_temperature))
    if temperature is None and model.class_name.startswith("OpenAI"):
        body["temperature"] = None
    timeout = config.take("timeout", body.pop("timeout", None))
    stream = config.take("stream", body.pop("stream", model.class_name == "OpenAISDKStreaming"))
    model.generation |= {"temperature": temperature, "top_p": config.take("top_p"), "top_k": config.take("top_k")}
    model.options |= {"extra_body": body, "timeout": timeout, "stream": stream or None}


def _take_extra_body(model: ModelDraft, api: ApiClass) -> dict[str, Any]:
    config = model.config
    body = {**config.take("extra_body", {}), **config.take(api.extra_body_key, {})}
    body |= body.pop("extra_body", None) or {}
    # These may hold secrets, which must not enter the spec.
    for key in ("extra_headers", "extra_query"):
        if key in body:
            raise config.error(f"{key} in {api.extra_body_key} is not supported. Put it in an Airflow Connection.")
    if model.class_name == "ClaudeSDK":
        body |= without_blanks({"thinking": config.take("thinking")})
    return body


def _takes_turns(config: ConfigSection) -> bool:
    """Whether the model has a meta_template. Without one, OpenCompass sends a whole prompt as one message."""
    template = config.take("meta_template")
    if not template:
        return False
    roles = [] if adds_text(template) else meta_template_roles(template)
    if not roles or not all(_keeps_its_role(entry) for entry in roles):
        raise config.error(
            "this meta_template is not supported. It may only give HUMAN, BOT and SYSTEM their own roles."
        )
    return True


def _keeps_its_role(entry: dict[str, Any]) -> bool:
    return entry.get("role") in FROM_OPENCOMPASS_ROLE and entry.get("api_role") == entry["role"]


def _take_first(model: ModelDraft, key: str, what: str) -> str | None:
    """Take a key that may hold a list, whose items OpenCompass would use in turn."""
    value = model.config.take(key)
    if isinstance(value, list):
        if len(value) > 1:
            model.notify(f"only the first {what} of its {len(value)} is used.")
        value = value[0] if value else None
    return None if value is None else str(value)
