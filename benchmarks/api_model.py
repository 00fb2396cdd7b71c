"""A model behind an API, played by tests/tools/fake-llm. The ideal is its latencies summed, over the concurrency."""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.local_peers import run_opencompass
from benchmarks.measuring import Usage, measure, model_folder, peer_program
from benchmarks.ours import run_compass, write_jsonl
from tests.support.servers import FakeLLM

QUESTIONS, CONCURRENCY = 2000, 64
LATENCY_SECONDS, LATENCY_SIGMA = 0.5, 0.5
Client = Callable[[Path, str, Path, int], Usage]


@dataclass(frozen=True)
class Outcome:
    usage: Usage
    asking_seconds: float
    """From the first request to the last reply, by the server's clock."""


def beside_peers(folder: Path) -> None:
    """Put the same questions through us, each peer, and the bare SDK."""
    compass = _case("compass", _compass, folder).usage
    peers = {"lm_eval": _lm_eval, "opencompass": _opencompass, "inspect": _inspect}
    fastest = min(_case(name, peer, folder).usage.seconds for name, peer in peers.items())
    print(f"=> {fastest / compass.seconds:.2f}x as fast as the fastest peer")
    bare = _case("the SDK alone", _sdk_alone, folder).usage
    print(f"=> the SDK alone is {fastest / bare.seconds:.2f}x as fast as the fastest peer")


def under_strain(folder: Path) -> None:
    """Measure us against a server that fails or limits requests, and at a high concurrency."""
    _case("5% faults", _compass, folder, "--fail-rate", "0.05")
    _case("the server takes 16", _compass, folder, "--capacity", "16", server_capacity=16)
    at_512(folder)


def at_512(folder: Path) -> None:
    """Compare us with the bare SDK at 512 requests in flight, and our memory with that of a shorter run."""
    short = _case("5000 questions at 512", _compass, folder, questions=5000, concurrency=512)
    ours = _case("20000 questions at 512", _compass, folder, questions=20_000, concurrency=512)
    bare = _case("the SDK alone, 20000 questions at 512", _sdk_alone, folder, questions=20_000, concurrency=512)
    print(f"=> the whole command takes {ours.usage.seconds / bare.usage.seconds:.2f}x as long as the SDK alone")
    print(f"=> first request to last reply takes {ours.asking_seconds / bare.asking_seconds:.2f}x as long")
    print(f"=> peak memory: {short.usage.megabytes:.0f} MB for 5000 questions, {ours.usage.megabytes:.0f} MB for 20000")


def _case(
    title: str,
    client: Client,
    folder: Path,
    *server_flags: str,
    questions: int = QUESTIONS,
    concurrency: int = CONCURRENCY,
    server_capacity: int | None = None,
) -> Outcome:
    case_folder = folder / title.replace(" ", "-")
    rows = [{"prompt": f"What is {number} + 7?", "answer": str(number + 7)} for number in range(questions)]
    with FakeLLM("--latency", LATENCY_SECONDS, "--sigma", LATENCY_SIGMA, *server_flags) as server:
        usage = client(case_folder, server.url, write_jsonl(case_folder / "rows.jsonl", rows), concurrency)
        stats = server.stats
    if stats["distinct_prompts"] != questions:
        raise SystemExit(f"{title}: {stats['distinct_prompts']} of {questions} questions were answered.")
    ideal_seconds = stats["latency_sum"] / (server_capacity or concurrency)
    asking_seconds = stats["last_reply_at"] - stats["first_request_at"]
    asking = f"{asking_seconds:.2f} s, {asking_seconds / ideal_seconds:.2f}x the ideal"
    refused = 100 * stats["rate_limited"] / stats["requests"]
    print(f"{title}: {usage}; first request to last reply {asking}; {refused:.1f}% refused")
    return Outcome(usage, asking_seconds)


def _compass(folder: Path, url: str, rows: Path, concurrency: int) -> Usage:
    model = {"name": "model", "backend": "openai", "model": "fake", "base_url": url, "concurrency": concurrency}
    return run_compass(folder, models=[model], datasets=[{"name": "sums", "path": str(rows), "prompt": "{prompt}"}])


def _sdk_alone(folder: Path, url: str, rows: Path, concurrency: int) -> Usage:
    return measure([sys.executable, Path(__file__).with_name("bare_client.py"), url, rows, concurrency], folder)


def _lm_eval(folder: Path, url: str, rows: Path, concurrency: int) -> Usage:
    task: dict[str, Any] = {
        "task": "work",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(rows)}},
        "test_split": "test",
        "output_type": "generate_until",
        "doc_to_text": "prompt",
        "doc_to_target": "answer",
    }
    (folder / "work.yaml").write_text(json.dumps(task))
    settings = f"model=fake,base_url={url}/chat/completions,num_concurrent={concurrency},tokenizer_backend=None"
    command = [peer_program("lm-eval", "lm_eval"), "--model", "local-chat-completions", "--model_args", settings]
    return measure([*command, "--apply_chat_template", "--tasks", folder / "work.yaml"], folder)


def _opencompass(folder: Path, url: str, rows: Path, concurrency: int) -> Usage:
    model = {
        "type": "opencompass.models.OpenAISDK",
        "abbr": "model",
        "path": "fake",
        "key": "none",
        "max_out_len": 512,
        "openai_api_base": url,
        "tokenizer_path": model_folder(),
        "query_per_second": 10_000,
        "max_workers": concurrency,
        "batch_size": concurrency,
    }
    runner = {"type": "LocalRunner", "task": {"type": "OpenICLInferConcurrentTask"}}
    infer = {"partitioner": {"type": "NaivePartitioner"}, "runner": runner}
    postprocessor = {"type": "opencompass.utils.text_postprocessors.match_answer_pattern", "answer_pattern": r"(\d+)"}
    scoring = {"evaluator": {"type": "AccEvaluator"}, "pred_postprocessor": postprocessor}
    return run_opencompass(folder, model, rows, "{prompt}", {"type": "GenInferencer"}, scoring, infer=infer)


def _inspect(folder: Path, url: str, rows: Path, concurrency: int) -> Usage:
    (folder / "work.py").write_text(
        "from inspect_ai import Task, task\n"
        "from inspect_ai.dataset import FieldSpec, json_dataset\n"
        "from inspect_ai.scorer import match\n"
        "@task\n"
        "def work():\n"
        f"    return Task(json_dataset({str(rows)!r}, FieldSpec('prompt', 'answer')), scorer=match(numeric=True))\n"
    )
    command = [
        peer_program("inspect", "inspect"),
        "eval",
        "work.py",
        "--model",
        "openai-api/local/fake",
        "--display",
        "none",
    ]
    return measure([*command, "--max-connections", concurrency], folder, LOCAL_BASE_URL=url, LOCAL_API_KEY="none")
