"""A config's model, as a spec's."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_compass.errors import abridged
from airflow_compass.opencompass.configs.values import Keys, located, short_name, without_blanks
from airflow_compass.records import Access
from airflow_compass.spec.loading import API_BACKENDS, CONFIG_CONNECTION

_LOCAL = {
    "HuggingFacewithChatTemplate": ("transformers", True),
    "HuggingFaceBaseModel": ("transformers", False),
    "HuggingFaceCausalLM": ("transformers", False),
    "HuggingFace": ("transformers", False),
    "VLLMwithChatTemplate": ("vllm", True),
    "VLLM": ("vllm", False),
    "TurboMindModelwithChatTemplate": ("lmdeploy", True),
    "TurboMindModel": ("lmdeploy", False),
}
# The backend, the key that holds its server, and the key that holds further fields of a request.
_API = {
    "OpenAI": ("openai", "openai_api_base", "extra_body"),
    "OpenAISDK": ("openai", "openai_api_base", "openai_extra_kwargs"),
    "OpenAISDKStreaming": ("openai", "openai_api_base", "openai_extra_kwargs"),
    "OpenAISDKResponse": ("openai_responses", "openai_api_base", "response_kwargs"),
    "LiteLLMAPI": ("litellm", "api_base", "extra_body"),
    "ClaudeSDK": ("anthropic", "base_url", "claude_extra_kwargs"),
    "GeminiSDK": ("gemini", "base_url", "extra_body"),
}
_KEY_VARIABLES = {
    "openai": "OPENAI_API_KEY",
    "openai_responses": "OPENAI_API_KEY",
    "anthropic": "ANTHROPIC_API_KEY",
    "gemini": "GOOGLE_API_KEY",
}
_SOURCES = ("model", "adapter", "tokenizer")
_DTYPES = {"half": "float16", "float": "float32"}
_API_ROLES = ("HUMAN", "BOT", "SYSTEM")


@dataclass
class Model:
    """A spec's model as it is put together."""

    keys: Keys
    notify: Callable[[str], None]
    spec: dict[str, Any] = field(default_factory=dict)
    generation: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    access: Access | None = None
    """Its secrets, if the config holds any."""


def model_name(values: Any) -> str:
    """OpenCompass's label for a model."""
    folders = "_".join(Path(str(values.get("path") or "")).parts[-2:])
    return str(values.get("abbr") or f"{values.get('type')}_{folders}".replace("/", "_"))


def translate_model(values: Any, where: str, file: Path | None, notices: list[str]) -> dict[str, Any]:
    model = read_model(values, where, notices)
    if model.access:
        model.spec["conn_id"] = f"{CONFIG_CONNECTION}{file}#{model.spec['name']}"
    if file and model.spec["backend"] not in API_BACKENDS:
        folders = {key: located(model.spec[key], file.parent) for key in _SOURCES if model.spec[key]}
        model.spec |= {key: folder for key, folder in folders.items() if Path(folder).exists()}
    parts = {"generation": without_blanks(model.generation), "options": without_blanks(model.options)}
    return without_blanks(model.spec | parts)


def read_model(values: Any, where: str, notices: list[str]) -> Model:
    keys = Keys(values, where)
    name, kind = model_name(values or {}), keys.kind()
    keys.where = f"{where} ({name})"
    if kind not in _LOCAL | _API:
        raise keys.error(
            f"the model type {kind!r} is not supported. Use one of {abridged(_LOCAL | _API, 20)}. "
            "Most other vendors also serve OpenAI's API, or can be reached through LiteLLMAPI."
        )
    model = Model(keys, lambda notice: notices.append(f"Model {name!r}: {notice}"))
    model.spec = {"name": name, "backend": (_LOCAL.get(kind) or _API[kind])[0], "model": keys.take("path")}
    if not model.spec["model"]:
        raise keys.error("it needs a 'path': a Hub id, a folder or the API's name for the model.")
    model.generation["max_tokens"] = keys.take("max_out_len")
    keys.skip("abbr", "summarizer_abbr", "verbose")
    # Reasoning is always set apart here.
    if (postprocessor := keys.part("pred_postprocessor").kind()) not in ("", "extract_non_reasoning_content"):
        raise keys.error(f"the pred_postprocessor {postprocessor} is not supported. Do its work in a scorer function.")
    if keys.take("mode", "none") != "none" or keys.take("drop_middle"):
        model.notify("a prompt that is too long is never cut here: it loses its examples, and then fails.")
    keys.skip("drop_middle")
    (_read_local if kind in _LOCAL else _read_api)(model, kind)
    keys.finish()
    return model


