"""The package as users get it. Its dependencies are borrowed from this environment, which saves minutes."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv

import pytest

from scripts.local_airflow import ROOT, LocalAirflow

pytestmark = pytest.mark.slow

DAG = """
from airflow.sdk import DAG
from airflow_compass import EvalTaskGroup
with DAG("installed", schedule=None):
    EvalTaskGroup(spec="spec.yaml")
"""


def run(*command, **options):
    return subprocess.check_output(command, text=True, **options)


def copy_checkout(destination):
    """Copy the files that a commit of the working tree would hold."""
    for name in run("git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, destination / name, follow_symlinks=False)


def build_wheel(clone):
    run(sys.executable, "-m", "build", clone)
    return next(clone.glob("dist/*.whl"))


def commit_to_git(clone):
    run("git", "init", cwd=clone)
    run("git", "add", ".", cwd=clone)
    run("git", "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", ".", cwd=clone)
    return f"git+file://{clone}"


@pytest.fixture(params=[build_wheel, commit_to_git], ids=["wheel", "git"])
def environment(request, data_dir, tmp_path_factory):
    """A virtual environment with the package installed, whose source is gone."""
    clone = tmp_path_factory.mktemp("clone")
    copy_checkout(clone)
    requirement = request.param(clone)
    folder = tmp_path_factory.mktemp("venv")
    venv.create(folder)
    run(sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-deps", requirement)
    shutil.rmtree(clone)
    site_packages = next(folder.glob("lib/*/site-packages"))
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder


def test_the_installed_package_runs_a_dag(environment, project, fake_llm, tmp_path_factory):
    project.write("installed.py", DAG)
    project.spec(models=[fake_llm().model()], datasets=[project.sums(), {"name": "mmlu", "subsets": "anatomy"}])
    airflow = LocalAirflow(tmp_path_factory.mktemp("airflow"), project.folder)

    def run_installed(program, *arguments):
        return run(environment / "bin" / program, *arguments, env=airflow.environment, cwd=airflow.home)

    assert str(environment) in run_installed("python", "-c", "import airflow_compass; print(airflow_compass.__file__)")
    run_installed("python", "-m", "airflow", "db", "migrate")
    assert "airflow-compass" in run_installed("python", "-m", "airflow", "providers", "list", "--output", "plain")
    run_installed("python", "-m", "airflow", "dags", "test", "installed")
    lines = run_installed("compass", "samples", project.work_dir, "--dataset", "sums").splitlines()
    assert [json.loads(line)["status"] for line in lines] == ["correct"] * 10
