"""Finding models, datasets and summarizers by name: in the user's folder, and then among the built-in ones."""

import fnmatch
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from airflow_compass.datasets import registry
from airflow_compass.datasets.opencompass_names import usual_names
from airflow_compass.errors import InputError, abridged, nearest
from airflow_compass.opencompass.configs.bundled import (
    built_in_datasets,
    built_in_model,
    built_in_models,
    summarizer_variables,
)
from airflow_compass.opencompass.configs.context import TranslationContext
from airflow_compass.opencompass.configs.datasets import translate_dataset_name, translate_datasets
from airflow_compass.opencompass.configs.execution import execute_config
from airflow_compass.opencompass.configs.models import translate_model
from airflow_compass.opencompass.configs.summarizers import translate_summarizer
from airflow_compass.opencompass.configs.values import require_list
from airflow_compass.spec.suites import SUITES

log = logging.getLogger(__name__)


def find_models(names: Sequence[str], config_dir: str | Path) -> list[dict[str, Any]]:
    """Return the spec's models for the names given to --models."""
    files = _config_files(config_dir, "models")
    models = []
    notices: list[str] = []
    for name in names:
        match = _first_match(name, files, built_in_models(), "model")
        if isinstance(match, Path):
            for position, config in enumerate(require_list(_read_variable(match, "models"), f"{match}: models")):
                models.append(translate_model(config, f"{match}, models[{position}]", match, notices))
        else:
            model = translate_model(built_in_model(match), f"{match}, models[0]", None, notices)
            # A built-in model is greedy by our default. The user has not asked for greedy repeats.
            model.pop("generation", None)
            models.append(model)
    _warn(notices)
    return models


def find_datasets(names: Sequence[str], config_dir: str | Path) -> list[dict[str, Any]]:
    """Return the spec's datasets for the names given to --datasets.

    A name may be that of a config, a catalog entry, a suite or a bridge's dataset. FILE/SUFFIX takes from a file the
    variables whose names end in SUFFIX.
    """
    files = _config_files(config_dir, "datasets", "dataset_collections")
    catalog = registry.names()
    datasets = []
    notices: list[str] = []
    for argument in names:
        name, _, suffix = argument.partition("/")
        if ":" in name:
            datasets.append(translate_dataset_name(argument, Path.cwd()))
            continue
        match = _first_match(name, files, [*catalog, *SUITES, *usual_names()], "dataset")
        if isinstance(match, Path):
            datasets += _datasets_in_file(match, suffix or "_datasets", notices)
        elif suffix:
            raise InputError(f"{argument}: only a file in {config_dir} has variables to choose from. Use {name}.")
        elif match in catalog:
            datasets.append({"name": match})
        elif match in SUITES:
            datasets.append({"suite": match})
        else:
            datasets += translate_datasets(built_in_datasets(match), match, TranslationContext(Path.cwd()))
    _warn(notices)
    return datasets


def find_summarizer(name: str, config_dir: str | Path) -> dict[str, Any] | None:
    """Return the summarizer that --summarizer names as FILE or FILE/VARIABLE. None stands for the default table."""
    name, _, variable = name.partition("/")
    match = _first_match(name, _config_files(config_dir, "summarizers"), ["example"], "summarizer")
    if not isinstance(match, Path):
        # Each built-in one comes to the default table, and any other name is refused here.
        summarizer_variables(match, ["*"])
        return None
    variable = variable or "summarizer"
    benchmarks = [{"name": config.removesuffix("_gen"), "from": config} for config in usual_names()]
    return translate_summarizer(_read_variable(match, variable), f"{match}, {variable}", benchmarks)


def _config_files(config_dir: str | Path, *folders: str) -> list[Path]:
    root = Path(config_dir).expanduser().absolute()
    return [file for folder in folders for file in sorted((root / folder).rglob("*.py"))]


def _first_match(pattern: str, files: Sequence[Path], built_in_names: Iterable[str], what: str) -> Path | str:
    """Return the first file, or else the first built-in name, that fits a pattern with wildcards, in any case.

    If none does, the pattern itself is returned: the built-in configs also know variants, such as mmlu_ppl.
    """
    pattern = pattern.removesuffix(".py")

    def fits(name: str) -> bool:
        return fnmatch.fnmatchcase(name.casefold(), pattern.casefold())

    matching_files = [file for file in files if fits(file.stem)]
    namesakes = [str(file) for file in matching_files if file.stem.casefold() == matching_files[0].stem.casefold()]
    if len(namesakes) > 1:
        raise InputError(f"The {what} {pattern!r} could be any of {abridged(namesakes)}. Rename all but one.")
    matches: list[Path | str] = [*matching_files, *filter(fits, dict.fromkeys(built_in_names))]
    if len(matches) > 1:
        log.warning("Several %ss match %r, and the first is used: %s.", what, pattern, abridged(map(str, matches)))
    if matches:
        return matches[0]
    if closest := nearest(pattern, (file.stem for file in files), cutoff=0.9):
        log.warning("No file matches the %s %r. Did you mean %r?", what, pattern, closest)
    return pattern


def _read_variable(file: Path, name: str) -> Any:
    variables = execute_config(file)
    if name not in variables:
        raise InputError(f"{file} must define the variable {name!r}.")
    return variables[name]


def _datasets_in_file(file: Path, suffix: str, notices: list[str]) -> list[dict[str, Any]]:
    configs = []
    for name, value in execute_config(file).items():
        if name.endswith(suffix):
            configs += require_list(value, f"{file}: {name}")
    if not configs:
        raise InputError(f"{file} has no datasets in a variable whose name ends in {suffix!r}.")
    context = TranslationContext(file.parent, notices)
    datasets = translate_datasets(configs, f"{file}, datasets", context)
    if context.judge:
        raise InputError(f"{file} needs a judge, which --datasets cannot name. Import it in a config.")
    if context.markers:
        raise InputError(
            f"{file} sets think_start_token or think_end_token, which --datasets cannot give to the models. "
            "Import it in a config."
        )
    return datasets


def _warn(notices: Iterable[str]) -> None:
    for notice in notices:
        log.warning("%s", notice)
