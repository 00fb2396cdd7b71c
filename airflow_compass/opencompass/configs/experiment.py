"""A whole config, as a spec and the settings that a spec has no place for."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_compass.errors import InputError, abridged
from airflow_compass.opencompass.configs.datasets import chatml_dataset, translate_datasets
from airflow_compass.opencompass.configs.evaluators import name_judge
from airflow_compass.opencompass.configs.models import model_name, read_model, translate_model
from airflow_compass.opencompass.configs.running import run_config
from airflow_compass.opencompass.configs.summarizers import read_summarizer
from airflow_compass.opencompass.configs.values import Context, Keys, plain, require_list, without_blanks
from airflow_compass.records import Access
from airflow_compass.spec.loading import CONFIG_CONNECTION

_RUNNERS = {"LocalRunner": "local", "LocalAPIRunner": "local", "DLCRunner": "dlc"}
_RUNNERS |= {"SlurmRunner": "slurm", "SlurmSequentialRunner": "slurm"}
_PARTITIONERS = ("", "NaivePartitioner", "NumWorkerPartitioner", "SizePartitioner")
_TASKS = ("", "OpenICLInferTask", "OpenICLInferConcurrentTask", "OpenICLEvalTask", "OpenICLEvalWatchTask")
_COMBINATIONS = "model_dataset_combinations"
_JUDGE = "judge"


@dataclass(frozen=True)
class Experiment:
    spec: dict[str, Any]
    """It holds no key, and its datasets' paths are absolute."""
    summarizer: dict[str, Any] | None = None
    station_path: str | None = None
    lark_bot_url: str | None = field(default=None, repr=False)
    runner: dict[str, Any] | None = field(default=None, repr=False)
    """The keys of the inference's runner, with a `type` of local, slurm or dlc."""
    notices: list[str] = field(default_factory=list)


def load_config(path: str | Path) -> Experiment:
    file = Path(path).expanduser().absolute()
    variables = run_config(file)
    context = Context(file.parent)
    spec = {"work_dir": plain(variables.get("work_dir")), **_models_and_datasets(variables, file, context)}
    notices = context.notices
    if context.judge:
        judge = {**context.judge, "abbr": _JUDGE}
        spec["judge"] = _with_turns(translate_model(judge, f"{file}, judge_cfg", file, notices))
    spec["outputs"] = _parts(variables.get("infer"), f"{file}, infer")
    summarizer = read_summarizer(variables.get("summarizer"), f"{file}, summarizer", spec["datasets"])
    runner, scoring_runner = (_runner(variables.get(stage), f"{file}, {stage}") for stage in ("infer", "eval"))
    if scoring_runner and scoring_runner["type"] != (runner or {"type": "local"})["type"]:
        notices.append(f"{file}: the runner of eval is not used. A shard is scored where it is inferred.")
    station, lark = (plain(variables.get(name)) for name in ("station_path", "lark_bot_url"))
    return Experiment(without_blanks(spec), summarizer, station, lark, runner, notices)


def access_in_config(conn_id: str) -> Access:
    """The secrets of the model that a `conn_id` of the form config:FILE#NAME points to."""
    path, _, name = conn_id.removeprefix(CONFIG_CONNECTION).rpartition("#")
    variables, context = run_config(Path(path)), Context(Path(path).parent)
    models = [own for part in variables.get(_COMBINATIONS) or [variables] for own in part.get("models") or ()]
    if name == _JUDGE:
        _models_and_datasets(variables, Path(path), context)
        models += [{**context.judge, "abbr": _JUDGE}] if context.judge else []
    for values in models:
        if model_name(values) == name and (access := read_model(values, path, []).access):
            return access
    raise InputError(f"{path} holds no key for the model {name!r} any more. Put it back, or plan again.")


def _models_and_datasets(variables: Mapping[str, Any], file: Path, context: Context) -> dict[str, Any]:
    combinations = require_list(variables.get(_COMBINATIONS) or [], f"{file}: {_COMBINATIONS}")
    parts = [(own, f"{file}, {_COMBINATIONS}[{at}]") for at, own in enumerate(combinations)]
    if combinations and variables.get("chatml_datasets"):
        raise InputError(f"{file}: chatml_datasets does not go with {_COMBINATIONS}. Give them a config of their own.")
    for judge in require_list(variables.get("judge_models") or [], f"{file}: judge_models"):
        name_judge(judge, Keys(judge, f"{file}, judge_models"), context)
    models: list[dict[str, Any]] = []
    datasets: list[dict[str, Any]] = []
    runs_on: dict[str, list[str]] = {}
    for part, where in parts or [(variables, str(file))]:
        own_models, own_datasets = _combination(part, where, file, context)
        for model in own_models:
            runs_on.setdefault(model["name"], []).extend(dataset["name"] for dataset in own_datasets)
        models += [own for own in own_models if own not in models]
        datasets += [own for own in own_datasets if own not in datasets]
    if combinations:
        models = [model | {"datasets": list(dict.fromkeys(runs_on[model["name"]]))} for model in models]
    if context.raw and not any("path" in own and own["name"] not in context.raw for own in datasets):
        models = list(map(_with_turns, models))
    elif context.raw and any(model != _with_turns(model) for model in models):
        raise InputError(
            f"{file}: a model without a meta_template gets its prompts as one message, but {abridged(context.raw)} "
            "must be sent turn by turn. Give the model a meta_template, or those datasets a config of their own."
        )
    return {"models": models, "datasets": datasets}


def _combination(part: Any, where: str, file: Path, context: Context) -> tuple[list[Any], list[Any]]:
    given = part if isinstance(part, Mapping) else {}
    models, datasets, chats = (
        require_list(given.get(key) or [], f"{where}: {key}") for key in ("models", "datasets", "chatml_datasets")
    )
    for key, listed in (("models", models), ("datasets", datasets + chats)):
        if not listed:
            raise InputError(f"{where}: it needs a list named {key}, with at least one item.")
    return (
        [translate_model(own, f"{where}, models[{at}]", file, context.notices) for at, own in enumerate(models)],
        translate_datasets(datasets, f"{where}, datasets", context)
        + [chatml_dataset(own, f"{where}, chatml_datasets[{at}]", context) for at, own in enumerate(chats)],
    )


def _with_turns(model: dict[str, Any]) -> dict[str, Any]:
    options = {key: value for key, value in model.get("options", {}).items() if key != "one_message"}
    return without_blanks(model | {"options": options})


def _parts(stage: Any, where: str) -> dict[str, Any]:
    """Its partitioner decides only into how many files the predictions are cut."""
    keys = Keys(stage, where).part("partitioner")
    if keys.kind() != "NumWorkerPartitioner":
        return {}
    return {"parts": keys.take("num_split") or keys.take("num_worker", 8)}


def _runner(stage: Any, where: str) -> dict[str, Any] | None:
    keys = Keys(stage, where)
    partitioner, runner = keys.part("partitioner").kind(), keys.part("runner")
    keys.finish()
    task, kind = runner.part("task").kind(), runner.kind()
    for given, known in ((partitioner, _PARTITIONERS), (task, _TASKS), (kind, ("", *_RUNNERS))):
        if given not in known:
            raise keys.error(f"{given} is not supported. Use one of {', '.join(filter(None, known))}.")
    return {"type": _RUNNERS[kind], **runner.rest()} if kind else None
