"""Finds, by reading a row's tests, a check that never runs or whose failure is lost.

Trying the tests on a wrong program cannot show these, since any other check of the row fails that program too.
"""

import textwrap
from collections.abc import Sequence

from airflow_compass.sandbox.lost_checks import bash, javascript, python
from airflow_compass.sandbox.programs import Language

_FINDERS = {"python": python.find, "javascript": javascript.find, "bash": bash.find}
_LONGEST_QUOTE = 80


def find_lost_check(language: Language, tests: Sequence[str]) -> str | None:
    """Return a message that quotes the first lost check and gives the fix, or None if there is none."""
    for code, problem in _FINDERS[language](tuple(tests)):
        quote = textwrap.shorten(code, _LONGEST_QUOTE, placeholder=" ...")
        return f"its tests could pass wrong code: `{quote}` {problem}"
    return None
