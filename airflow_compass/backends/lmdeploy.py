"""LMDeploy's PyTorch engine, which has both LoRA and the log-probabilities of a prompt.

Written against the source of LMDeploy 0.18. It has not run on a GPU.
"""

import asyncio
import contextlib
import queue
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any, ClassVar

from pydantic import Field, JsonValue

from airflow_compass.backends.local.base import Engine, LocalBackend, ServingOptions
from airflow_compass.backends.local.parts import Parts
from airflow_compass.backends.local.serving import Event, ServingEngine
from airflow_compass.backends.local.tokens import Codec, Prompt, Tokens
from airflow_compass.records import PlannedModel
from airflow_compass.spec.backends import traits_of

_ADAPTER = "adapter"


class LMDeployOptions(ServingOptions):
    CAPACITY: ClassVar[set[str]] = {"gpu_memory_utilization", "batch_size"}

    engine: dict[str, JsonValue] = Field(default_factory=dict)
    """Further fields of lmdeploy.PytorchEngineConfig."""


class LMDeployBackend(LocalBackend):
    traits = traits_of("lmdeploy")
    OPTIONS = LMDeployOptions
    PACKAGES = ("lmdeploy", "transformers")
    OLDEST = "0.18"
    options: LMDeployOptions

    def on_gpu(self) -> bool:
        """It has no float32, so the checkpoint's own type is always the default."""
        return True

    def check_work(self, datasets: object) -> list[str]:
        return [f"{self.label}: the lmdeploy backend is unverified, since it has not yet run on a GPU."]

    def load(self, planned: PlannedModel, parts: Parts, codec: Codec) -> Engine:
        import lmdeploy

        dtype = planned.ingredients["options"]["dtype"]
        settings: dict[str, Any] = {
            "dtype": "auto" if dtype == "float32" else dtype,
            "tp": max(self.spec.resources.gpus, 1),
            # It refuses a text as long as its session.
            "session_len": planned.window and planned.window + 1,
            "enable_prefix_caching": True,
            "logprobs_mode": "raw_logprobs",
            "cache_max_entry_count": self.options.gpu_memory_utilization,
            "max_batch_size": self.options.batch_size,
            "adapters": {_ADAPTER: parts.adapter.whole_folder(self.token)} if parts.adapter else None,
        }
        given = {key: value for key, value in settings.items() if value is not None} | self.options.engine
        pipeline = lmdeploy.pipeline(
            parts.weights.whole_folder(self.token),
            backend_config=lmdeploy.PytorchEngineConfig(**given),
            trust_remote_code=self.options.trust_remote_code,
        )
        return _Engine(pipeline, codec, parts)


class _Engine(ServingEngine):
    """The pipeline's own methods take only text, so this calls the engine beneath them, on the pipeline's loop."""

    def __init__(self, pipeline: Any, codec: Codec, parts: Parts) -> None:
        super().__init__(codec, parts)
        self._pipeline, self._adapter = pipeline, _ADAPTER if parts.adapter else None
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._running: dict[str, Future[None]] = {}

    def start_generating(self, key: str, prompt: Prompt, ends: list[int]) -> None:
        decoding = prompt.request.decoding
        self._add(
            key,
            prompt.tokens,
            max_new_tokens=decoding.max_tokens,
            min_new_tokens=self._codec.min_tokens(decoding) or None,
            # Without do_sample it would drop the repetition penalty, so greedy is written as the top one token.
            do_sample=True,
            temperature=decoding.temperature or 1.0,
            top_k=(decoding.top_k or 0) if decoding.temperature else 1,
            top_p=decoding.top_p or 1.0,
            random_seed=prompt.request.seed,
            repetition_penalty=self.repetition_penalty,
            stop_token_ids=ends,
        )

    def start_scoring(self, key: str, sequence: Tokens, first: int) -> None:
        self._add(key, sequence, max_new_tokens=0, logprobs=1, logprob_start_len=first - 1)

    def poll(self) -> Iterator[Event]:
        event = self._events.get()
        if event.finish:
            self._running.pop(event.key, None)
        yield event

    def abort(self, keys: list[str]) -> None:
        for key in keys:
            if running := self._running.pop(key, None):
                running.cancel()

    def close(self) -> None:
        self._pipeline.close()

    def _add(self, key: str, tokens: Tokens, **settings: Any) -> None:
        self._running[key] = asyncio.run_coroutine_threadsafe(
            self._relay(key, tokens, settings), self._pipeline.internal_thread.loop
        )

    async def _relay(self, key: str, tokens: Tokens, settings: dict[str, Any]) -> None:
        from lmdeploy import GenerationConfig

        engine = self._pipeline.async_engine
        try:
            config, session = GenerationConfig(**settings), engine.session_mgr.get()
            request = await engine.preprocess(
                None, session, gen_config=config, adapter_name=self._adapter, input_ids=tokens
            )
            async with contextlib.aclosing(engine.generate(request)) as outputs:
                async for output in outputs:
                    finish: Any = output.finish_reason if output.finish_reason in (None, "stop", "length") else "error"
                    scored = zip(output.logprobs or (), output.logprob_token_ids or (), strict=False) if finish else ()
                    self._events.put(Event(key, output.token_ids or (), [row[token] for row, token in scored], finish))
        except Exception as error:
            self._events.put(Event(key, finish="error", error=f"LMDeploy failed: {error}"))
