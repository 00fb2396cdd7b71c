"""Translating a config's model into a spec's."""

from pathlib import Path
from typing import Any

from airflow_compass.errors import abridged
from airflow_compass.opencompass.configs.api_models import API_CLASSES, translate_api_keys
from airflow_compass.opencompass.configs.local_models import LOCAL_CLASSES, translate_local_keys
from airflow_compass.opencompass.configs.model_draft import ModelDraft
from airflow_compass.opencompass.configs.sections import ConfigSection
from airflow_compass.opencompass.configs.think_markers import strips_reasoning, take_markers
from airflow_compass.opencompass.configs.values import resolve_path, without_blanks
from airflow_compass.records import Access
from airflow_compass.spec.loading import CONFIG_CONNECTION

_BACKEND_OF_CLASS = {
    **{name: local.engine.backend for name, local in LOCAL_CLASSES.items()},
    **{name: api.backend for name, api in API_CLASSES.items()},
}


def translate_model(config: Any, where: str, file: Path | None, notices: list[str]) -> dict[str, Any]:
    """Return a config's model as a spec's. Its secrets stay in the file, to which its `conn_id` then points.

    Args:
        config: The model's dict.
        where: Its file and place, with which its errors start.
        file: The config that holds it, if one does.
        notices: Gets a warning for each thing that is done differently here.
    """
    model = _read_model(config, where)
    notices += model.notices
    if model.access:
        model.spec["conn_id"] = f"{CONFIG_CONNECTION}{file}#{model.spec['name']}"
    if file and model.class_name in LOCAL_CLASSES:
        for key in ("model", "adapter", "tokenizer"):
            # What is no folder is a Hub id.
            if model.spec[key] and Path(folder := resolve_path(model.spec[key], file.parent)).exists():
                model.spec[key] = folder
    return without_blanks(
        model.spec | {"generation": without_blanks(model.generation), "options": without_blanks(model.options)}
    )


def model_access(config: Any, where: str) -> Access | None:
    """Return the secrets that a config's model holds, if any."""
    return _read_model(config, where).access


def model_name(config: Any) -> str:
    """Return OpenCompass's label for a model: its `abbr`, or else its type and the end of its path."""
    if config.get("abbr"):
        return str(config["abbr"])
    path_end = "_".join(Path(str(config.get("path") or "")).parts[-2:])
    return f"{config.get('type')}_{path_end}".replace("/", "_")


def _read_model(config: Any, where: str) -> ModelDraft:
    section = ConfigSection(config, where)
    name, class_name = model_name(config or {}), section.take_type()
    section.where += f" ({name})"
    if class_name not in _BACKEND_OF_CLASS:
        raise section.error(
            f"the model type {class_name!r} is not supported. Use one of {abridged(_BACKEND_OF_CLASS, 20)}. "
            "Most other vendors also serve OpenAI's API, or can be reached through LiteLLMAPI."
        )
    path = section.take("path")
    if not path:
        raise section.error("it needs a 'path': a Hub id, a folder or the API's name for the model.")

    model = ModelDraft(
        section, class_name, spec={"name": name, "backend": _BACKEND_OF_CLASS[class_name], "model": path}
    )
    _translate_common_keys(model)
    if class_name in LOCAL_CLASSES:
        translate_local_keys(model)
    else:
        translate_api_keys(model)
    section.reject_rest()
    return model


def _translate_common_keys(model: ModelDraft) -> None:
    config = model.config
    config.ignore("abbr", "summarizer_abbr", "verbose")
    model.generation["max_tokens"] = config.take("max_out_len")
    postprocessor = config.take_section("pred_postprocessor")
    postprocessor_type = postprocessor.take_type()
    if strips_reasoning(postprocessor_type):
        model.spec["reasoning"] = take_markers(postprocessor)
    elif postprocessor_type:
        raise config.error(
            f"the pred_postprocessor {postprocessor_type} is not supported. Do its work in a scorer function."
        )
    postprocessor.reject_rest("Give the pred_postprocessor a type.")
    truncation_mode, drops_middle = config.take("mode", "none"), config.take("drop_middle")
    if truncation_mode != "none" or drops_middle:
        model.notify("a prompt that is too long is never cut here: it loses its examples, and then fails.")
