"""Running a spec from Python, without a scheduler."""

import os
from typing import Any

from airflow_compass.hooks import access_for
from airflow_compass.opencompass.configs import load_spec_or_config
from airflow_compass.runners.local import LATEST, run_here
from airflow_compass.spec import SpecSource


def run(
    spec: SpecSource, *, work_dir: str | os.PathLike[str] | None = None, reuse: bool | str = False
) -> dict[str, Any]:
    """Evaluate a spec in this process, and return its summary as `summary.json` holds it.

    An incomplete run also returns, with `complete` false and null scores. Where the spec has gates, `verdict`,
    `outcome`, `gated`, `reasons` and `rulings` are added, as `gate.json` has them.

    :param spec: A dict, a `Spec`, or the path of a spec or of an OpenCompass config.
    :param work_dir: Overrides the spec's.
    :param reuse: Carry on the latest run, or the run of this name, instead of starting one.
    :raises CompassError: If the spec, a dataset or a model is wrong.
    """
    outcome = run_here(
        load_spec_or_config(spec),
        access_for,
        work_dir=os.fspath(work_dir) if work_dir else None,
        reuse=LATEST if reuse is True else reuse or None,
    )
    return outcome.summary.model_dump(mode="json") | (outcome.decision.in_brief() if outcome.decision else {})
