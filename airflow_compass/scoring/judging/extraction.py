"""Finding the answer that a judge has extracted from a reply. Its prose is never taken for one."""

import json
import re

ANSWER_KEY = "answer"
NO_ANSWER = "NO SINGLE ANSWER"
"""The judge's verdict on a reply that settles on no answer."""

_LONGEST_LINE = 2000
_MOST_WORDS_OF_A_FRAGMENT = 3
_LABEL = r"(?:(?:final|extracted|reply's|model's)[ _])*(?:answer|verdict|答案)"
# A weak judge may copy the texts that it was shown, with their tags.
_COPIED_TEXT = re.compile(r"^<(\w+-[0-9a-f]{8})>$.*?(?:^</\1>|\Z)", re.M | re.S)
_JSON_FIELD = re.compile(rf'[{{,]\s*"{_LABEL}"\s*:\s*', re.I)
_LABELLED_LINE = re.compile(rf"[-#_ ]*{_LABEL}[_ ]*[:：](?P<answer>.*)", re.I)
# A judge that speaks of the correct answer has solved the question.
_STATEMENT = re.compile(
    r".*(?:(?<!correct )(?<!right )(?<!true )(?<!actual )(?:\banswer(?: is\b ?:?| ?:))|答案[是为][:：]?)(?P<answer>.+)",
    re.I,
)
_WRAPPED = re.compile(r"<answer>(.*)</answer>|\[\[([^\[\]]*)\]\]|\"([^\"]*)\"", re.I)
_SAYS_NO_ANSWER = re.compile(
    r"\b(?:no|not (?:give|contain|state|provide) an?)[ _](?:(?:single|clear|final|definite|definitive)[ _])*answer\b",
    re.I,
)
_MAY_SAY_NO_ANSWER = re.compile(r"none|null|n/a|nothing|unclear|unknown|ambiguous|not (?:stated|given|found)", re.I)
# Chinese and Japanese have no spaces, so each of their characters counts. A single letter may be an option.
_WORD = re.compile(r"[぀-ヿ一-鿿]|(?<![\\a-z])[^\W\d_぀-ヿ一-鿿]{2,}")


def read_extracted_answer(text: str, shown: str) -> str | None:
    """Return the answer in a judge's reply, `NO_ANSWER` if it found none, or None if the reply is unreadable.

    The answer is looked for in JSON, on a line that starts with "Answer:", and then on the last line.

    Args:
        text: The judge's reply.
        shown: The question, the options and the reply that the judge was shown.
    """
    text = _COPIED_TEXT.sub("", text)
    lines = _lines(text)
    answer = _on_labelled_line(lines[-1:]) or _in_json(text) or _on_labelled_line(lines)
    ends_in_a_copy = len(lines) > 1 and "\n".join(lines[-2:]) in "\n".join(_lines(shown))
    if answer is None and lines and not ends_in_a_copy:
        answer = _on_last_line(lines[-1], shown)
    if answer is None:
        return None
    if wrapped := _WRAPPED.fullmatch(answer.removesuffix(".")):
        answer = "".join(filter(None, wrapped.groups())).strip()
    return NO_ANSWER if _is_no_answer(answer, shown) else answer or None


def _lines(text: str) -> list[str]:
    """Return the lines that hold text, without markdown. A single asterisk stays, since it may multiply."""
    lines = []
    for line in text.splitlines():
        if line.strip() and not line.lstrip().startswith("```"):
            lines.append(re.sub(r"`|(?<![\w)])\*\*|\*\*(?![\w(])", "", line).strip())
    return lines


def _in_json(text: str) -> str | None:
    fields = list(_JSON_FIELD.finditer(text))
    if not fields:
        return None
    try:
        # Numbers stay as they are written.
        value, _ = json.JSONDecoder(parse_float=str, parse_int=str).raw_decode(text, fields[-1].end())
    except (ValueError, RecursionError):
        return None
    if isinstance(value, dict):
        return None
    if isinstance(value, list):
        value = ", ".join(map(str, value))
    if value in (None, ""):
        return NO_ANSWER
    # The prompt asks for a labelled line, which a judge may put into the field.
    return _on_labelled_line(_lines(str(value))) or " ".join(str(value).split())


def _on_labelled_line(lines: list[str]) -> str | None:
    """Return what follows the last label that starts a line, on that line or else on the next."""
    for position in reversed(range(len(lines))):
        if labelled := _LABELLED_LINE.match(lines[position]):
            return labelled["answer"].strip() or next(iter(lines[position + 1 :]), None)
    return None


def _on_last_line(line: str, shown: str) -> str | None:
    """Return the answer that a line states or consists of, unless the line goes on in the judge's own words."""
    if len(line) > _LONGEST_LINE or line.startswith(">") or line.endswith((":", "：")):
        return None
    if _SAYS_NO_ANSWER.search(line) and " but " not in line:
        return NO_ANSWER
    statement = _STATEMENT.match(line)
    answer = statement["answer"].strip() if statement else line
    if _WRAPPED.fullmatch(answer) or _MAY_SAY_NO_ANSWER.fullmatch(answer.removesuffix(".")):
        return answer
    words = _WORD.findall(answer.casefold())
    shown_words = set(_WORD.findall(shown.casefold()))
    is_sentence = len(words) > _MOST_WORDS_OF_A_FRAGMENT and answer.endswith((".", "!", "?", "。"))
    if sum(word not in shown_words for word in words) > 1 or (is_sentence and not statement):
        return None
    return answer


def _is_no_answer(answer: str, shown: str) -> bool:
    answer = answer.strip("(). ")
    if _SAYS_NO_ANSWER.match(answer):
        return True
    # Such a word is the answer itself where the reply or an option has it.
    return bool(_MAY_SAY_NO_ANSWER.fullmatch(answer)) and not re.search(rf"\b{re.escape(answer)}\b", shown, re.I)
