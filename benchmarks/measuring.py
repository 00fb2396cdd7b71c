"""Running a command and taking its time and memory, and the tools to run."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

HOME = Path(os.environ.get("COMPASS_BENCH_DIR") or "~/.cache/airflow-compass/bench").expanduser()
COMPASS = [sys.executable, "-m", "airflow_compass"]
THREADS = len(os.sched_getaffinity(0))

_TORCH = "torch==2.13.0"
_PEERS = {
    "lm-eval": [_TORCH, "lm-eval[api,hf]==0.4.13"],
    "opencompass": [_TORCH, "opencompass==0.5.4", "pyarrow<21", "datasets==3.6.0", "transformers<5"],
    "inspect": ["inspect-ai", "openai"],
}
_ENVIRONMENT = {
    **dict.fromkeys(("HF_HUB_DISABLE_TELEMETRY", "DO_NOT_TRACK", "HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE"), "1"),
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "HF_DATASETS_CACHE": str(HOME / "datasets"),
    "OMP_NUM_THREADS": str(THREADS),
    "OPENAI_API_KEY": "none",
    "PYTHONDONTWRITEBYTECODE": "",
}
# A process starts out with its parent's peak of memory, so its parent must be small.
_LAUNCHER = """
import os, sys, time
started = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[1], sys.argv[1:], os.environ), 0)
figures = time.perf_counter() - started, used.ru_utime + used.ru_stime, used.ru_maxrss / 1024
print(os.waitstatus_to_exitcode(status), *figures, file=open("usage.txt", "w"), flush=True)
"""


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu_seconds: float
    megabytes: float
    """The peak of the largest process."""

    @property
    def computing(self) -> float:
        """The time of work that never waits. On one core that is its CPU time, which other load does not inflate."""
        return self.cpu_seconds if THREADS == 1 else self.seconds

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s, {self.cpu_seconds:.2f} s of CPU, {self.megabytes:.0f} MB"


def measure(command: Sequence[object], folder: Path, *, status: int = 0, **variables: str) -> Usage:
    """Run a command in `folder`, with its output in log.txt there."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log.txt").open("wb") as log:
        subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, *map(str, command)],
            cwd=folder,
            env=os.environ | _ENVIRONMENT | variables,
            stdout=log,
            stderr=log,
            check=True,
        )
    exit_status, *usage = map(float, (folder / "usage.txt").read_text().split())
    if exit_status != status:
        raise SystemExit(f"{command[0]} exited with {exit_status:.0f}:\n{(folder / 'log.txt').read_text()[-3000:]}")
    return Usage(*usage)


def peer_program(peer: str, program: str) -> Path:
    """Return a peer's program. Each peer is installed in its own environment, since their dependencies conflict."""
    environment = HOME / peer
    if not (environment / "bin" / program).exists():
        print(f"Installing {peer} into {environment}")
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([environment / "bin/python", "-m", "pip", "install", "--quiet", *_PEERS[peer]], check=True)
    return environment / "bin" / program


def model_folder() -> str:
    """Download the small model that the benchmarks use, and return its folder."""
    from huggingface_hub import snapshot_download

    return str(
        snapshot_download(
            "HuggingFaceTB/SmolLM2-135M-Instruct", allow_patterns=["*.json", "*.txt", "model.safetensors"]
        )
    )


def lm_eval_model_args(model: str, folder: Path) -> str:
    """Return the harness's `--model_args`, with a copy of the tokenizer in `folder` that keeps to tokenizer.json.

    Its `AutoTokenizer` would drop SmolLM2's rule for digits, and so give the model other tokens than we do.
    """
    tokenizer = folder / "tokenizer"
    tokenizer.mkdir(exist_ok=True)
    shutil.copyfile(Path(model, "tokenizer.json"), tokenizer / "tokenizer.json")
    config = json.loads(Path(model, "tokenizer_config.json").read_text())
    config["tokenizer_class"] = "PreTrainedTokenizerFast"
    (tokenizer / "tokenizer_config.json").write_text(json.dumps(config))
    return f"pretrained={model},tokenizer={tokenizer},dtype=float32"
