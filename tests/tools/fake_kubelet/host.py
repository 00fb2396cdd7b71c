"""What all pods share: the folders that play the image, and the fake GPUs."""

import threading
from dataclasses import dataclass, field
from pathlib import Path

GPUS_BY_NODE = {"gpu-node": 2, "cpu-node": 0}


@dataclass
class Host:
    state: Path
    bwrap: str
    container_path: str
    exposed_folders: list[str]
    free_gpus: set[int] = field(default_factory=lambda: set(range(GPUS_BY_NODE["gpu-node"])))
    gpu_lock: threading.Lock = field(default_factory=threading.Lock)
