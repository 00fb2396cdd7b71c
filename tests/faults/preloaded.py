"""Importing this loads what a run against an API needs, so that the commands forked afterwards start at once."""

import gc
import importlib

from airflow_compass.cli.arguments import build_parser
from airflow_compass.report.templating import template_environment

for _module in (
    "airflow_compass.cli.run.modes",
    "airflow_compass.backends.api.openai_chat",
    "airflow_compass.opencompass.listener",
    "airflow_compass.scoring.number",
    "anyio._backends._asyncio",
    "httpcore2",
    "openai.resources",
    "s3fs",
    "tabulate",
    "tests.faults.commands",
):
    importlib.import_module(_module)
build_parser()
for _template in template_environment().list_templates():
    template_environment().get_template(_template)
gc.freeze()
