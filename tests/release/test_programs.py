"""The names, flags, spec keys and examples that a release showed keep working."""

import ast
import json
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from airflow_compass import Spec
from tests.release.surface import surface

FROZEN = Path(__file__).parent / "810d98c"
EXAMPLES = json.loads((FROZEN / "examples.json").read_text())


def examples(language):
    return [pytest.param(found["text"], id=found["page"]) for found in EXAMPLES if found["language"] == language]


def test_no_name_parameter_flag_or_spec_key_is_gone():
    released = (FROZEN / "surface.txt").read_text().splitlines()
    assert len(released) > 300
    assert sorted(set(released) - set(surface())) == []


def completed(fragment):
    """A whole spec around the part that an example shows."""
    models = [{"name": name, "backend": "openai", "model": name} for name in ("candidate", "prod")]
    if "add" in fragment:
        return {"models": [models[0] | fragment], "datasets": ["gsm8k"]}
    return {"models": models, "datasets": ["gsm8k", "bbh"], "groups": {"reasoning": ["gsm8k"]}} | fragment


SPEC_EXAMPLES = [
    example for example in examples("yaml") if not example.values[0].startswith(("workspace_id", "expectations"))
]
SPEC_FILES = [pytest.param(file.read_text(), id=file.name) for file in sorted(FROZEN.glob("dags/evals/*.yaml"))]


@pytest.mark.parametrize("text", SPEC_EXAMPLES + SPEC_FILES)
def test_a_spec_is_still_valid(text):
    fragment = yaml.safe_load(text)
    spec = completed(fragment)
    if "datasets" in fragment and "groups" not in fragment:
        del spec["groups"]
    assert Spec.model_validate(spec).datasets


@pytest.mark.parametrize("file", sorted(FROZEN.glob("dags/*.py")), ids=lambda file: file.name)
def test_a_dag_still_parses(file):
    from airflow.sdk.definitions._internal.contextmanager import DagContext

    DagContext.autoregistered_dags.clear()
    DagContext.current_autoregister_module_name = __name__
    try:
        runpy.run_path(str(file))
    finally:
        DagContext.current_autoregister_module_name = None
    tasks = [task for dag, _ in DagContext.autoregistered_dags for task in dag.task_ids]
    assert any(task.endswith("gate") for task in tasks)


@pytest.mark.parametrize("text", [example for example in examples("python") if "EvalTaskGroup(" in example.values[0]])
def test_a_task_group_is_still_built(text):
    from airflow.sdk import DAG, BaseOperator, task

    from airflow_compass import EvalTaskGroup

    statements = ast.parse(text).body
    imports = [ast.unparse(node) for node in statements if isinstance(node, ast.ImportFrom)]
    groups = [ast.unparse(node) for node in statements if "EvalTaskGroup(" in ast.unparse(node)]
    for group in groups:
        with DAG("example") as dag:
            names = {"EvalTaskGroup": EvalTaskGroup, "SlackNotifier": lambda **_: print}
            names |= {"train": BaseOperator(task_id="train"), "promote": task(lambda result: result)}
            exec("\n".join([*imports, group]), names)
        assert {"evaluate.plan", "evaluate.shard.infer", "evaluate.shard.eval", "evaluate.gate"} <= set(dag.task_ids)


COMMAND_LINES = [
    line
    for found in EXAMPLES
    if found["language"] == "sh"
    for line in found["text"].splitlines()
    if line.startswith("compass ")
]


@pytest.mark.parametrize("line", COMMAND_LINES)
def test_a_command_line_is_still_understood(line):
    """One flag that never existed is added, so that nothing runs. It must be the only one that is refused."""
    command = [sys.executable, "-m", "airflow_compass", *shlex.split(line, comments=True)[1:], "--zzz"]
    assert subprocess.run(command, capture_output=True, text=True).stderr.endswith("unrecognized arguments: --zzz\n")
