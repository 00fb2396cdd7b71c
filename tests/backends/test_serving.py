"""The vllm and lmdeploy backends, on stand-ins that answer from a tiny model through the calls that we make.

scripts/check_vllm.py runs the real vLLM.
"""

import asyncio
import os
import sys
import threading
from importlib.machinery import ModuleSpec
from types import SimpleNamespace as Thing

import pytest
import torch

from tests.backends.test_transformers_paths import assert_same, mixed_requests
from tests.support import tiny


class Greedy:
    def __init__(self, folder):
        self._model = tiny.Reference(folder).model

    @torch.inference_mode()
    def logprobs(self, tokens):
        return self._model(torch.tensor([tokens])).logits[0].log_softmax(-1).tolist()

    def continuation(self, prompt, most, ends):
        """(token, finish reason) for each step."""
        tokens = list(prompt)
        while True:
            last = self.logprobs(tokens)[-1]
            tokens.append(last.index(max(last)))
            finish = "stop" if tokens[-1] in ends else "length" if len(tokens) - len(prompt) == most else None
            yield tokens[-1], finish
            if finish:
                return


class FakeVLLM:
    def __init__(self, **settings):
        self.settings, self.llm_engine, self._model, self._running = settings, self, Greedy(settings["model"]), {}

    def add_request(self, key, prompt, sampling, lora_request):
        self._running[key] = self._outputs(key, prompt["prompt_token_ids"], vars(sampling))

    def _outputs(self, key, tokens, sampling):
        rows = [[Thing(logprob=logprob) for logprob in row] for row in self._model.logprobs(tokens)]
        echoed = [None, *rows[:-1]] if "prompt_logprobs" in sampling else None
        for token, finish in self._model.continuation(
            tokens, sampling["max_tokens"], sampling.get("stop_token_ids", ())
        ):
            if finish:
                del self._running[key]
            completion = Thing(token_ids=[token], finish_reason=finish, logprobs=rows[-1:])
            yield Thing(request_id=key, outputs=[completion], prompt_logprobs=echoed)

    def has_unfinished_requests(self):
        return bool(self._running)

    def step(self):
        return [next(outputs) for outputs in list(self._running.values())[::-1]]

    def abort_request(self, keys):
        for key in keys:
            self._running.pop(key, None)


class FakeLMDeploy:
    def __init__(self, folder, backend_config, trust_remote_code):
        self.settings, self._model = vars(backend_config), Greedy(folder)
        self.async_engine, self.session_mgr, self.internal_thread = (
            self,
            Thing(get=object),
            Thing(loop=asyncio.new_event_loop()),
        )
        threading.Thread(target=self.internal_thread.loop.run_forever, daemon=True).start()

    async def preprocess(self, messages, session, gen_config, adapter_name, input_ids):
        return input_ids, gen_config

    async def generate(self, request):
        tokens, config = request
        if not config.max_new_tokens:
            start = config.logprob_start_len
            rows = self._model.logprobs(tokens)[start:-1]
            yield Thing(token_ids=[], finish_reason="length", logprobs=rows, logprob_token_ids=tokens[start + 1 :])
            return
        for token, finish in self._model.continuation(tokens, config.max_new_tokens, config.stop_token_ids):
            yield Thing(
                token_ids=[token] * (finish != "stop"), finish_reason=finish, logprobs=None, logprob_token_ids=None
            )

    def close(self):
        self.internal_thread.loop.call_soon_threadsafe(self.internal_thread.loop.stop)


@pytest.fixture
def engines(monkeypatch):
    """Each engine that was started."""
    started = []

    def starting(kind):
        return lambda *given, **settings: started.append(kind(*given, **settings)) or started[-1]

    modules = {
        "vllm": {"LLM": starting(FakeVLLM), "SamplingParams": Thing},
        "vllm.lora.request": {"LoRARequest": Thing},
        "vllm.sampling_params": {"RequestOutputKind": Thing(DELTA=1)},
        "lmdeploy": {"pipeline": starting(FakeLMDeploy), "PytorchEngineConfig": Thing, "GenerationConfig": Thing},
    }
    for name, members in modules.items():
        monkeypatch.setitem(sys.modules, name, Thing(__spec__=ModuleSpec(name, None), **members))
    monkeypatch.setattr("airflow_compass.backends.local.base.version", lambda name: "1.0")
    return started


@pytest.mark.parametrize(("backend", "parallel"), [("vllm", "tensor_parallel_size"), ("lmdeploy", "tp")])
def test_replies_equal_the_transformers_backends(tmp_path, engines, backend, parallel):
    model = tiny.save_model(tmp_path, eos_token_id=list(range(1, 25)))
    requests = [*mixed_requests(1), tiny.request("sky", max_tokens=40, stop=list("abcdefghij"))]
    replies, expected = (
        tiny.answer(model, requests, backend=backend, resources={"gpus": 2}),
        tiny.answer(model, requests),
    )
    assert_same(replies, expected)
    assert [reply.cut_off for reply in replies] == [reply.cut_off for reply in expected]
    assert (engines[0].settings[parallel], engines[0].settings["enable_prefix_caching"]) == (2, True)


@pytest.mark.parametrize(("given", "seen"), [(None, "1"), ("0", "0")])
def test_vllm_reports_no_usage_unless_asked_to(tmp_path, engines, monkeypatch, given, seen):
    monkeypatch.setattr(os, "environ", {**os.environ, "VLLM_NO_USAGE_STATS": given})
    if given is None:
        del os.environ["VLLM_NO_USAGE_STATS"]
    tiny.answer(tiny.save_model(tmp_path), [tiny.request("sky", max_tokens=1)], backend="vllm")
    assert os.environ["VLLM_NO_USAGE_STATS"] == seen


def test_an_ancient_vllm_is_refused(project, engines, monkeypatch):
    monkeypatch.setattr("airflow_compass.backends.local.base.version", lambda name: "0.5.0.post1")
    result = project.run(models=[{"name": "m", "backend": "vllm", "model": "m"}], datasets=[project.sums()])
    assert "needs vllm 0.32 or later" in result.err
