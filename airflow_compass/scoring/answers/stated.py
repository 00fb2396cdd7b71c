"""Finding the words that a reply gives as its answer, whatever their kind."""

import re
from typing import NamedTuple

from airflow_compass.scoring.answers import prose

_STATEMENT = re.compile(prose.STATEMENT_IN_WORDS + r"|<answer>|【答案】 ?:?", re.I)
_ANSWER_LABEL = re.compile(
    r"^[\s*#]*(?:(?:the )?(?:final )?answer(?: is\b[*:]*|\**:)|答案(?:是|为)?[:：]|答案[是为])", re.I
)
_BOX_OPENING = re.compile(r"\\(?:boxed|fbox)\s*(?=\{)|\\boxed +")
_BRACE_OR_ESCAPE = re.compile(r"\\.|[{}]", re.S)
_DISPLAYED_FORMULA = re.compile(r"\$\$.+?\$\$|\\\[.+?\\\]", re.S)
_NEXT_SENTENCE = re.compile(r"(?<=[^A-Z\s]\.) +(?=[A-Z][a-z]* )")
_TEXT_COMMAND = re.compile(r"\\text(?:bf|rm)?\{([^{}]*)\}")
_WRAPPERS = (("**", "**"), ("*", "*"), ("`", "`"), ("$", "$"), ("\\(", "\\)"), ("\\[", "\\]"), ('"', '"'), ("“", "”"))
_LONGEST_BOX = 5000
_LONGEST_BOX_WITHOUT_BRACES = 200
_LONGEST_FORMULA = 2000


class Box(NamedTuple):
    """A \\boxed{...} and its place in the text."""

    start: int
    end: int
    content: str


class Statement(NamedTuple):
    """What follows words such as "the answer is", and the position at which those words end."""

    position: int
    line: str


def stated_answer(text: str) -> str | None:
    """Return the last box or statement, whichever comes later, or else a reply of one line."""
    all_boxes, statement = boxes(text), last_statement(text)
    if all_boxes and (not statement or all_boxes[-1].end > statement.position):
        answer = all_boxes[-1].content
    elif statement:
        answer = _NEXT_SENTENCE.split(statement.line, maxsplit=1)[0]
    elif "\n" not in text.strip():
        answer = text
    else:
        return None
    return strip_markup(answer) or None


def short_answer(reply: str) -> str:
    """Return a reply that should be nothing but an answer, without a leading "Answer:" or an invented question."""
    return _ANSWER_LABEL.sub("", prose.before_next_question(reply)).strip()


def boxes(text: str) -> list[Box]:
    """Return each \\boxed{...} that is closed, and each \\boxed x, in order."""
    closed_boxes = []
    for opening in _BOX_OPENING.finditer(text):
        start = opening.end()
        if not text.startswith("{", start):
            word = re.split(r"[\s$]", text[start : start + _LONGEST_BOX_WITHOUT_BRACES], maxsplit=1)[0]
            closed_boxes.append(Box(opening.start(), start + len(word), word))
        elif closing := _closing_brace(text, start):
            closed_boxes.append(Box(opening.start(), closing.end(), text[start + 1 : closing.start()].strip()))
    return closed_boxes


def _closing_brace(text: str, start: int) -> re.Match[str] | None:
    depth = 0
    for brace in _BRACE_OR_ESCAPE.finditer(text, start, start + _LONGEST_BOX):
        depth += {"{": 1, "}": -1}.get(brace[0], 0)
        if depth == 0:
            return brace
    return None


def last_statement(text: str) -> Statement | None:
    """Return the line or the displayed formula after the last "the answer is" that has one."""
    # The replacements keep the length, so that positions carry over to the text itself.
    searchable = text.replace("**", "  ").replace("：", ":")
    for words in reversed(list(_STATEMENT.finditer(searchable))):
        rest = re.sub(r"^[\s:：]*(?:\*\*[:：]?\s)?\s*", "", text[words.end() :])
        if formula := _DISPLAYED_FORMULA.match(rest[:_LONGEST_FORMULA]):
            return Statement(words.end(), formula[0])
        if line := re.split(r"\n|</answer>|<eoa>", rest, maxsplit=1)[0].strip():
            return Statement(words.end(), line)
    return None


def strip_markup(answer: str) -> str:
    """Remove the markdown, LaTeX and quotation marks around an answer, and the full stop after it."""
    previous = None
    while answer != previous:
        previous = answer
        answer = _TEXT_COMMAND.sub(r"\1", answer).strip().removesuffix(".").removesuffix("。").strip()
        for opening, closing in _WRAPPERS:
            if len(answer) > 2 * len(opening) and answer.startswith(opening) and answer.endswith(closing):
                answer = answer[len(opening) : -len(closing)]
        # Bold type that began before the answer, as in "**The answer is no**".
        if answer.count("**") == 1 and answer.endswith("**"):
            answer = answer[:-2]
    return answer
