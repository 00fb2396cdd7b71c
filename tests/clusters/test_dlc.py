"""The DLC runner, through Alibaba Cloud's SDK and against a local stand-in for its API."""

import json
import signal

import pytest
import yaml

from airflow_compass import CompassError
from airflow_compass.hooks import access_for
from airflow_compass.runners.dlc import Dlc
from airflow_compass.runners.dlc_settings import read_settings
from airflow_compass.runners.jobs import Job, perform
from airflow_compass.runners.lease import Lease
from airflow_compass.runners.secrets import Secrets
from airflow_compass.runners.worker import TERMINATED
from airflow_compass.spec import load_spec
from airflow_compass.store import WorkDir
from tests.clusters.conftest import KEY
from tests.support.dlc import ACCESS_KEY, Fault
from tests.support.project import files_holding, wait_until


@pytest.fixture
def on_dlc(project, dlc):
    """Write ~/.aliyun.cfg with the given keys, and return the flags that use it."""

    def flags(**keys):
        project.write(".aliyun.cfg", "".join(f"{name} = {value!r}\n" for name, value in dlc.settings(**keys).items()))
        return ["--dlc"]

    return flags


@pytest.fixture
def infer(project, fake_llm, on_dlc):
    def infer(*flags, **keys):
        return project.run(
            *on_dlc(**keys), "-m", "infer", *flags, models=[fake_llm().model()], datasets=[project.sums()]
        )

    return infer


def test_a_run_survives_a_stopped_job_and_shows_no_key(project, dlc, on_dlc, start, fake_llm):
    server = fake_llm("--latency", 0.1, "--sigma", 0, "--api-key", KEY)
    flags = on_dlc(
        resource_id="quota1",
        data_sources=["d-1", "d-2"],
        preemptible=True,
        extra_envs=["PLACE=$PATH/x", "HF_TOKEN=hub-secret-99"],
        pre_cmd="echo at $PLACE",
    )
    model = server.model(api_key_env="MY_CREDENTIAL", concurrency=2, resources={"gpus": 2})
    process = start(*flags, models=[model], datasets=[project.sums(40)])
    wait_until(lambda: server.stats["completions"] > 10)
    dlc.stop(0)
    output, _ = process.communicate(timeout=120)

    assert (process.returncode, dlc.running()) == (0, []), output
    assert [sample["status"] for sample in project.samples()] == ["correct"] * 40
    assert server.stats["repeats"] <= 2
    assert output.count("/usr/bin:/bin/x") == 3
    first = dlc.requests[0]
    resources = [request["JobSpecs"][0]["ResourceConfig"] for request in dlc.requests]
    assert [(config["GPU"], config["CPU"], config["Memory"]) for config in resources] == [
        ("2", "16", "256Gi"),
        ("2", "16", "256Gi"),
        ("0", "12", "192Gi"),
    ]
    assert (first["WorkspaceId"], first["ResourceId"], first["JobType"]) == ("4711", "quota1", "PyTorchJob")
    assert first["DataSources"] == [{"DataSourceId": "d-1"}, {"DataSourceId": "d-2"}]
    assert first["Settings"] == {"OversoldType": "AcceptQuotaOverSold"}
    for secret in (KEY, ACCESS_KEY, "hub-secret-99"):
        assert secret not in output + json.dumps(dlc.requests)
        assert not files_holding(secret, project.work_dir)
    assert not list(project.work_dir.rglob("*.seal"))


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_jobs(project, dlc, on_dlc, start, fake_llm, signal_number):
    flags = on_dlc(pre_cmd="exec sleep 600")
    process = start(*flags, "--max-num-workers", 2, models=[fake_llm().model()], datasets=[project.sums()])
    wait_until(lambda: len(dlc.running()) == 2)
    process.send_signal(signal_number)
    assert (process.wait(60), dlc.stopped, len(dlc.requests)) == (130, {0, 1}, 2)
    assert not list(project.work_dir.rglob("*.seal"))


def test_a_killed_command_has_its_jobs_stopped(project, dlc, on_dlc, start, fake_llm):
    flags = on_dlc(pre_cmd="exec sleep 600")
    process = start(*flags, "--max-num-workers", 2, models=[fake_llm().model()], datasets=[project.sums()])
    wait_until(lambda: len(dlc.running()) == 2)
    process.kill()
    # The guard shares the command's output, which therefore ends when the guard is done.
    output, _ = process.communicate(timeout=120)
    assert (dlc.stopped, list(project.work_dir.rglob("*.seal"))) == ({0, 1}, []), output