def _read_local(model: Model, kind: str) -> None:
    keys, (backend, chat) = model.keys, _LOCAL[kind]
    run = keys.part("run_cfg")
    gpus = run.take("num_gpus", 0)
    run.skip("num_procs")
    run.finish()
    if _wraps_turns(keys.take("meta_template")) and kind != "HuggingFaceBaseModel":
        raise keys.error(
            "a meta_template with 'begin' or 'end' is not supported. "
            "Remove it, and use a chat class, which applies the tokenizer's chat template."
        )
    keys.skip("pad_token_id", "batch_padding", "concurrency")
    model.spec |= {
        "chat": chat,
        "tokenizer": keys.take("tokenizer_path"),
        "adapter": keys.take("peft_path") or keys.take("lora_path"),
    }
    model.generation["stop"] = [*keys.take("stop_words", []), *filter(None, [keys.take("end_str")])]
    model.options |= {"max_length": keys.take("max_seq_len"), "batch_size": keys.take("batch_size")}
    model.options["min_tokens"] = keys.take("min_out_len") or None
    model.options["chat_template_kwargs"] = keys.take("chat_template_kwargs")
    tokenizer = keys.part("tokenizer_kwargs")
    model.options["trust_remote_code"] = tokenizer.take("trust_remote_code")
    tokenizer.skip("padding_side", "truncation_side", "use_fast")
    model.options["tokenizer_kwargs"] = tokenizer.rest()
    _read_sampling(model, keys.part("gen_config" if backend == "lmdeploy" else "generation_kwargs"))
    loading = keys.part("engine_config" if backend == "lmdeploy" else "model_kwargs")
    gpus = _read_loading(model, loading) or gpus
    model.spec["resources"] = {"gpus": gpus} if gpus else None


def _read_loading(model: Model, keys: Keys) -> int | None:
    """Returns the tensor parallelism, if it is given."""
    backend, options = model.spec["backend"], model.options
    if dtype := keys.take("torch_dtype") or keys.take("dtype"):
        options["dtype"] = _DTYPES.get(short_name(dtype), short_name(dtype))
    options["trust_remote_code"] = keys.take("trust_remote_code", options["trust_remote_code"])
    model.spec["revision"] = keys.take("revision")
    if token := keys.take("token") or keys.take("hf_token"):
        model.access = Access(api_key=token) if isinstance(token, str) else None
    if backend == "transformers":
        if (device := keys.take("device_map", "auto")) not in ("auto", "balanced", "sequential"):
            options["device"] = device
        keys.skip("low_cpu_mem_usage")
        options["model_kwargs"] = keys.rest()
        return None
    ours = {"max_model_len": "max_length", "session_len": "max_length", "max_batch_size": "batch_size"}
    ours |= {"max_num_seqs": "batch_size", "enforce_eager": "enforce_eager"}
    ours |= dict.fromkeys(("gpu_memory_utilization", "cache_max_entry_count"), "gpu_memory_utilization")
    for theirs, own in ours.items():
        options[own] = keys.take(theirs, options.get(own))
    gpus: int | None = keys.take("tensor_parallel_size") or keys.take("tp")
    options["engine"] = keys.rest()
    if backend == "lmdeploy" and model.keys.take("backend", "turbomind") != "pytorch":
        model.notify("LMDeploy's PyTorch engine runs it, and not TurboMind.")
    return gpus


def _read_sampling(model: Model, keys: Keys) -> None:
    sampling = {key: keys.take(key) for key in ("temperature", "top_p", "top_k")}
    # vLLM samples unless its temperature is 0, and the others only when they are told to.
    samples = keys.take("do_sample", model.spec["backend"] == "vllm" and sampling["temperature"] is not None)
    if samples and sampling["top_k"] != 1 and sampling["temperature"] != 0:
        top_k = sampling["top_k"] if (sampling["top_k"] or 0) > 0 else None
        model.generation |= sampling | {"temperature": sampling["temperature"] or 1.0, "top_k": top_k}
    limit = keys.take("max_new_tokens") or keys.take("max_tokens")
    model.generation["max_tokens"] = model.generation["max_tokens"] or limit
    model.generation["stop"] += keys.take("stop", []) + keys.take("stop_words", [])
    keys.skip("pad_token_id", "use_cache")
    model.options["repetition_penalty"] = keys.take("repetition_penalty")
    least = keys.take("min_new_tokens") or keys.take("min_tokens")
    model.options["min_tokens"] = model.options["min_tokens"] or least
    for key in ("num_beams", "num_return_sequences"):
        keys.only(key, 1)
    keys.finish("Decoding is set by temperature, top_p, top_k, repetition_penalty and stop_words.")


