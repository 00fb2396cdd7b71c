"""What stored replies cost: requests to an object store as the cache grows, and disk space for long prompts."""

import random
import statistics
import string
from pathlib import Path
from typing import Any

from benchmarks.ours import run_compass, write_jsonl
from tests.faults.store_proxy import StoreProxy
from tests.support.cluster import s3_server
from tests.support.servers import FakeLLM

SHARD_SIZE = 10
SMALL_RUNS = 5
LONG_PROMPTS, PROMPT_BYTES = 260, 100_000
_OPENCOMPASS_FOLDERS = {"predictions", "results"}


def store_requests(folder: Path) -> None:
    """Count a small shard's requests to a real S3 server, where the cache holds 10 and 1,000 earlier shards."""
    folder.mkdir(parents=True)
    with s3_server(folder) as settings:
        few, many = (_mean_store_requests(folder / str(shards), settings, shards) for shards in (10, 1000))
    print(f"=> {many / few:.2f}x the store requests")


def disk_space(folder: Path) -> None:
    """Measure the work dir, with its cache, after 2 models have answered 26 MB of prompts 4 times."""
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=rng.randint(2, 10))) for _ in range(50_000)]
    rows = [_sum(number) for number in range(LONG_PROMPTS)]
    for row in rows:
        passage = " ".join(rng.choices(words, k=PROMPT_BYTES // 5))[:PROMPT_BYTES]
        row["question"] = f"{passage}\n{row['question']}"
    file = write_jsonl(folder / "rows.jsonl", rows)
    with FakeLLM() as server:
        models = [server.model(name, revision=name, generation={"temperature": 0.7}) for name in ("old", "new")]
        usage = run_compass(folder, models=models, datasets=[{"name": "long", "path": str(file), "repeats": 4}])
        _require_replies(server, 2 * 4 * LONG_PROMPTS)

    work_dir = folder / "work"
    paths = list(work_dir.rglob("*"))
    ours = [path for path in paths if _OPENCOMPASS_FOLDERS.isdisjoint(path.relative_to(work_dir).parts)]
    print(f"{file.stat().st_size / 1e6:.0f} MB of prompts, 2 models, 4 repeats: {usage}")
    print(f"=> {_megabytes_on_disk(ours):.1f} MB on disk, and {_megabytes_on_disk(paths):.0f} with OpenCompass's files")


def _mean_store_requests(folder: Path, settings: dict[str, str], earlier_shards: int) -> float:
    """Fill a cache, and then count the requests of several runs, since only some of them merge its files."""
    with FakeLLM() as server, StoreProxy(settings["AWS_ENDPOINT_URL"]) as proxy:

        def run(name: str, numbers: list[int]) -> int:
            file = write_jsonl(folder / name / "rows.jsonl", [_sum(number) for number in numbers])
            requests_before = proxy.requests
            run_compass(
                folder / name,
                variables=settings | {"AWS_ENDPOINT_URL": proxy.url},
                cache_dir=f"s3://evals/{earlier_shards}",
                models=[server.model()],
                datasets=[{"name": "sums", "path": str(file)}],
                sharding={"max_samples": SHARD_SIZE},
            )
            return proxy.requests - requests_before

        cached, half = earlier_shards * SHARD_SIZE, SHARD_SIZE // 2
        run("earlier", list(range(cached)))
        rng = random.Random(0)
        counts = []
        for number in range(SMALL_RUNS):
            first_new = cached + number * half
            counts.append(
                run(f"small{number}", [*rng.sample(range(cached), half), *range(first_new, first_new + half)])
            )
        _require_replies(server, cached + SMALL_RUNS * half)
    mean = statistics.fmean(counts)
    print(f"{SHARD_SIZE} questions, half cached, after {earlier_shards} shards: {mean:.1f} store requests, of {counts}")
    return mean


def _sum(number: int) -> dict[str, Any]:
    return {"question": f"What is {number} + 7?", "answer": number + 7}


def _require_replies(server: FakeLLM, expected: int) -> None:
    if (replies := server.stats["completions"]) != expected:
        raise SystemExit(f"The server gave {replies} replies, where {expected} were needed.")


def _megabytes_on_disk(paths: list[Path]) -> float:
    """Hard links to one file count once."""
    blocks = {status.st_ino: status.st_blocks for status in map(Path.lstat, paths)}
    return sum(blocks.values()) * 512 / 1e6
