"""Stand-ins for vLLM and LMDeploy, which answer our calls from a tiny model.

The one for vLLM has the limits and oddities that scripts/check_vllm.py meets on the real engine.
"""

import asyncio
import sys
import threading
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import SimpleNamespace

import torch
import transformers
from safetensors.torch import load_file

from airflow_compass.backends.vllm.worker import LoadingChecks
from tests.support import tiny


@dataclass
class Machine:
    """What the stand-ins run on, and the engines that have been started on it."""

    cache_tokens: int = 100_000
    has_bfloat16: bool = True
    ending: str | None = None
    """If set, the finish reason of every request."""
    engines: list = field(default_factory=list)


def install_engines(monkeypatch):
    """Install the stand-ins as the modules vllm and lmdeploy, and return their machine."""
    machine = Machine()

    def recording(engine_class):
        def start(*arguments, **settings):
            engine = engine_class(*arguments, **settings, machine=machine)
            machine.engines.append(engine)
            return engine

        return start

    def lora_request(name, number, path):
        return SimpleNamespace(lora_int_id=number, path=path)

    modules = {
        "vllm": {"LLM": recording(FakeVLLM), "SamplingParams": SimpleNamespace},
        "vllm.lora.request": {"LoRARequest": lora_request},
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
    return machine


def text_of(tokens):
    """Return a text that has so many tokens, with its BOS, for the tiny tokenizer."""
    return "".join("#$%&"[position * position % 7 % 4] for position in range(tokens - 1))


@torch.inference_mode()
def greedy_across_longrope(folder, prompt, max_tokens):
    """Return transformers' greedy reply, had it switched to the long factors one token earlier, as vLLM must."""
    reference = tiny.Reference(folder)
    tokens = reference.tokens(prompt)
    for _ in range(max_tokens):
        # The factors follow the input's length, and a further token changes nothing else before it.
        padded = torch.cat([tokens, tokens[:, -1:]], dim=1)
        next_token = reference.model(padded).logits[:, -2].argmax(-1, keepdim=True)
        tokens = torch.cat([tokens, next_token], dim=1)
    return reference.tokenizer.decode(tokens[0, -max_tokens:])


class GreedyModel:
    def __init__(self, folder):
        self.module = tiny.Reference(folder).model

    @torch.inference_mode()
    def logprobs(self, tokens):
        """Return, for each position, the log-probability of every token as the next."""
        return self.module(torch.tensor([tokens])).logits[0].log_softmax(-1).tolist()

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


class FakeVLLM(LoadingChecks):
    """Plays `vllm.LLM`, its engine and its worker. It computes in float32, and loads an adapter without applying it."""

    def __init__(self, machine, **settings):
        assert all(engine.is_shut_down for engine in machine.engines if isinstance(engine, FakeVLLM))
        self.settings = settings
        self.files = {file.name for file in Path(settings["model"]).iterdir()}
        self.llm_engine = self.engine_core = self
        self.is_shut_down = False
        self._machine = machine
        self._running = {}
        config = transformers.AutoConfig.from_pretrained(settings["model"])
        self.model_config = SimpleNamespace(dtype=self._choose_dtype(config), max_model_len=self._choose_window(config))
        cache_config = SimpleNamespace(num_gpu_blocks=machine.cache_tokens // 4, block_size=4)
        self.vllm_config = SimpleNamespace(cache_config=cache_config)
        self._model = GreedyModel(settings["model"])
        rope = self._model.module.config.rope_parameters
        if "short_factor" in rope:
            is_long = self.model_config.max_model_len > rope["original_max_position_embeddings"]
            rope["short_factor"] = rope["long_factor"] = rope["long_factor" if is_long else "short_factor"]
            layers = self._model.module.model
            layers.rotary_emb = type(layers.rotary_emb)(self._model.module.config)

    def _choose_dtype(self, config):
        supported = [torch.bfloat16, torch.float16] if self._machine.has_bfloat16 else [torch.float16]
        if self.settings["dtype"] == "auto":
            return config.dtype if config.dtype in supported else supported[0]
        dtype = getattr(torch, self.settings["dtype"])
        if dtype not in (*supported, torch.float32):
            raise ValueError("This GPU has no bfloat16.")
        return dtype

    def _choose_window(self, config):
        window = self.settings["max_model_len"]
        if window == -1:
            limit = getattr(config, "original_max_position_embeddings", config.max_position_embeddings)
            return min(limit, self._machine.cache_tokens)
        if window > self._machine.cache_tokens:
            raise ValueError("The cache is too small for max_model_len.")
        return window

    def add_lora(self, request):
        tensors = load_file(Path(request.path, "adapter_model.safetensors"))
        loras = {
            name.removeprefix("base_model.model.").removesuffix(".lora_A.weight"): SimpleNamespace(
                lora_a=tensor, lora_b=tensors[name.replace("lora_A", "lora_B")]
            )
            for name, tensor in tensors.items()
            if "lora_A" in name
        }
        modules = {
            name: SimpleNamespace(base_layer=SimpleNamespace(input_size=module.in_features))
            for name, module in self._model.module.named_modules()
            if isinstance(module, torch.nn.Linear)
        }
        self.lora_manager = SimpleNamespace(modules=modules, get_adapter=lambda number: SimpleNamespace(loras=loras))

    def get_model(self):
        return self

    def collective_rpc(self, method, args):
        assert self.settings["worker_extension_cls"] == f"{LoadingChecks.__module__}.{LoadingChecks.__name__}"
        return [getattr(self, method)(*args)]

    def add_request(self, key, prompt, sampling, lora_request):
        tokens = prompt["prompt_token_ids"]
        if len(tokens) >= self.model_config.max_model_len:
            raise ValueError("The prompt leaves no space for a token.")
        self._running[key] = self._outputs(key, tokens, vars(sampling))

    def _outputs(self, key, tokens, sampling):
        *rows, next_row = self._model.logprobs(tokens)
        prompt_logprobs = None
        if "prompt_logprobs" in sampling:
            prompt_logprobs = [None]
            for row, token in zip(rows, tokens[1:], strict=True):
                top_tokens = [row.index(max(row))] if sampling["prompt_logprobs"] else []
                prompt_logprobs.append(_ranked(row, token, top_tokens))
        max_tokens = min(sampling["max_tokens"], self.model_config.max_model_len - len(tokens))
        for token, finish_reason in self._model.generate(tokens, max_tokens, sampling.get("stop_token_ids", ())):
            if finish_reason:
                del self._running[key]
            completion = SimpleNamespace(
                token_ids=[token],
                finish_reason=finish_reason and (self._machine.ending or finish_reason),
                logprobs=[_ranked(next_row, token, sampling.get("logprob_token_ids", ()))],
            )
            yield SimpleNamespace(request_id=key, outputs=[completion], prompt_logprobs=prompt_logprobs)

    def has_unfinished_requests(self):
        return bool(self._running)

    def step(self):
        # In reverse, since the backend may not rely on the order of outputs.
        return [next(outputs) for outputs in reversed(list(self._running.values()))]

    def abort_request(self, keys):
        for key in keys:
            self._running.pop(key, None)

    def shutdown(self):
        self.is_shut_down = True


def _ranked(logprobs, token, listed_tokens):
    """Return one position as vLLM does: a token ranks below all that tie with it, and listed ones by their order."""
    ranks = {token: sum(logprob >= logprobs[token] for logprob in logprobs)}
    ranks |= {listed: rank for rank, listed in enumerate(listed_tokens, 1)}
    return {token: SimpleNamespace(logprob=logprobs[token], rank=rank) for token, rank in ranks.items()}


class FakeLMDeploy:
    """Plays both LMDeploy's pipeline and its async engine."""

    def __init__(self, folder, backend_config, trust_remote_code, machine):
        self._machine = machine
        self.settings = vars(backend_config)
        self.files = {file.name for file in Path(folder).iterdir()}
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
        max_tokens = min(config.max_new_tokens, self._machine.cache_tokens - len(tokens))
        for token, finish_reason in self._model.generate(tokens, max_tokens, config.stop_token_ids):
            # Unlike vLLM, it does not return the end token.
            token_ids = [] if finish_reason == "stop" else [token]
            ending = finish_reason and (self._machine.ending or finish_reason)
            yield SimpleNamespace(token_ids=token_ids, finish_reason=ending, logprobs=None, logprob_token_ids=None)

    def close(self):
        self.internal_thread.loop.call_soon_threadsafe(self.internal_thread.loop.stop)
