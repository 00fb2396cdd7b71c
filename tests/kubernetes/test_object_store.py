"""The store, the cache and checkpoints on a real S3 server."""

import io
import json
import os
import signal
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor

import pandas
import pytest
import s3fs

from airflow_compass import CompassError
from airflow_compass.hooks import access_for
from airflow_compass.hooks.stores import store_options
from airflow_compass.runners.cluster import Cluster
from airflow_compass.runners.command import CommandSubmission
from airflow_compass.runners.jobs import Job
from airflow_compass.runners.launch import run_job
from airflow_compass.runners.secrets import Secrets
from airflow_compass.store import Location, WorkDir
from tests.support import tiny
from tests.support.cluster import s3_options
from tests.support.project import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def bucket(s3):
    return Location.of(f"s3://evals/{uuid.uuid4().hex}")


def test_the_cache_is_one_segment_and_losing_it_only_causes_misses(project, bucket, fake_llm):
    server = fake_llm()
    spec = {
        "models": [server.model()],
        "datasets": [project.sums(500), project.sums(30, "few")],
        "work_dir": str(bucket),
    }
    assert project.run(**spec).status == 0
    segments = sorted(bucket.fs.find(f"{bucket.path}/.cache"), key=bucket.fs.size)
    assert len(segments) == 1
    assert (project.run(**spec).status, server.stats["completions"]) == (0, 530)
    bucket.fs.rm(segments[0])
    assert (project.run(**spec).status, server.stats["completions"]) == (0, 1060)


def test_a_kill_loses_only_what_is_in_flight_with_credentials_from_the_environment(project, bucket, fake_llm, s3):
    server = fake_llm("--latency", 0.1, "--sigma", 0)
    spec = project.spec(models=[server.model(concurrency=4)], datasets=[project.sums(400)], work_dir=str(bucket))
    # As in a pod, whose spool the next try does not have.
    pod = s3 | {"XDG_CACHE_HOME": str(project.folder / "pod")}
    with subprocess.Popen([sys.executable, "-m", "airflow_compass", "run", spec], env=os.environ | pod) as process:
        wait_until(lambda: server.stats["completions"] > 320)
        process.send_signal(signal.SIGKILL)
    assert project.compass("run", spec).status == 0
    assert server.stats["repeats"] <= 4


def test_runs_that_start_together_get_folders_of_their_own(bucket):
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(lambda _: WorkDir(str(bucket)).new_run().name, range(4)))) == 4


def test_a_workbook_and_its_meta_file_are_read_from_urls(project, bucket):
    frame = pandas.DataFrame({"question": ["one", "two", "three"], "gold": ["007", "NA", "x"]})
    workbook = io.BytesIO()
    frame.to_excel(workbook, index=False)
    model = project.recorded(["007", "no"])
    for name, content in (("quiz.xlsx", workbook.getvalue()), ("quiz.parquet", frame.to_parquet())):
        (bucket / name).write(content)
        (bucket / f"{name}.meta.json").write(b'{"output_column": "gold", "test_range": "[:2]"}')
        result = project.run(models=[model], datasets=[{"name": "quiz", "path": f"{bucket}/{name}"}])
        assert result.row(dataset="quiz")["score"] == 50
    result = project.run(models=[model], datasets=[{"name": "quiz", "path": f"{bucket}/absent.csv"}])
    assert (result.status, "cannot be found" in result.err) == (2, True)