def test_a_job_stops_by_itself_once_its_launcher_is_gone(project, dlc, fake_llm, monkeypatch):
    server = fake_llm("--latency", 0.1, "--sigma", 0)
    run = WorkDir(str(project.work_dir)).new_run()
    spec = load_spec(project.spec(models=[server.model(concurrency=1)], datasets=[project.sums(1000)]))
    perform(Job(stage="plan", run=str(run.location), spec=spec), access_for)
    monkeypatch.setattr("airflow_compass.runners.lease.RENEWAL_SECONDS", 0.05)
    monkeypatch.setattr("airflow_compass.runners.lease.SECONDS_FOR_A_RETRY", 2)

    job = Job(stage="infer", run=str(run.location), shard=run.plan().shards[0].id)
    remote = Dlc(dlc.settings()).start(job, Secrets(access_for)).remote
    with Lease(remote.job.file).held(expects_retry=True):
        wait_until(lambda: server.stats["completions"] > 2)
    assert dlc.processes[0].wait(60) == TERMINATED
    assert (dlc.stopped, "launcher is gone" in (project.folder / "dlc0.log").read_text()) == (set(), True)


def test_a_job_whose_creation_was_not_confirmed_is_rejoined(dlc, infer):
    dlc.faults += [Fault(429, "Throttling.User", job_starts=False), Fault(503, "ServiceUnavailable", job_starts=True)]
    result = infer()
    assert (result.status, len(dlc.requests)) == (0, 1), result.err


def test_a_job_whose_creation_was_never_confirmed_is_stopped(dlc, infer):
    dlc.faults += [Fault(503, "ServiceUnavailable", job_starts=True)]
    assert (infer("--retry", 0, pre_cmd="exec sleep 600").status, dlc.stopped) == (1, {0})


def test_success_without_a_result_is_a_failure(dlc, infer, monkeypatch):
    monkeypatch.setattr("airflow_compass.runners.cluster.RECEIPT_SECONDS", 0)
    result = infer(pre_cmd="exit 0")
    assert (result.status, len(dlc.requests)) == (1, 3)
    assert "ended as Succeeded, but the store does not hold its result" in result.err


def test_a_wrong_access_key_is_not_retried(dlc, infer):
    result = infer(access_key="wrong-secret")
    assert (result.status, dlc.requests) == (1, [])
    assert "SignatureDoesNotMatch" in result.err
    assert "Trying again" not in result.err


def test_an_error_that_the_worker_raises_reaches_the_summary(project, dlc, on_dlc, fake_llm, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", fake_llm().url)
    monkeypatch.setenv("OPENAI_API_KEY", "unused")
    flags = on_dlc(extra_envs=["OPENAI_BASE_URL=" + fake_llm().url])
    result = project.run(
        *flags, models=[{"name": "m", "backend": "openai", "model": "fake"}], datasets=[project.sums()]
    )
    assert (result.status, len(dlc.requests)) == (1, 1)
    assert "plan" in result.summary["incomplete_shards"][0]["problem"]


SETTINGS = {"workspace_id": "ws1", "worker_image": "registry/compass:1", "data_sources": ["d-1"]}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (".aliyun.cfg", json.dumps(SETTINGS)),
        (".aliyun.cfg", yaml.safe_dump(SETTINGS)),
        ("a.py", f"import os\naliyun_cfg = {SETTINGS}"),
        (".aliyun.cfg", "import os\n" + "".join(f"{name} = {value!r}\n" for name, value in SETTINGS.items())),
    ],
)
def test_settings_may_be_python_json_or_yaml(project, name, text):
    assert read_settings(project.write(name, text)) == SETTINGS


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"worker_imag": "x"}, "Did you mean 'worker_image'"),
        ({"conda_env_name": "x"}, "needs bashrc_path"),
        ({"extra_envs": ["no equals sign"]}, "item 1 must have the form NAME=value"),
        ({"pre_cmd": "git clone https://me:secret@host/repo"}, "holds a key or password"),
        ({"dlc_config_path": None}, "Run `dlc config`"),
    ],
)
def test_wrong_settings_are_named(dlc, monkeypatch, keys, message):
    monkeypatch.delenv("ALIBABA_CLOUD_ACCESS_KEY_ID", raising=False)
    with pytest.raises(CompassError, match=message):
        Dlc(dlc.settings(**keys))
