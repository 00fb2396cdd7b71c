"""Finding the Python expression that a reply predicts as the input or the output of a function named f."""

import ast
import re
import warnings

from airflow_compass.scoring.answers.stated import last_statement

_LONGEST_EXPRESSION = 5000


def extract_prediction(reply: str, *, of_output: bool) -> ast.expr | None:
    """Return the predicted expression. Of `f(x) == y`, that is y for an output and f(x) for an input."""
    for candidate in _candidates(reply):
        node = _parse(candidate.strip().strip("`")) or _parse(candidate.strip("`*. "))
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq) and isinstance(node.left, ast.Call):
            return node.comparators[0] if of_output else node.left
        if node:
            return node
    return None


def _candidates(reply: str) -> list[str]:
    """Return the texts that may be the prediction: the last assertion, a stated answer, all lines, the first line."""
    tagged = re.findall(r"\[ANSWER\](.*?)(?:\[/ANSWER\]|\Z)", reply, re.S)
    text = (tagged[-1] if tagged else reply.partition("[/ANSWER]")[0]).strip()
    candidates = re.findall(r"\bassert (f\(.*)", text)[-1:]
    if statement := last_statement(text):
        candidates.append(statement.line)
    lines = [line for line in text.split("\n") if line.strip() and not line.startswith("```")]
    return [*candidates, "\n".join(lines), *lines[:1]]


def _parse(text: str) -> ast.expr | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            node = ast.parse(text[:_LONGEST_EXPRESSION], mode="eval").body
            # An expression may parse and still be too deep to write out again.
            ast.unparse(node)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
    return node
