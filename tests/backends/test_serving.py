"""The vllm and lmdeploy backends, on fake engines that answer our calls from a tiny model.

scripts/check_vllm.py runs the real vLLM.
"""

import asyncio
import os
import sys
import threading
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest
import torch

from tests.support import tiny


class GreedyModel:
    def __init__(self, folder):
        self._model = tiny.Reference(folder).model

    @torch.inference_mode()
    def logprobs(self, tokens):
        """Return, for each position, the log-probability of every token as the next."""
        return self._model(torch.tensor([tokens])).logits[0].log_softmax(-1).tolist()

    def generate(self, prompt, max_tokens, end_token_ids):
        """Yield each new token with its finish reason, which is None for all but the last."""
        generated = []
        finish_reason = None
        while finish_reason is None:
            logprobs = self.logprobs([*prompt, *generated])[-1]
            token = logprobs.index(max(logprobs))
            generated.append(token)
            if token in end_token_ids:
                finish_reason = "stop"
            elif len(generated) == max_tokens:
                finish_reason = "length"
            yield token, finish_reason


class FakeVLLM:
    """Plays both `vllm.LLM` and its engine."""

    def __init__(self, **settings):
        self.settings = settings
        self.llm_engine = self
        self._model = GreedyModel(settings["model"])
        self._running = {}

    def add_request(self, key, prompt, sampling, lora_request):
        self._running[key] = self._outputs(key, prompt["prompt_token_ids"], vars(sampling))

    def _outputs(self, key, tokens, sampling):
        positions = [[SimpleNamespace(logprob=logprob) for logprob in row] for row in self._model.logprobs(tokens)]
        prompt_logprobs = [None, *positions[:-1]] if "prompt_logprobs" in sampling else None
        end_token_ids = sampling.get("stop_token_ids", ())
        for token, finish_reason in self._model.generate(tokens, sampling["max_tokens"], end_token_ids):
            if finish_reason:
                del self._running[key]
            completion = SimpleNamespace(token_ids=[token], finish_reason=finish_reason, logprobs=positions[-1:])
            yield SimpleNamespace(request_id=key, outputs=[completion], prompt_logprobs=prompt_logprobs)

    def has_unfinished_requests(self):
        return bool(self._running)

    def step(self):
        # In reverse, since the backend may not rely on the order of outputs.
        return [next(outputs) for outputs in reversed(list(self._running.values()))]

    def abort_request(self, keys):
        for key in keys:
            self._running.pop(key, None)


class FakeLMDeploy:
    """Plays both LMDeploy's pipeline and its async engine."""

    def __init__(self, folder, backend_config, trust_remote_code):
        self.settings = vars(backend_config)
        self.async_engine = self
        self.session_mgr = SimpleNamespace(get=object)
        self.internal_thread = SimpleNamespace(loop=asyncio.new_event_loop())
        self._model = GreedyModel(folder)
        threading.Thread(target=self.internal_thread.loop.run_forever, daemon=True).start()

    async def preprocess(self, messages, session, gen_config, adapter_name, input_ids):
        return input_ids, gen_config

    async def generate(self, request):
        tokens, config = request
        if config.max_new_tokens == 0:
            start = config.logprob_start_len
            logprobs = self._model.logprobs(tokens)[start:-1]
            yield SimpleNamespace(
                token_ids=[], finish_reason="length", logprobs=logprobs, logprob_token_ids=tokens[start + 1 :]
            )
            return
        for token, finish_reason in self._model.generate(tokens, config.max_new_tokens, config.stop_token_ids):
            # Unlike vLLM, it does not return the end token.
            token_ids = [] if finish_reason == "stop" else [token]
            yield SimpleNamespace(
                token_ids=token_ids, finish_reason=finish_reason, logprobs=None, logprob_token_ids=None
            )

    def close(self):
        self.internal_thread.loop.call_soon_threadsafe(self.internal_thread.loop.stop)


@pytest.fixture
def started_engines(monkeypatch):
    """Install the fakes as the modules vllm and lmdeploy, and return a list of the engines that get started."""
    engines = []

    def recording(engine_class):
        def start(*arguments, **settings):
            engine = engine_class(*arguments, **settings)
            engines.append(engine)
            return engine

        return start

    modules = {
        "vllm": {"LLM": recording(FakeVLLM), "SamplingParams": SimpleNamespace},
        "vllm.lora.request": {"LoRARequest": SimpleNamespace},
        "vllm.sampling_params": {"RequestOutputKind": SimpleNamespace(DELTA=1)},
        "lmdeploy": {
            "pipeline": recording(FakeLMDeploy),
            "PytorchEngineConfig": SimpleNamespace,
            "GenerationConfig": SimpleNamespace,
        },
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, SimpleNamespace(__spec__=ModuleSpec(name, None), **members))
    monkeypatch.setattr("airflow_compass.backends.local.base.version", lambda name: "1.0")
    return engines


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