def _wraps_turns(template: Any) -> bool:
    if not isinstance(template, dict):
        return bool(template)
    parts = [template, *template.get("round", []), *template.get("reserved_roles", [])]
    return any(part.get(key) for part in parts for key in ("begin", "end", "prompt"))


def base_url_of(url: str) -> str:
    """OpenCompass names a server by the URL of its chat endpoint."""
    return url.rstrip("/").removesuffix("/chat/completions")


def _read_api(model: Model, kind: str) -> None:
    keys, (backend, url_key, extra_key) = model.keys, _API[kind]
    url = _first(model, keys.take(url_key), "server")
    per_second, batch = keys.take("query_per_second"), keys.take("batch_size")
    model.spec |= {
        "base_url": url and base_url_of(url),
        "revision": keys.take("revision"),
        "concurrency": keys.take("max_workers") or batch,
        "retries": keys.take("retry"),
        "requests_per_minute": per_second and per_second * 60,
    }
    _read_access(model, backend)
    body = {**keys.take("extra_body", {}), **keys.take(extra_key, {})}
    body |= body.pop("extra_body", None) or {}
    if secret := next((key for key in ("extra_headers", "extra_query") if key in body), None):
        raise keys.error(f"{secret} in {extra_key} is not supported. Put it in an Airflow Connection.")
    if backend == "anthropic":
        body |= without_blanks({"thinking": keys.take("thinking")})
    # Left unset, OpenAI samples at 0.7, and the SDK's classes leave the choice to the server.
    temperature = keys.take("temperature", body.pop("temperature", 0.7 if kind == "OpenAI" else None))
    if temperature is None and backend.startswith("openai"):
        body["temperature"] = None
    model.generation |= {"temperature": temperature, "top_p": keys.take("top_p"), "top_k": keys.take("top_k")}
    model.options |= {"extra_body": body, "timeout": keys.take("timeout", body.pop("timeout", None))}
    model.options["stream"] = keys.take("stream", body.pop("stream", kind == "OpenAISDKStreaming")) or None
    model.options["api_version"] = keys.take("api_version")
    if backend == "litellm" and url:
        model.options["library"] = True
    model.options["one_message"] = not _has_turns(keys) or None
    keys.only("think_tag", "</think>")
    keys.only("logprobs", False)
    keys.only("min_out_len", 0, 1)
    keys.skip("max_seq_len", "tokenizer_path", "run_cfg", "stream_chunk_size", "rpm_verbose")


def _has_turns(keys: Keys) -> bool:
    template = keys.take("meta_template")
    if not template:
        return False
    roles = [] if _wraps_turns(template) else [*template.get("round", []), *template.get("reserved_roles", [])]
    if not roles or any(own.get("role") not in _API_ROLES or own.get("api_role") != own["role"] for own in roles):
        raise keys.error("this meta_template is not supported. It may only give HUMAN, BOT and SYSTEM their own roles.")
    return True


def _read_access(model: Model, backend: str) -> None:
    keys = model.keys
    key, headers = _first(model, keys.take("key"), "key"), keys.take("extra_headers", {})
    if organization := _first(model, keys.take("org"), "organisation"):
        headers["OpenAI-Organization"] = organization
    # OpenCompass also takes a missing key for ENV, and so hands the vendor's key to whatever server is named.
    if key == "ENV" and model.spec["base_url"]:
        model.spec["api_key_env"] = _KEY_VARIABLES.get(backend)
    if (key and key != "ENV") or headers:
        model.access = Access(api_key=None if key == "ENV" else key, headers=headers)


def _first(model: Model, value: Any, what: str) -> str | None:
    if isinstance(value, list) and len(value) > 1:
        model.notify(f"only the first {what} of its {len(value)} is used.")
    first = next(iter(value), None) if isinstance(value, list) else value
    return None if first is None else str(first)
