"""This machine's GPUs, and which of them a worker gets."""

import os
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence

_SECONDS_TO_LIST = 30


def visible_gpus() -> list[str]:
    """List the GPUs as CUDA_VISIBLE_DEVICES would name them. Asking torch would take seconds, and memory on each."""
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        names = [name.strip() for name in os.environ["CUDA_VISIBLE_DEVICES"].split(",")]
        return [name for name in names if name and not name.startswith("-")]
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, check=True, timeout=_SECONDS_TO_LIST)
    except (OSError, subprocess.SubprocessError):
        return []
    return listing.stdout.split()


def free_gpus(gpus: Sequence[str], in_use: Iterable[str], count: int, workers_per_gpu: int) -> list[str] | None:
    """Return the `count` least used GPUs, or None if too few have room. `in_use` names a GPU once for each worker."""
    workers_on = Counter(in_use)
    with_room = sorted((gpu for gpu in gpus if workers_on[gpu] < workers_per_gpu), key=lambda gpu: workers_on[gpu])
    return with_room[:count] if len(with_room) >= count else None
