"""From a file, a dict or a Spec to a checked Spec whose paths are absolute."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_compass.errors import InputError, nearest, suggest
from airflow_compass.redaction import conceal, find_concealed
from airflow_compass.spec.backends import traits_of
from airflow_compass.spec.datasets import DatasetSpec
from airflow_compass.spec.document import Document, read_document
from airflow_compass.spec.models import ModelSpec
from airflow_compass.spec.schema import Spec
from airflow_compass.spec.validation import dotted, validate

SpecSource = str | os.PathLike[str] | Mapping[str, Any] | Spec

CONFIG_CONNECTION = "config:"
"""Starts the `conn_id` of a model whose key stays in its OpenCompass config, and is read from there when needed."""

API_BACKENDS = ("openai", "openai_responses", "anthropic", "gemini", "litellm")


def load_spec(
    source: SpecSource, *, folder: Path | None = None, models: Sequence[Mapping[str, Any]] = (), name: str = "The spec"
) -> Spec:
    """Read a spec, with `models` merged by name into its own.

    Relative paths start at the spec file's folder. `folder` is where a relative `source` starts, and stands in
    for the folder of a spec that has no file, which errors call `name`.
    """
    folder = (folder or Path()).absolute()
    if isinstance(source, Spec):
        document = Document(name, source.model_dump(exclude_unset=True))
    elif isinstance(source, Mapping):
        document = Document(name, source)
    else:
        path = folder / Path(source).expanduser()
        document, folder = read_document(path), path.parent
    if not isinstance(document.data, Mapping):
        raise InputError(f"{document.name}: a spec is a mapping with at least 'models' and 'datasets'.")

    data = conceal(document.data)
    if models:
        data["models"] = _merge_models(data.get("models") or [], conceal(models))
    if place := find_concealed(data):
        raise InputError(
            f"{document.where(place)}: {dotted(place)}: this holds a key or password, which a spec must not. "
            "Put it in an Airflow Connection (conn_id), or name an environment variable (api_key_env)."
        )
    return _anchor(validate(Spec, data, document.where), folder)


def _merge_models(declared: Any, overrides: Any) -> list[Any]:
    for models in (declared, overrides):
        if not isinstance(models, list) or not all(isinstance(model, dict) and "name" in model for model in models):
            raise InputError("models: expected a list of mappings, each with a 'name'.")
    merged = list(declared)
    for override in overrides:
        names = [str(model["name"]) for model in merged]
        name = str(override["name"])
        if name in names:
            merged[names.index(name)] = merge(merged[names.index(name)], override)
        elif "backend" in override:
            merged.append(override)
        else:
            raise InputError(
                f"models=: the spec has no model {name!r}. {suggest(name, names)} To add a model, give its backend."
            )
    return merged


def merge(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: merge(base.get(key), value) for key, value in override.items()}
    return override


def _anchor(spec: Spec, folder: Path) -> Spec:
    return spec.model_copy(
        update={
            "work_dir": _absolute(spec.work_dir, folder),
            "cache_dir": _absolute(spec.cache_dir, folder),
            "outputs": spec.outputs.model_copy(update={"station": _absolute(spec.outputs.station, folder)}),
            "quality": spec.quality.anchored(lambda location: _absolute(location, folder) or location),
            "gates": [gate.anchored(lambda location: _absolute(location, folder) or location) for gate in spec.gates],
            "models": [_anchor_model(model, folder) for model in spec.models],
            "judge": spec.judge and _anchor_model(spec.judge, folder),
            "datasets": [_anchor_dataset(dataset, folder) for dataset in spec.datasets],
        }
    )


def _anchor_model(model: ModelSpec, folder: Path) -> ModelSpec:
    model_is = traits_of(model.backend).model_is
    if model_is == "path":
        return model.model_copy(update={"model": _absolute(model.model, folder)})
    if model_is == "name":
        return model
    sources = {key: getattr(model, key) for key in ("model", "adapter", "tokenizer")}
    return model.model_copy(
        update={key: _absolute(source, folder) for key, source in sources.items() if _is_path(source, folder)}
    )


def _is_path(source: str | None, folder: Path) -> bool:
    """Whether a source names a folder, if perhaps a misspelt one, and not a Hub id."""
    if source is None:
        return False
    if source.startswith((".", "~", "/")) or source.count("/") > 1 or (folder / source).exists():
        return True
    siblings = [config.parent.name for config in (folder / source).parent.glob("*/*config.json")]
    return nearest(Path(source).name, siblings, cutoff=0.8) is not None and "/" not in source


def _anchor_dataset(dataset: DatasetSpec, folder: Path) -> DatasetSpec:
    paths = {"path": _absolute(dataset.path, folder), "examples": _absolute(dataset.examples, folder)}
    if dataset.bridge and dataset.bridge[1].endswith((".py", ".yaml")):
        paths["from_"] = f"{dataset.bridge[0]}:{_absolute(dataset.bridge[1], folder)}"
    return dataset.model_copy(update={**paths, "scorer": _anchor_scorer(dataset.scorer, folder)})


def _anchor_scorer(scorer: Any, folder: Path) -> Any:
    if isinstance(scorer, str) and ".py:" in scorer:
        file, _, function = scorer.rpartition(":")
        return f"{_absolute(file, folder)}:{function}"
    if isinstance(scorer, list):
        return [_anchor_scorer(step, folder) for step in scorer]
    if isinstance(scorer, dict):
        return {key: _anchor_scorer(own, folder) if key in ("cascade", "steps") else own for key, own in scorer.items()}
    return scorer


def _absolute(location: str | None, folder: Path) -> str | None:
    if location is None or "://" in location:
        return location
    return str(folder / Path(location).expanduser())
