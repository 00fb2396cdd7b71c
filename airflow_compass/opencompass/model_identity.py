"""Telling which model answered OpenCompass, from its configs and its replies."""

import ast
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from airflow_compass.opencompass.prediction_replies import ORIGIN
from airflow_compass.records import PlannedModel
from airflow_compass.spec import ModelSpec


def model_from_replies(spec: ModelSpec, replies_digest: str) -> PlannedModel:
    """Return a model whose identity is its replies, since OpenCompass does not say which weights answered."""
    return PlannedModel(
        # A revision in the spec says nothing of the weights that answered OpenCompass.
        spec=spec.model_copy(update={"revision": None}),
        ingredients={ORIGIN: replies_digest},
        source=f"{spec.model}, as run by OpenCompass",
        reuse="never",
        methods=["gen", "loglikelihood", "ppl"],
        sees_images=True,
    )


def model_from_config(spec: ModelSpec, config: Mapping[str, Any]) -> PlannedModel:
    """Return the spec's model, with the path, server and revision that OpenCompass noted in place of the spec's."""
    revision, model_kwargs = config.get("revision"), config.get("model_kwargs")
    if not revision and isinstance(model_kwargs, Mapping):
        revision = model_kwargs.get("revision")
    changes = {"revision": str(revision) if revision else None}
    path, server = config.get("path"), config.get("openai_api_base")
    # A config's relative folder has been made absolute since.
    if isinstance(path, str) and not (spec.model.startswith("/") and Path(spec.model).match(path)):
        changes["model"] = path
    if isinstance(server, str) and spec.base_url:
        changes["base_url"] = base_url_of(server)
    spec = spec.model_copy(update=changes)
    return PlannedModel(spec=spec, ingredients={}, source=f"{spec.model}, as run by OpenCompass")


def base_url_of(url: str) -> str:
    """Return a server's base URL. OpenCompass may name it by the URL of its chat endpoint."""
    return url.rstrip("/").removesuffix("/chat/completions")


def models_in_snapshot(source: bytes) -> Iterator[dict[str, Any]]:
    """Yield the literal keys of each model in the copy of its config that OpenCompass leaves. Nothing is run."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for statement in tree.body:
        match statement:
            case ast.Assign(targets=[ast.Name(id="models"), *_], value=ast.List(elts=items) | ast.Tuple(elts=items)):
                yield from (_literal_arguments(item) for item in items if isinstance(item, ast.Call))


def _literal_arguments(call: ast.Call) -> dict[str, Any]:
    return {
        keyword.arg: keyword.value.value
        for keyword in call.keywords
        if keyword.arg and isinstance(keyword.value, ast.Constant)
    }
