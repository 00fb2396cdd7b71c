"""A real Kubernetes control plane and a real S3 server on loopback. tests/tools says what stands in for the nodes."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from scripts.local_airflow import ROOT

TOOLS = ROOT / "tests/tools"
CHART = ROOT / "charts/airflow-compass"
NAMESPACE = "evals"


@contextlib.contextmanager
def rig(name, folder, *options):
    """Bring up one of the services in tests/tools, and yield the path of the file that says how to reach it."""
    if sys.platform != "linux" or not shutil.which("micromamba"):
        pytest.skip(f"{name} needs Linux, and micromamba on PATH")
    try:
        yield Path(subprocess.check_output([sys.executable, TOOLS / name, "up", folder, *options], text=True).strip())
    finally:
        subprocess.run([sys.executable, TOOLS / name, "down", folder], check=True)


@contextlib.contextmanager
def s3_server(folder):
    """Start a server with the bucket evals, and yield its AWS_* variables."""
    import s3fs

    with rig("local-s3", folder) as file:
        settings = dict(line.split("=", 1) for line in file.read_text().splitlines())
        s3fs.S3FileSystem(**s3_options(settings)).mkdir("evals")
        yield settings


def s3_options(settings):
    """Turn AWS_* variables into the options of s3fs."""
    names = {"key": "AWS_ACCESS_KEY_ID", "secret": "AWS_SECRET_ACCESS_KEY", "endpoint_url": "AWS_ENDPOINT_URL"}
    return {option: settings[name] for option, name in names.items()} | {"client_kwargs": {"region_name": "us-east-1"}}


class KubernetesCluster:
    """Calls kubectl and helm in the tests' namespace, as the cluster's admin."""

    def __init__(self, kubeconfig):
        self.kubeconfig, self.state = kubeconfig, kubeconfig.parent

    def call(self, program, *arguments):
        command = [self.state / "bin" / program, "--kubeconfig", self.kubeconfig, "--namespace", NAMESPACE, *arguments]
        return subprocess.check_output(command, text=True, env={"HOME": str(self.state)})

    def kubectl(self, *arguments):
        return self.call("kubectl", *arguments)

    def items(self, kind, *arguments):
        return json.loads(self.kubectl("get", kind, "--output=json", *arguments))["items"]

    def kubeconfig_of(self, account):
        """Create a service account, and return a kubeconfig that has only its rights."""
        self.kubectl("create", "serviceaccount", account)
        config = json.loads(self.kubeconfig.read_text())
        config["users"][0]["user"]["token"] = self.kubectl("create", "token", account, "--duration=3h").strip()
        (self.state / f"{account}.kubeconfig").write_text(json.dumps(config))
        return self.state / f"{account}.kubeconfig"

    @contextlib.contextmanager
    def record_pods(self):
        """Yield a function that returns each pod created since, as it was last seen."""
        log = self.state / "watched.jsonl"
        command = [self.state / "bin/kubectl", "--kubeconfig", self.kubeconfig, "get", "--raw"]
        with log.open("w") as output, subprocess.Popen([*command, "/api/v1/pods?watch=true"], stdout=output) as watch:

            def list_pods():
                pods = [json.loads(line)["object"] for line in log.read_text().split("\n")[:-1]]
                return list({pod["metadata"]["uid"]: pod for pod in pods}.values())

            try:
                yield list_pods
            finally:
                watch.kill()
