"""The vllm and lmdeploy backends, on stand-ins for the engines. scripts/check_vllm.py runs the real vLLM."""

import os

import pytest

from tests.support import tiny
from tests.support.engines import install_engines


@pytest.fixture
def started_engines(monkeypatch):
    return install_engines(monkeypatch).engines


@pytest.mark.parametrize(("backend", "gpu_count_setting"), [("vllm", "tensor_parallel_size"), ("lmdeploy", "tp")])
def test_replies_equal_those_of_the_transformers_backend(tmp_path, started_engines, backend, gpu_count_setting):
    model = tiny.save_model(tmp_path, eos_token_id=list(range(1, 25)))
    requests = [*tiny.mixed_requests(1), tiny.request("sky", max_tokens=40, stop=list("abcdefghij"))]
    replies = tiny.answer(model, requests, backend=backend, resources={"gpus": 2})
    expected = tiny.answer(model, requests)
    tiny.assert_same_replies(replies, expected)
    assert [reply.cut_off for reply in replies] == [reply.cut_off for reply in expected]
    [engine] = started_engines
    assert engine.settings[gpu_count_setting] == 2
    assert engine.settings["enable_prefix_caching"] is True


@pytest.mark.parametrize(("users_value", "expected"), [(None, "1"), ("0", "0")])
def test_vllm_reports_no_usage_unless_asked_to(tmp_path, started_engines, monkeypatch, users_value, expected):
    # A copy, so that the variable does not outlive the test.
    environment = {name: value for name, value in os.environ.items() if name != "VLLM_NO_USAGE_STATS"}
    if users_value is not None:
        environment["VLLM_NO_USAGE_STATS"] = users_value
    monkeypatch.setattr(os, "environ", environment)
    tiny.answer(tiny.save_model(tmp_path), [tiny.request("sky", max_tokens=1)], backend="vllm")
    assert os.environ["VLLM_NO_USAGE_STATS"] == expected


def test_a_vllm_that_is_too_old_is_refused(project, started_engines, monkeypatch):
    monkeypatch.setattr("airflow_compass.backends.local.base.version", lambda name: "0.5.0.post1")
    result = project.run(models=[{"name": "m", "backend": "vllm", "model": "m"}], datasets=[project.sums()])
    assert "needs vllm 0.32 or later" in result.err
