"""Planning what a judge adds to a run. Who judges, and against whom, is part of a dataset's protocol."""

from collections.abc import Mapping, Sequence

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, abridged, suggest
from airflow_compass.records import Decoding, PlannedDataset, PlannedModel
from airflow_compass.spec import Generation, ModelSpec, Spec

_JUDGE_TOKENS = 2048


def check_judging(spec: Spec, datasets: Mapping[str, PlannedDataset]) -> None:
    models = {model.name: model for model in spec.models}
    for name, dataset in datasets.items():
        if dataset.judged and spec.judge is None:
            raise InputError(
                f"Dataset {name!r} is scored by a judge, but the spec names none. "
                "Add one, such as judge: {backend: openai, model: NAME}, or give the dataset another scorer."
            )
        if (baseline := dataset.baseline) and baseline not in models:
            raise InputError(f"Dataset {name!r}: its baseline {baseline!r} is no model. {suggest(baseline, models)}")
        if baseline and (models[baseline].optional or name not in (models[baseline].datasets or [name])):
            raise InputError(f"Dataset {name!r}: its baseline {baseline!r} must run on it, and not be optional.")
        if dataset.judged and spec.judge and spec.judge.backend == "recorded":
            judged = [model for model in spec.models if name in (model.datasets or [name]) and model.name != baseline]
            _require_recorded_replies(name, judged)


def _require_recorded_replies(dataset: str, judged: Sequence[ModelSpec]) -> None:
    """A recorded verdict does not read the reply, so it holds only for the one that it was given on."""
    where = f"Dataset {dataset!r}: a recorded judge's verdicts are about one model's recorded replies"
    if len(judged) > 1:
        raise InputError(
            f"{where}, but {abridged(model.name for model in judged)} would share them. "
            "Evaluate each model in a spec of its own, with its own file of verdicts."
        )
    if judged and judged[0].backend != "recorded":
        raise InputError(
            f"{where}, but {judged[0].name!r} is asked anew. Give it the backend recorded, with the replies that "
            "were judged, as compass samples prints them."
        )


def with_generation(judge: PlannedModel) -> PlannedModel:
    most = min(_JUDGE_TOKENS, judge.window // 4) if judge.window else _JUDGE_TOKENS
    generation = Generation(max_tokens=most).then(judge.spec.generation)
    return judge.model_copy(update={"spec": judge.spec.model_copy(update={"generation": generation})})


def as_judged(dataset: PlannedDataset, judge: PlannedModel | None, baseline: object) -> PlannedDataset:
    """`baseline` is all that decides the baseline model's replies."""
    if not (dataset.judged and judge):
        return dataset
    who = (judge.fingerprint, Decoding.of(judge.spec.generation).digest, baseline)
    subsets = [own.model_copy(update={"protocol": digest(own.protocol, *who)}) for own in dataset.subsets]
    return dataset.model_copy(update={"protocol": digest(dataset.protocol, *who), "subsets": subsets})
