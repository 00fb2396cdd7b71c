"""A spec from wherever Airflow and Python callers take one, which may be an OpenCompass config."""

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
    if not isinstance(source, str | os.PathLike) or Path(source).suffix != ".py":
        return load_spec(source, folder=dag_folder, models=models)
    file = (dag_folder or Path()).absolute() / Path(source).expanduser()
    experiment = load_config(file)
    own = without_blanks({"summarizer": experiment.summarizer, "station": experiment.station_path})
    spec = experiment.spec | {"outputs": experiment.spec.get("outputs", {}) | own}
    unused = {"runner": experiment.runner, "lark_bot_url": experiment.lark_bot_url}
    # A worker has no current folder to speak of, and results do not belong among the DAGs.
    if dag_folder and not _is_absolute(spec.get("work_dir", "/")):
        unused["relative work_dir"] = spec.pop("work_dir")
    notices = [f"{file}: its {name} is used only by compass run." for name, value in unused.items() if value]
    for notice in (*experiment.notices, *notices):
        log.warning("%s", notice)
    return load_spec(spec, folder=dag_folder, models=models, name=str(file))


def _is_absolute(location: str) -> bool:
    return "://" in location or Path(location).expanduser().is_absolute()
