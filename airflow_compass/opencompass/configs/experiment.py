"""Translating a whole config into a spec, and into the settings that a spec has no place for."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_compass.errors import InputError, abridged
from airflow_compass.opencompass.configs.context import TranslationContext
from airflow_compass.opencompass.configs.datasets import translate_chatml_dataset, translate_datasets
from airflow_compass.opencompass.configs.execution import execute_config
from airflow_compass.opencompass.configs.models import model_access, model_name, translate_model
from airflow_compass.opencompass.configs.sections import ConfigSection
from airflow_compass.opencompass.configs.summarizers import translate_summarizer
from airflow_compass.opencompass.configs.think_markers import differing_markers, with_dataset_markers
from airflow_compass.opencompass.configs.values import require_list, to_plain, without_blanks
from airflow_compass.records import Access
from airflow_compass.spec.loading import CONFIG_CONNECTION

_RUNNERS = {
    "LocalRunner": "local",
    "LocalAPIRunner": "local",
    "DLCRunner": "dlc",
    "SlurmRunner": "slurm",
    "SlurmSequentialRunner": "slurm",
}
_PARTITIONERS = ("NaivePartitioner", "NumWorkerPartitioner", "SizePartitioner")
_TASKS = ("OpenICLInferTask", "OpenICLInferConcurrentTask", "OpenICLEvalTask", "OpenICLEvalWatchTask")
_DEFAULT_WORKERS = 8
_COMBINATIONS = "model_dataset_combinations"
_JUDGE_NAME = "judge"

_SpecItems = list[dict[str, Any]]


@dataclass(frozen=True)
class Experiment:
    """What a config asks for, in our terms."""

    spec: dict[str, Any]
    """It holds no key, and its datasets' paths are absolute."""
    summarizer: dict[str, Any] | None = None
    station_path: str | None = None
    lark_bot_url: str | None = field(default=None, repr=False)
    runner: dict[str, Any] | None = field(default=None, repr=False)
    """The keys of the inference's runner, with a `type` of local, slurm or dlc."""
    notices: list[str] = field(default_factory=list)
    """Warnings for the user, about what is done differently here."""


def load_config(path: str | Path) -> Experiment:
    """Run a config file and translate it.

    Raises:
        InputError: The file cannot be run, or it has a setting that would change a result and is not supported.
    """
    file = Path(path).expanduser().absolute()
    variables = execute_config(file)
    context = TranslationContext(file.parent)
    models, datasets = _translate_models_and_datasets(variables, file, context)
    spec = {"work_dir": to_plain(variables.get("work_dir")), "models": models, "datasets": datasets}
    if context.judge:
        judge = translate_model({**context.judge, "abbr": _JUDGE_NAME}, f"{file}, judge_cfg", file, context.notices)
        spec["judge"] = _sending_turns(judge)
    spec["outputs"] = _translate_partitioner(variables.get("infer"), f"{file}, infer")
    summarizer = translate_summarizer(variables.get("summarizer"), f"{file}, summarizer", datasets)

    infer_runner = _translate_runner(variables.get("infer"), f"{file}, infer")
    eval_runner = _translate_runner(variables.get("eval"), f"{file}, eval")
    infer_runner_type = infer_runner["type"] if infer_runner else "local"
    if eval_runner and eval_runner["type"] != infer_runner_type:
        context.notices.append(f"{file}: the runner of eval is not used. A shard is scored where it is inferred.")
    return Experiment(
        spec=without_blanks(spec),
        summarizer=summarizer,
        station_path=to_plain(variables.get("station_path")),
        lark_bot_url=to_plain(variables.get("lark_bot_url")),
        runner=infer_runner,
        notices=context.notices,
    )


def access_in_config(conn_id: str) -> Access:
    """Return the secrets of the model that a `conn_id` of the form config:FILE#NAME points to.

    The config is run again for them, so that no spec or plan has to hold a key.
    """
    path, _, name = conn_id.removeprefix(CONFIG_CONNECTION).rpartition("#")
    file = Path(path)
    variables = execute_config(file)
    combinations = variables.get(_COMBINATIONS) or [variables]
    models = [model for combination in combinations for model in combination.get("models") or ()]
    if name == _JUDGE_NAME:
        # The judge may be named deep inside any dataset's evaluator.
        context = TranslationContext(file.parent)
        _translate_models_and_datasets(variables, file, context)
        if context.judge:
            models.append({**context.judge, "abbr": _JUDGE_NAME})
    for model in models:
        if model_name(model) == name and (access := model_access(model, path)):
            return access
    raise InputError(f"{path} holds no key for the model {name!r} any more. Put it back, or plan again.")