def test_a_checkpoint_and_a_dataset_are_read_from_urls(project, bucket, monkeypatch):
    monkeypatch.setenv("COMPASS_MODEL_DIR", str(project.folder / "fetched"))
    model = {"name": "m", "backend": "transformers", "generation": {"max_tokens": 6}}
    (bucket / "sums.jsonl").write((project.folder / project.sums()["path"]).read_bytes())
    remote = {
        "models": [model | {"model": f"{bucket}/latest"}],
        "datasets": [{"name": "sums", "path": f"{bucket}/sums.jsonl"}],
    }
    for seed in range(2):
        folder = tiny.save_model(project.folder / "model", seed=seed)
        for file in (project.folder / "model").iterdir():
            (bucket / f"latest/{file.name}").write(file.read_bytes())
        assert project.run("--dry-run", **remote).status == 0
        assert len(list(project.folder.glob("fetched/*/*.safetensors"))) == seed
        local = project.run(models=[model | {"model": folder}], datasets=[project.sums()])
        fetched = project.run(**remote)
        assert project.samples(run=fetched.folder) == project.samples(run=local.folder)
    assert "Did you mean 'latest'?" in project.run(**remote | {"models": [model | {"model": f"{bucket}/lastest"}]}).err


@pytest.fixture
def no_deletes(s3):
    """A bucket of its own, on which the store's key lacks s3:DeleteObject."""
    admin, name = s3fs.S3FileSystem(**s3_options(s3)), f"no-deletes-{uuid.uuid4().hex[:8]}"
    admin.mkdir(name)
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    denial = {"Effect": "Deny", "Principal": "*", "Action": "s3:DeleteObject", "Resource": resources}
    admin.call_s3("put_bucket_policy", Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [denial]}))
    bucket = Location.of(f"s3://{name}/work")
    (bucket / "probe").write(b"x")
    (bucket / "probe").remove()
    assert (bucket / "probe").exists()
    return bucket


def test_the_receipt_of_an_earlier_try_does_not_count_for_a_job_that_crashed(project, no_deletes, s3):
    project.run(models=[project.recorded(["4"], "sums")], datasets=[project.sums(1)], work_dir=str(no_deletes))
    job = Job(stage="gate", run=str(WorkDir(str(no_deletes)).latest().location))

    class LocalProcesses(Cluster):
        crashes = False

        def submit(self, remote):
            command = [sys.executable, *remote.worker_arguments("stdin")]
            if self.crashes:
                command = ["sh", "-c", "exit 139"]
            return CommandSubmission(command, remote.secrets, os.environ | s3)

    runner = LocalProcesses(retry=0)
    run_job(runner, job, Secrets(access_for))
    runner.crashes = True
    with pytest.raises(CompassError, match="exited with 139"):
        run_job(runner, job, Secrets(access_for))


def test_planning_again_withdraws_the_summary_although_the_store_refuses_deletes(project, no_deletes, fake_llm):
    spec = {"models": [fake_llm().model()], "datasets": [project.sums(3)], "work_dir": str(no_deletes)}
    assert project.run(**spec).status == 0
    assert project.run("-r", "-m", "infer", **spec).status == 0
    assert project.compass("summary", no_deletes).status == 2
    assert project.run("-r", "-m", "eval", **spec).status == 0
    assert project.run("-r", **spec, gates=[{"model": "api", "max_score": 5}]).status == 3
    pruned = project.compass("cache", "prune", no_deletes, "--older-than", "0d")
    assert (pruned.status, "did not delete" in pruned.err) == (2, True)


def test_a_connections_profile_is_the_identity_that_is_used(project, bucket, s3, monkeypatch):
    (bucket / "file").write(b"x")
    keys = f"aws_access_key_id={s3['AWS_ACCESS_KEY_ID']}\naws_secret_access_key={s3['AWS_SECRET_ACCESS_KEY']}"
    profiles = f"[default]\naws_access_key_id=machine\naws_secret_access_key=wrong\n[evals]\n{keys}\n"
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(project.write("credentials", profiles)))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    extra = {"profile_name": "evals", "endpoint_url": s3["AWS_ENDPOINT_URL"], "region_name": "us-east-1"}
    monkeypatch.setenv("AIRFLOW_CONN_STORE", json.dumps({"conn_type": "aws", "extra": extra}))
    assert s3fs.S3FileSystem(**store_options("store")["s3"]).cat_file(f"{bucket.path}/file") == b"x"
