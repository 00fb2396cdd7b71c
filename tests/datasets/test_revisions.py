"""What is fetched is the revision that was asked for, whatever an older copy on this machine holds."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from airflow_compass.datasets import GitHub
from tests.support import tiny

OLD, NEW = "a" * 40, "b" * 40


@pytest.fixture
def server():
    """Start a server that serves its `files` by path, and answers all else with its `status`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = http_server.files.get(self.path)
            self.send_response(http_server.status if content is None else 200)
            self.send_header("Content-Length", str(len(content or b"")))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(content or b"")

        do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http_server:
        http_server.files = {}
        http_server.status = 404
        http_server.url = f"http://127.0.0.1:{http_server.server_port}"
        threading.Thread(target=http_server.serve_forever, args=(0.02,), daemon=True).start()
        yield http_server
        http_server.shutdown()


@pytest.fixture
def python(project, server):
    """Return a function that runs a new Python process, since the Hub's libraries read their settings on import."""

    def run(*arguments, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        folders = {"HF_HOME": str(project.folder / "hf"), "COMPASS_DATA_DIR": str(project.folder / "data")}
        environment = inherited | folders | {"HF_ENDPOINT": server.url, "HF_HUB_DISABLE_TELEMETRY": "1"} | variables
        return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)

    return run


@pytest.fixture
def plan_cached_model(project, python):
    repo = project.folder / "hf/hub/models--team--model"
    tiny.save_model(repo / "snapshots" / OLD)
    project.write(repo / "refs/main", OLD)

    def plan(revision=None, **variables):
        model = {"name": "m", "backend": "transformers", "model": "team/model", "revision": revision}
        spec = project.spec(models=[model], datasets=[project.sums(1)])
        return python("-m", "airflow_compass", "run", spec, "--dry-run", **variables)

    return plan


@pytest.mark.parametrize(("status", "exit_status"), [(401, 2), (404, 2), (429, 1), (503, 1)])
def test_a_branch_is_not_resolved_from_the_local_cache(server, plan_cached_model, status, exit_status):
    server.status = status
    result = plan_cached_model()
    assert result.returncode == exit_status
    assert "team/model" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_cache_is_not_used_when_the_hub_fails_after_naming_the_commit(server, plan_cached_model):
    server.files["/api/models/team/model"] = json.dumps({"id": "team/model", "sha": NEW}).encode()
    server.status = 401
    assert plan_cached_model().returncode == 2


def test_a_commit_or_offline_mode_may_use_the_cache(server, plan_cached_model):
    server.status = 401
    assert plan_cached_model(OLD).returncode == 0
    assert plan_cached_model(HF_HUB_OFFLINE="1").returncode == 0


@pytest.mark.slow
@pytest.mark.parametrize("variables", [{}, {"HF_HUB_OFFLINE": "1"}], ids=["refused", "offline"])
def test_cached_rows_of_another_revision_are_not_taken_for_the_pinned_ones(project, server, python, variables):
    rows = project.jsonl("quiz/test.jsonl", [{"question": "old"}])
    fill_the_cache = f"""
import datasets, pathlib, shutil
built = pathlib.Path(datasets.load_dataset({str(rows.parent)!r}, split="test").cache_files[0]["filename"]).parent
shutil.copytree(built, built.parents[3] / "team___quiz/default/0.0.0/{OLD}")
"""
    python("-c", fill_the_cache, HF_HUB_OFFLINE="1").check_returncode()
    server.status = 401
    fetch = f"from airflow_compass.datasets import Hub; print(Hub('team/quiz', '{NEW}').rows('test'))"
    result = python("-c", fetch, **variables)
    assert "Cannot fetch team/quiz" in result.stderr
    assert list((project.folder / "data").rglob("*.jsonl")) == []


@pytest.mark.parametrize("with_checksums", [False, True])
def test_a_github_file_is_that_of_its_commit(project, server, monkeypatch, with_checksums):
    monkeypatch.setenv("COMPASS_DATA_DIR", str(project.folder))
    monkeypatch.setattr("airflow_compass.datasets.files.github.RAW_FILES_URL", server.url)
    contents = {commit: json.dumps({"question": commit}).encode() for commit in (OLD, NEW)}
    server.files = {f"/team/quiz/{commit}/test.jsonl": content for commit, content in contents.items()}
    # A copy under the repository's name alone, where the first release kept it.
    project.write("github/team/quiz/test.jsonl", contents[OLD])
    for commit in (NEW, OLD, NEW):
        checksums = {"test.jsonl": hashlib.sha256(contents[commit]).hexdigest()} if with_checksums else None
        [row] = GitHub("team/quiz", commit, checksums).rows("test.jsonl")
        assert row["question"] == commit
