"""What the sandbox is given to run."""

from dataclasses import dataclass
from typing import Literal

Language = Literal["python", "javascript", "bash"]


@dataclass(frozen=True)
class Limits:
    """What one program may use, together with its tests."""

    seconds: float = 5
    """Processor time, over all its processes."""
    memory: int = 2**30
    """Bytes, over all its processes."""
    tasks: int = 64
    """Processes and threads at a time."""
    output: int = 2**24
    """Bytes, printed and in files together."""


@dataclass(frozen=True)
class Program:
    """A model's code and its tests. All but `parts` and `candidate` comes from the dataset, and is trusted.

    Attributes:
        language: The language of all the code.
        parts: The model's code, in parts that run one after another in one scope.
        tests: The tests, each of which must pass. Without any, the code passes if it runs to its end.
        setup: Python code that runs first.
        prompt: The code that the model was given. The tests use its helpers, and not the model's copies of them.
        entry_point: The function that the model was asked for, if the dataset names it.
        candidate: The function to hand to the tests' `check`, if the dataset does not name it.
    """

    language: Language
    parts: tuple[str, ...]
    tests: tuple[str, ...] = ()
    setup: str = ""
    prompt: str = ""
    entry_point: str = ""
    candidate: str = ""


class BrokenTestsError(Exception):
    """A row's tests cannot tell a right program from a wrong one. The message says why, as a clause."""