def _translate_models_and_datasets(
    variables: Mapping[str, Any], file: Path, context: TranslationContext
) -> tuple[_SpecItems, _SpecItems]:
    combinations = require_list(variables.get(_COMBINATIONS) or [], f"{file}: {_COMBINATIONS}")
    if combinations and variables.get("chatml_datasets"):
        raise InputError(f"{file}: chatml_datasets does not go with {_COMBINATIONS}. Give them a config of their own.")
    for judge in require_list(variables.get("judge_models") or [], f"{file}: judge_models"):
        context.set_judge(judge, ConfigSection(judge, f"{file}, judge_models"))
    if combinations:
        models, datasets = _translate_combinations(combinations, file, context)
    else:
        models, datasets = _translate_combination(variables, str(file), file, context)
    return _with_turns_where_needed(models, datasets, file, context.turn_by_turn_datasets), datasets


def _translate_combinations(
    combinations: Sequence[Any], file: Path, context: TranslationContext
) -> tuple[_SpecItems, _SpecItems]:
    """Return each model and dataset once. Each model lists the datasets with which it is combined."""
    all_models: _SpecItems = []
    all_datasets: _SpecItems = []
    datasets_of_model: dict[str, list[str]] = defaultdict(list)
    for position, combination in enumerate(combinations):
        models, datasets = _translate_combination(combination, f"{file}, {_COMBINATIONS}[{position}]", file, context)
        for model in models:
            earlier = next((other for other in all_models if other["name"] == model["name"]), model)
            if earlier.get("reasoning") != model.get("reasoning"):
                raise differing_markers(model["name"], f"{file}, {_COMBINATIONS}[{position}]")
            datasets_of_model[model["name"]] += [dataset["name"] for dataset in datasets]
        all_models += [model for model in models if model not in all_models]
        all_datasets += [dataset for dataset in datasets if dataset not in all_datasets]
    all_models = [model | {"datasets": list(dict.fromkeys(datasets_of_model[model["name"]]))} for model in all_models]
    return all_models, all_datasets


def _translate_combination(
    combination: Any, where: str, file: Path, context: TranslationContext
) -> tuple[_SpecItems, _SpecItems]:
    """Translate the `models` and `datasets` of one combination, or of the config as a whole."""
    variables = combination if isinstance(combination, Mapping) else {}
    model_configs, dataset_configs, chatml_configs = (
        require_list(variables.get(key) or [], f"{where}: {key}") for key in ("models", "datasets", "chatml_datasets")
    )
    if not model_configs:
        raise InputError(f"{where}: it needs a list named models, with at least one item.")
    if not dataset_configs and not chatml_configs:
        raise InputError(f"{where}: it needs a list named datasets, with at least one item.")
    models = [
        translate_model(config, f"{where}, models[{position}]", file, context.notices)
        for position, config in enumerate(model_configs)
    ]
    datasets = translate_datasets(dataset_configs, f"{where}, datasets", context)
    for position, config in enumerate(chatml_configs):
        datasets.append(translate_chatml_dataset(config, f"{where}, chatml_datasets[{position}]", context))
    models = [with_dataset_markers(model, context.markers, where) for model in models]
    context.markers.clear()
    return models, datasets


def _with_turns_where_needed(
    models: _SpecItems, datasets: _SpecItems, file: Path, turn_by_turn: Sequence[str]
) -> _SpecItems:
    """Return the models as they must be for the datasets that are sent turn by turn.

    Here a model flattens either all of its prompts or none, so it cannot treat two datasets differently.
    """
    models_sending_turns = [_sending_turns(model) for model in models]
    if not turn_by_turn or models_sending_turns == models:
        return models
    if any("path" in dataset and dataset["name"] not in turn_by_turn for dataset in datasets):
        raise InputError(
            f"{file}: a model without a meta_template gets its prompts as one message, but {abridged(turn_by_turn)} "
            "must be sent turn by turn. Give the model a meta_template, or those datasets a config of their own."
        )
    return models_sending_turns


def _sending_turns(model: dict[str, Any]) -> dict[str, Any]:
    """Return the model without the option that flattens its prompts into one message."""
    options = {key: value for key, value in model.get("options", {}).items() if key != "one_message"}
    return without_blanks(model | {"options": options})


def _translate_partitioner(stage: Any, where: str) -> dict[str, Any]:
    """Return the spec's `outputs`. The partitioner decides only into how many files the predictions are cut."""
    partitioner = ConfigSection(stage, where).take_section("partitioner")
    if partitioner.take_type() != "NumWorkerPartitioner":
        return {}
    return {"parts": partitioner.take("num_split") or partitioner.take("num_worker", _DEFAULT_WORKERS)}


def _translate_runner(stage: Any, where: str) -> dict[str, Any] | None:
    """Return the keys of the runner in `infer` or `eval`, or None if it names none."""
    section = ConfigSection(stage, where)
    partitioner_class = section.take_section("partitioner").take_type()
    runner = section.take_section("runner")
    section.reject_rest()
    task_class = runner.take_section("task").take_type()
    runner_class = runner.take_type()
    for class_name, supported in ((partitioner_class, _PARTITIONERS), (task_class, _TASKS), (runner_class, _RUNNERS)):
        if class_name and class_name not in supported:
            raise section.error(f"{class_name} is not supported. Use one of {', '.join(supported)}.")
    return {"type": _RUNNERS[runner_class], **runner.take_rest()} if runner_class else None
