"""Loading the `spec` of an operator or of `airflow_compass.run`, which may be an OpenCompass config."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from airflow_compass.opencompass.configs.experiment import load_config
from airflow_compass.opencompass.configs.values import without_blanks
from airflow_compass.spec import Spec, SpecSource, load_spec

log = logging.getLogger(__name__)


def load_spec_or_config(
    source: SpecSource, *, dag_folder: Path | None = None, models: Sequence[Mapping[str, Any]] = ()
) -> Spec:
    """Load a spec, or translate a .py file as a config. It warns of a config's settings that only `compass run` uses.

    Args:
        source: A spec as a file, a dict or a `Spec`, or the path of a config.
        dag_folder: Under Airflow, the folder at which a relative path starts.
        models: Models that are merged into the spec's, by name.
    """
    if not isinstance(source, str | os.PathLike) or Path(source).suffix != ".py":
        return load_spec(source, folder=dag_folder, models=models)
    file = (dag_folder or Path()).absolute() / Path(source).expanduser()
    experiment = load_config(file)
    outputs = without_blanks({"summarizer": experiment.summarizer, "station": experiment.station_path})
    spec = experiment.spec | {"outputs": experiment.spec.get("outputs", {}) | outputs}

    unused = {"runner": experiment.runner, "lark_bot_url": experiment.lark_bot_url}
    # A worker has no current folder to speak of, and results do not belong among the DAGs.
    if dag_folder and "work_dir" in spec and not _is_absolute(spec["work_dir"]):
        unused["relative work_dir"] = spec.pop("work_dir")
    for notice in experiment.notices:
        log.warning("%s", notice)
    for setting, value in unused.items():
        if value:
            log.warning("%s: its %s is used only by compass run.", file, setting)
    return load_spec(spec, folder=dag_folder, models=models, name=str(file))


def _is_absolute(location: str) -> bool:
    return "://" in location or Path(location).expanduser().is_absolute()
