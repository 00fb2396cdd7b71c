"""Finding models, datasets and summarizers by name: in the user's folder, and then among the built-in ones."""

import fnmatch
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from airflow_compass.datasets import registry
from airflow_compass.datasets.opencompass_names import usual_names
from airflow_compass.errors import InputError, abridged, nearest
from airflow_compass.opencompass.configs import bundled
from airflow_compass.opencompass.configs.datasets import named_dataset, translate_datasets
from airflow_compass.opencompass.configs.models import translate_model
from airflow_compass.opencompass.configs.running import run_config
from airflow_compass.opencompass.configs.summarizers import read_summarizer
from airflow_compass.opencompass.configs.values import Context, require_list
from airflow_compass.spec.suites import SUITES

log = logging.getLogger(__name__)


def find_models(names: Sequence[str], config_dir: str | Path) -> list[dict[str, Any]]:
    models: list[dict[str, Any]] = []
    notices: list[str] = []
    for name in names:
        own = _files(config_dir, "models")
        found = _match(name, [*own, *bundled.built_in_models()], "model", own)
        file = own.get(found)
        listed = _variable(file, "models") if file else [bundled.built_in_model(found)]
        for position, values in enumerate(require_list(listed, f"{file}: models")):
            model = translate_model(values, f"{file or found}, models[{position}]", file, notices)
            if not file:
                # A built-in model is greedy by our default. The user has not asked for greedy repeats.
                model.pop("generation", None)
            models.append(model)
    _tell(notices)
    return models


def find_datasets(names: Sequence[str], config_dir: str | Path) -> list[dict[str, Any]]:
    """A name may also be that of a catalog entry, a suite or a bridge's dataset."""
    datasets: list[dict[str, Any]] = []
    notices: list[str] = []
    own, catalog = _files(config_dir, "datasets", "dataset_collections"), registry.names()
    for given in names:
        name, _, ending = given.partition("/")
        if ":" in name:
            datasets.append(named_dataset(given, Path.cwd()))
            continue
        found = _match(name, [*own, *catalog, *SUITES, *usual_names()], "dataset", own)
        if file := own.get(found):
            context = Context(file.parent, notices)
            datasets += translate_datasets(_datasets_in(file, ending), f"{file}, datasets", context)
            if context.judge:
                raise InputError(f"{file} needs a judge, which --datasets cannot name. Import it in a config.")
        elif ending:
            raise InputError(f"{given}: only a file in {config_dir} has variables to choose from. Use {name}.")
        elif found in catalog or found in SUITES:
            datasets.append({"name" if found in catalog else "suite": found})
        else:
            datasets += translate_datasets(bundled.usual_datasets(found), found, Context(Path.cwd()))
    _tell(notices)
    return datasets


def find_summarizer(name: str, config_dir: str | Path) -> dict[str, Any] | None:
    """`name` is a file's, or file/variable. None stands for the default table."""
    name, _, variable = name.partition("/")
    own = _files(config_dir, "summarizers")
    found = _match(name, [*own, "example"], "summarizer", own)
    if file := own.get(found):
        variable = variable or "summarizer"
        usual = ({"name": config.removesuffix("_gen"), "from": config} for config in usual_names())
        return read_summarizer(_variable(file, variable), f"{file}, {variable}", usual)
    bundled.bundled_variables("summarizers", found, ["*"])
    return None


def _files(config_dir: str | Path, *kinds: str) -> dict[str, Path]:
    """By path, so that two files of one name are both there."""
    root = Path(config_dir).expanduser().absolute()
    return {str(file): file for kind in kinds for file in sorted((root / kind).rglob("*.py"))}


def _match(name: str, known: Iterable[str], kind: str, own: dict[str, Path]) -> str:
    """The first that fits. Without one, the name itself, which the built-in ones may yet know or refuse."""
    name = name.removesuffix(".py")
    stems = {candidate: own[candidate].stem if candidate in own else candidate for candidate in known}
    fitting = [key for key, stem in stems.items() if fnmatch.fnmatchcase(stem.casefold(), name.casefold())]
    namesakes = [key for key in fitting if key in own and stems[key].casefold() == stems[fitting[0]].casefold()]
    if len(namesakes) > 1:
        raise InputError(f"The {kind} {name!r} could be any of {abridged(namesakes)}. Rename all but one.")
    if len(fitting) > 1:
        log.warning("Several %ss match %r, and the first is used: %s.", kind, name, abridged(fitting))
    if not fitting and (close := nearest(name, (file.stem for file in own.values()), cutoff=0.9)):
        log.warning("No file matches the %s %r. Did you mean %r?", kind, name, close)
    return fitting[0] if fitting else name


def _variable(file: Path, name: str) -> Any:
    variables = run_config(file)
    if name not in variables:
        raise InputError(f"{file} must define the variable {name!r}.")
    return variables[name]


def _datasets_in(file: Path, ending: str) -> list[Any]:
    ending = ending or "_datasets"
    lists = [require_list(own, f"{file}: {name}") for name, own in run_config(file).items() if name.endswith(ending)]
    if not any(lists):
        raise InputError(f"{file} has no datasets in a variable whose name ends in {ending!r}.")
    return [dataset for own in lists for dataset in own]


def _tell(notices: Iterable[str]) -> None:
    for notice in notices:
        log.warning("%s", notice)
