"""Finding the Python expression that a reply predicts as the input or the output of a function named f."""

import ast
import re
import warnings
from collections.abc import Iterator

_LONGEST_EXPRESSION = 5000
_MOST_LINES = 50
_STATEMENT = re.compile(
    r"(?:\b(?:answer|output|result|input)(?:\*\*)?(?: is\b| would be\b| will be\b|[:：])|\breturns\b|"
    r"<answer>|答案[是为:：])"
    r"[\s:：]*+(?:\*\*[:：]?\s)?\s*+(?:```\w*+\s++)?",
    re.I,
)
_ASSERTION = re.compile(r"\bassert (?=f\()")
_FENCED = re.compile(r"^[ \t]*+```[^\n`]*+\n([^`]*+)", re.M)


def extract_prediction(reply: str, *, of_output: bool) -> ast.expr | None:
    """Return the predicted expression. Of `f(x) == y`, that is y for an output and f(x) for an input."""
    for candidate in _candidates(reply):
        node = _read(candidate[:_LONGEST_EXPRESSION])
        if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Eq) and isinstance(node.left, ast.Call):
            return node.comparators[0] if of_output else node.left
        if node:
            return node
    return None


def _candidates(reply: str) -> Iterator[str]:
    """Yield the texts that may be the prediction, the likeliest first."""
    text = reply.rpartition("[ANSWER]")[2].partition("[/ANSWER]")[0].strip()
    lines = [line for line in text.split("\n") if line.strip() and not line.lstrip().startswith("```")]
    for assertion in list(_ASSERTION.finditer(text))[-1:]:
        yield _line_at(text, assertion.end())
    # A literal may itself hold words such as "the answer is".
    yield "\n".join(lines)
    for statement in reversed(list(_STATEMENT.finditer(text))[-_MOST_LINES:]):
        yield _line_at(text, statement.end()).partition("</answer>")[0]
    yield from reversed([block for block in _FENCED.findall(text) if block.strip()][-_MOST_LINES:])
    yield from lines[:_MOST_LINES]


def _line_at(text: str, start: int) -> str:
    return text[start : start + _LONGEST_EXPRESSION].partition("\n")[0]


def _read(text: str) -> ast.expr | None:
    """Parse an expression that may stand in markdown, or before a full stop or another sentence."""
    text = text.strip()
    quoted = re.match(r"\**`+([^`]+)`", text)
    first_sentence = re.split(r"\.\s+(?=[A-Z])", text, maxsplit=1)[0]
    for form in (text, quoted[1] if quoted else "", text.partition("`")[0], first_sentence.strip("`*. ")):
        node = _parse(form.strip())
        # A word such as "Sure" is an expression too.
        if node and not (isinstance(node, ast.Name) and node.id[0].isupper()):
            return node
    return None


def _parse(text: str) -> ast.expr | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            node = ast.parse(text, mode="eval").body
            # An expression may parse and still be too deep to write out again.
            ast.unparse(node)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return None
    return node
