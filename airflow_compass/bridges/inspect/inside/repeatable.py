"""Makes a task's random choices the same in each process, so that a replay asks what the cache holds.

Tasks shuffle their samples and options, and make ids for their tools' results. Inspect puts a nonce into a grader's
prompt. All these draw from a stream of the load or of the episode. Libraries keep their real randomness, since how
often they draw depends on such things as whether a download is cached.
"""

import functools
import random
import secrets
import sys
import sysconfig
import uuid
from collections.abc import Callable
from types import FrameType
from typing import Any

_LIBRARY_FOLDERS = (*(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")), "<")
_SEEDED_MODULES = ("inspect_ai.dataset", "inspect_ai.scorer", "inspect_ai.solver._multiple_choice", "inspect_evals")
_GO_BETWEENS = (__name__, "random", "secrets", "uuid", "shortuuid.main")


def is_library(file: str) -> bool:
    """Whether a file is Python's or an installed package's, and not the user's."""
    return file.startswith(_LIBRARY_FOLDERS)


def seed_task_code(package: str | None, current_stream: Callable[[], random.Random | None]) -> None:
    """Have the user's files and the task's package draw from `current_stream()`. Call it before they are imported."""
    seeded_modules = (*_SEEDED_MODULES, package) if package else _SEEDED_MODULES

    def callers_stream() -> random.Random | None:
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__") in _GO_BETWEENS:
            frame = frame.f_back
        if frame is None:
            return None
        is_seeded = frame.f_globals.get("__name__", "").startswith(seeded_modules)
        return current_stream() if is_seeded or not is_library(frame.f_code.co_filename) else None

    def replace(owner: object, name: str, seeded: Callable[..., Any]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def draw(*arguments: Any, **keywords: Any) -> Any:
            stream = callers_stream()
            return seeded(stream, *arguments, **keywords) if stream else original(*arguments, **keywords)

        setattr(owner, name, draw)

    set_seed = random.Random.seed

    def seed(stream: random.Random, generator: random.Random, a: Any = None, version: int = 2) -> None:
        set_seed(generator, stream.getrandbits(128) if a is None else a, version)

    replace(random.Random, "seed", seed)
    for name in random.__all__:
        if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
            replace(random, name, getattr(random.Random, name))
    replace(uuid, "uuid4", lambda stream: uuid.UUID(int=stream.getrandbits(128), version=4))
    replace(secrets, "token_bytes", lambda stream, nbytes=None: stream.randbytes(nbytes or 32))
