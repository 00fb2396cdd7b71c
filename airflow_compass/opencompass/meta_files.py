"""OpenCompass's .meta.json, beside a file that a spec of ours names."""

import logging

from airflow_compass.opencompass.custom_datasets import custom_dataset, read_meta
from airflow_compass.spec import DatasetSpec, Spec
from airflow_compass.spec.validation import validate

log = logging.getLogger(__name__)

_PROMPT = ("prompt", "base_cue")
# The keys of a spec that each of the file's decides. The others keep our defaults, and not OpenCompass's.
_DECIDES = {
    "data_type": ("choices",),
    "options": ("choices",),
    "output_column": ("answer",),
    "infer_method": ("method",),
    "human_prompt": _PROMPT,
    "bot_prompt": _PROMPT,
    "template": _PROMPT,
    "evaluator": ("scorer",),
    "evaluator_kwargs": ("scorer",),
    "test_range": ("first",),
    "n": ("repeats",),
    "k": ("k",),
    "encoding": ("encoding",),
    "sheet": ("sheet",),
}


def with_meta_files(spec: Spec) -> Spec:
    return spec.model_copy(update={"datasets": [_completed(dataset) for dataset in spec.datasets]})


def _completed(dataset: DatasetSpec) -> DatasetSpec:
    if not (dataset.path and dataset.meta and (meta := read_meta({"path": dataset.path}))):
        return dataset
    method = dataset.method and ("gen" if dataset.method == "gen" else "ppl")
    given = {"encoding": dataset.encoding, "sheet": dataset.sheet, "output_column": dataset.answer}
    whole = custom_dataset({"path": dataset.path, "infer_method": method, **given})
    own = dataset.model_dump(exclude_defaults=True)
    decided = {key for stated in meta for key in _DECIDES.get(stated, ())} - {*own, *_PROMPT * ("prompt" in own)}
    if dataset.limit:
        decided.discard("first")
    if meta.get("data_type") == "circular-mcq" and "scorer" not in own:
        decided.add("scorer")
    taken = {key: value for key, value in whole.items() if key in decided}
    file = f"{dataset.path}.meta.json"
    if taken:
        log.warning("Dataset %r takes %s from %s.", dataset.name, ", ".join(taken), file)
    return validate(DatasetSpec, taken | own | {"meta": False}, file)
