"""What to evaluate: from a spec, an OpenCompass config, or the flags alone."""

import logging
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from airflow_compass.cli.run.flags import CUSTOM_DATASET, HUGGING_FACE, warn_unused
from airflow_compass.errors import InputError
from airflow_compass.spec import Spec, load_spec, validate
from airflow_compass.spec.outputs import Outputs
from airflow_compass.store import Location

log = logging.getLogger(__name__)

_DEFAULT_CONFIG_DIR = "configs"
_BY_NAME = ("models", "datasets", "summarizer", "config_dir", "dataset_num_runs")


@dataclass(frozen=True)
class Chosen:
    spec: Spec
    runner: dict[str, Any] = field(default_factory=dict, repr=False)
    lark_url: str | None = field(default=None, repr=False)


def names_nothing(arguments: Namespace) -> bool:
    sources = ("config", "models", "datasets", "hf_path", "custom_dataset_path")
    return not any(getattr(arguments, name) for name in sources)


def choose(arguments: Namespace) -> Chosen:
    chosen = _from_config(arguments) if arguments.config else Chosen(_from_flags(arguments))
    if not arguments.accelerator:
        return chosen
    from airflow_compass.cli.run.hugging_face import accelerated

    return Chosen(accelerated(chosen.spec, arguments.accelerator), chosen.runner, chosen.lark_url)


def outputs_for(arguments: Namespace, given: Outputs) -> Outputs:
    flags = {
        "lengths": arguments.dump_res_length,
        "extract_rate": arguments.dump_extract_rate,
        "repeat_analysis": arguments.analysis_repeat,
        "station": arguments.station_path and str(Location.of(arguments.station_path)),
        "station_overwrite": arguments.station_overwrite,
    }
    keys = given.model_dump(exclude_defaults=True) | {key: value for key, value in flags.items() if value}
    if arguments.dump_eval_details is not None:
        keys["details"] = arguments.dump_eval_details
    if arguments.summarizer and not arguments.config:
        from airflow_compass.opencompass.configs import find_summarizer

        keys["summarizer"] = find_summarizer(arguments.summarizer, _config_dir(arguments)) or {}
    outputs = validate(Outputs, keys, f"The summarizer {arguments.summarizer}" if arguments.summarizer else "outputs")
    for flag in ("read_from_station", "station_overwrite"):
        if getattr(arguments, flag) and not outputs.station:
            raise InputError(f"--{flag.replace('_', '-')} needs --station-path, or a station_path in the config.")
    return outputs


def _from_config(arguments: Namespace) -> Chosen:
    warn_unused(arguments, (*_BY_NAME, *HUGGING_FACE, *CUSTOM_DATASET), f"beside the config {arguments.config}")
    if Path(arguments.config).suffix != ".py":
        return Chosen(load_spec(arguments.config))
    from airflow_compass.opencompass.configs import load_config

    config = load_config(arguments.config)
    for notice in config.notices:
        log.warning("%s", notice)
    own = {"summarizer": config.summarizer, "station": config.station_path}
    outputs = config.spec.get("outputs", {}) | {key: value for key, value in own.items() if value}
    return Chosen(
        load_spec(config.spec | {"outputs": outputs}, name=arguments.config), config.runner or {}, config.lark_bot_url
    )


def _from_flags(arguments: Namespace) -> Spec:
    if not (arguments.datasets or arguments.custom_dataset_path):
        raise InputError("Nothing to evaluate on. Give a CONFIG, --datasets or --custom-dataset-path.")
    if not (arguments.models or arguments.hf_path):
        raise InputError("No model to evaluate. Give a CONFIG, --models or --hf-path.")
    from airflow_compass.cli.run.hugging_face import DEFAULT_MAX_TOKENS, hugging_face_model
    from airflow_compass.opencompass.configs import find_models

    datasets = _datasets(arguments)
    if (runs := arguments.dataset_num_runs or 1) > 1:
        datasets = [dataset | {"repeats": runs, "k": [runs]} for dataset in datasets]
    if arguments.models:
        warn_unused(arguments, HUGGING_FACE, "beside --models")
        return load_spec({"models": find_models(arguments.models, _config_dir(arguments)), "datasets": datasets})
    model = hugging_face_model(arguments)
    if "max_tokens" not in model.get("generation", {}):
        # On the model, the default would also replace the limits that catalog entries come with.
        for dataset in filter(lambda own: "path" in own, datasets):
            dataset["generation"] = {"max_tokens": DEFAULT_MAX_TOKENS, **dataset.get("generation", {})}
    return load_spec({"models": [model], "datasets": datasets})


def _datasets(arguments: Namespace) -> list[dict[str, Any]]:
    from airflow_compass.opencompass.configs import find_datasets
    from airflow_compass.opencompass.custom_datasets import custom_dataset

    if arguments.datasets:
        warn_unused(arguments, CUSTOM_DATASET, "beside --datasets")
        return find_datasets(arguments.datasets, _config_dir(arguments))
    return [custom_dataset({name.removeprefix("custom_dataset_"): getattr(arguments, name) for name in CUSTOM_DATASET})]


def _config_dir(arguments: Namespace) -> str:
    if arguments.config_dir and not Path(arguments.config_dir).expanduser().is_dir():
        log.warning("--config-dir: %s is no folder, so only built-in names are known.", arguments.config_dir)
    return arguments.config_dir or _DEFAULT_CONFIG_DIR
