import importlib.util
import os
import re
import sys

import pytest

from airflow_compass.runners.registry import CLUSTERS
from scripts.local_airflow import ROOT
from tests.clusters.conftest import _slurm, dlc, slurm  # noqa: F401

GUIDE = (ROOT / "docs/guides/add-a-runner.md").read_text()

# It runs the command on this machine, and notes the host that it was asked for.
FAKE_SSH = """#!/bin/sh
while [ "$1" != -- ]; do shift; done
echo "$2" >> "$(dirname "$0")/hosts"
exec /bin/sh -c "exec $3"
"""


@pytest.fixture
def ssh(project, monkeypatch):
    """Follow docs/guides/add-a-runner.md: add its file and its line. Returns a function that lists the hosts used."""
    [source] = re.findall(r'```python title="airflow_compass/runners/ssh.py"\n(.*?)```', GUIDE, re.S)
    [(name, class_path)] = re.findall(r'^    "(ssh)": "(.*)",$', GUIDE, re.M)
    module_name = class_path.partition(":")[0]
    module_spec = importlib.util.spec_from_file_location(module_name, project.write("ssh_runner.py", source))
    module = importlib.util.module_from_spec(module_spec)
    module_spec.loader.exec_module(module)
    monkeypatch.setitem(sys.modules, module_name, module)
    monkeypatch.setitem(CLUSTERS, name, class_path)

    program = project.write("bin/ssh", FAKE_SSH)
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    return lambda: program.with_name("hosts").read_text().split()
