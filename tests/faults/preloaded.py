"""Importing this imports what a run against an API needs, so that the commands forked afterwards start at once."""

import gc
import importlib

for _module in (
    "airflow_compass.cli",
    "airflow_compass.cli.run.modes",
    "airflow_compass.backends.api.openai_chat",
    "airflow_compass.scoring.number",
    "openai",
    "s3fs",
    "tests.faults.commands",
):
    importlib.import_module(_module)
gc.freeze()
