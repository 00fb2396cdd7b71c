"""Reading a reply as prose: its decoration, and the places where it states, withdraws or declines an answer."""

import re
from collections.abc import Callable

BOX = "\x02"
"""The character that `plain` leaves where a \\boxed{ or an <answer> began."""
HEDGED = ""
"""What a reader returns for a reply that offers several answers. Unlike None, it ends the search for one."""

_TO_ASCII = {
    **{wide: wide - 0xFEE0 for wide in range(0xFF01, 0xFF5F)},
    **dict.fromkeys(map(ord, "−–"), "-"),
    **dict.fromkeys(map(ord, "\u00a0\u3000"), " "),
    ord("’"): "'",
    ord("\r"): None,
    ord(BOX): None,
}
_TEXT_COMMAND = re.compile(r"\\(?:text(?:bf|it|rm)?|math(?:bf|rm|it)|mbox)\s*\{([^{}]*)\}")
_BOXED = re.compile(r"\\(?:boxed|fbox)\s*\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}|<answer>([^<]{0,200})</answer>")
_DECORATION = re.compile(
    r"\*\*+|(?<![\w)\s])\*|(?<!\S)\*(?=\S)|\*(?=[.,]|$)|__|`|\\[()\[\]]|\\?\$|\\left|\\right", re.M
)
_NEXT_QUESTION = re.compile(r"\n[ #*]*(?:Question|Q|Problem|问题|题目) ?\d*[*]*[:：]")

# The words that introduce an answer, such as "the answer is". In plain text, a box introduces one too.
STATEMENT_IN_WORDS = (
    r"(?<!wrong )(?<!incorrect )(?<!tempting )(?<!if the )(?<!whether the )\banswer\b[\"']?"
    r"(?: (?:to|for) (?:the|this|your) (?:question|problem)| here| choice| option| letter)?"
    r"(?: *(?:therefore |then |thus )?(?:is|(?:would|should|must|will|has to) be|remains)\b *:?| *[:=]| +- | *(?=\n))"
    r"|(?<!错误)(?:答案|答)(?:选项)?(?: ?(?:应该|应当|应|就|只能)?(?:是|为|选) ?:?| ?:)"
)
STATEMENT = f"{STATEMENT_IN_WORDS}|{BOX}"
HEDGE_WORD = r"(?:or|或者?|还是)"
DECLINE = re.compile(
    r"\b(?:do(?:n't| not) know|no idea|not (?:sure|certain|enough information|possible to)|unsure|unclear|impossible to"
    r"|(?:can(?:not|'t| not)|could(?:n't| not)|unable to|not able to|won't) (?:be )?"
    r"(?:answer|tell|say|decide|determine|help|solve|work|calculate|compute|figure|choose|provide|give|find)"
    r"|insufficient)|不知道|不确定|无法|不能确定",
    re.I,
)
_RETRACTION = re.compile(
    r"\b(?:(?:wait|actually),? no\b|no,? wait\b|(?:that|this)(?: is|'s| was) (?:wrong|incorrect|not right|a mistake)"
    r"(?=[.,!;:])|I (?:was wrong|made a mistake|take that back)|scratch that|on second thought|correction:)"
    r"|(?<![\w])(?:不对|更正)[,。!:]",
    re.I,
)
_SENTENCE_END = re.compile(r"[.!?](?=\s|$)|[。;\n]")


def plain(text: str) -> str:
    """Return the text without markdown, LaTeX wrappers or full-width forms, and with `BOX` in place of each box."""
    text = text.translate(_TO_ASCII)
    # Twice, for one command inside another.
    text = _TEXT_COMMAND.sub(r"\1", _TEXT_COMMAND.sub(r"\1", text))
    text = _BOXED.sub(lambda box: f"{BOX}{(box[1] or box[2] or '').strip()} ", text)
    return _DECORATION.sub("", text)


def final_answer(reply: str, read: Callable[[str], str | None]) -> str | None:
    """Return the answer that `read` finds after the reply's last retraction.

    A base model may go on to invent another question. The text from there on is read only if no answer precedes it.
    """
    first_part, *invented = _NEXT_QUESTION.split(reply, maxsplit=1)
    candidates = [first_part, reply] if invented else [reply]
    for text in candidates:
        if answer := read(_RETRACTION.split(text)[-1]):
            return answer
    return None


def before_next_question(reply: str) -> str:
    """Return the reply up to a question that the model went on to invent."""
    return _NEXT_QUESTION.split(reply.lstrip(), maxsplit=1)[0]


def first_sentence(text: str) -> str:
    """Return the text's first sentence, without its closing mark."""
    return _SENTENCE_END.split(text.lstrip(), maxsplit=1)[0]


def sentence_around(text: str, position: int) -> str:
    """Return the sentence that holds this position, with its closing mark."""
    start = max((mark.end() for mark in _SENTENCE_END.finditer(text) if mark.end() <= position), default=0)
    closing_mark = _SENTENCE_END.search(text, position)
    return text[start : closing_mark.end()] if closing_mark else text[start:]


def without_prefix(text: str, pattern: re.Pattern[str]) -> str:
    """Return the text after what the pattern matches at its start."""
    prefix = pattern.match(text)
    return text[prefix.end() :] if prefix else text


def last_marked(text: str, pattern: re.Pattern[str]) -> str | None:
    """Return the first group of the pattern's last match, or the whole match if the pattern has no group."""
    matches = list(pattern.finditer(text))
    if not matches:
        return None
    return matches[-1][1 if pattern.groups else 0]
