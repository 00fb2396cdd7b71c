"""Finding the option that a reply to a multiple-choice question commits to."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from airflow_compass.records import LETTERS
from airflow_compass.scoring.answers import prose
from airflow_compass.scoring.answers.prose import HEDGED

_LONGEST_STATEMENT = 2000
# A model that is stuck in a loop may name an option a thousand times over.
_MOST_OPTIONS_IN_A_ROW = 200
# Most replies are no more than this, and mean the same whatever the options say.
_LETTER_ONLY = re.compile(r" *(?:The answer is |Answer: |ANSWER: )?(?:([A-Z])|\(([A-Z])\))\.?[ \n]*")
_STATEMENT = re.compile(
    prose.STATEMENT + r"|\b(?:correct|right|best|the|my|final) (?:option|choice|letter|one|statement) ?(?:is\b ?:?|:)"
    r"|\bI(?:'ll|'d| will| would)? (?:choose|pick|select|go with|say)\b"
    r"|正确的?(?:选项|一项)?(?:是|为) ?:?|(?<![不错别])选择?(?!项) ?:?",
    re.I,
)
_WEAK_STATEMENT = re.compile(r"\b(?:it(?: is|'s| must be| should be)|so|therefore|thus|hence)\b,?|应该是", re.I)
_FILLER = re.compile(
    r"(?:[\s:\"'“「]|\b(?:the )?(?:option|letter|choice)\b|选项|" + prose.BOX + r"|"
    r"\b(?:clearly|definitely|therefore|thus|actually|indeed|(?:most )?(?:likely|probably))\b,?)*",
    re.I,
)
_LABEL = r"[(\[【]?([A-Za-z])(?![A-Za-z0-9'+]|-[A-Za-z]|\.[A-Za-z]\b)[)\]】]?"
_LEADING_LABEL = re.compile(_LABEL)
_NOT_AN_ARTICLE = re.compile(r"(?! +[a-z0-9])| +(?:because|since|as|is|and|or|which|with|but|for|given|so|here)\b")
_SECOND_LABEL = re.compile(
    rf"[ ,(]*(?:{prose.HEDGE_WORD}|and|maybe|perhaps|possibly|[/,、&和与])(?: ?(?:or|maybe|perhaps|possibly|option))* *"
    r"\(?[A-Z](?![A-Za-z0-9'])\)?(?! +(?!(?:or|and|depending|but)\b)[a-z])(?!项?[是不错都])"
)
_APPROVAL = re.compile(
    r"(?<![A-Za-z])\(?([A-Z])\)?(?: (?:is|seems|would be|must be) (?:the )?(?:only )?(?:correct|right|best|answer)\b"
    r"|(?:选项|项)?(?:是对的|是正确的?|正确))"
)
_JOINED_BEFORE = re.compile(r"(?:\b(?:or|and|nor|if|whether)|[、和或与/])(?: option)? *$", re.I)
_LABELLED_LINE = re.compile(r"^[ \-#>]*(?:[Oo]ption )?\(?([A-Z])(?:[).:、]| *$)", re.M)
_NEGATION = re.compile(r"\b(?:not|never|no|neither|nor|except|either|wrong|incorrect|false)\b|n't|\?|[不非错]", re.I)
_LABEL_ALONE = re.compile(rf"{_LABEL}\.?")
_OPENING_LABEL = re.compile(r"(?:[Oo]ption )?\(?[A-Za-z](?:[).:,、。]| *(?:\n|$)| [-(])")
_REJECTION = re.compile(r"\b(?:is|are) (?:wrong|incorrect|not correct)\b")
_OPTION_LIST = re.compile(r"\(?A[).:] [^\n]*\n *\(?B[).:] ")
_ANOTHER_FOLLOWS = re.compile(rf",? ?(?:{prose.HEDGE_WORD}|and)\b")
_PHRASE_END = re.compile(r"$|[.,](?!\d)|[;!。]| ?[(]| (?:because|since|as|which)\b")


def extract_choice(reply: str, choices: Sequence[str]) -> str | None:
    """Return the letter of the last option that the reply commits to, by its letter or its text.

    A reply that offers several options, or only mentions one, has no answer.
    """
    if letter_only := _LETTER_ONLY.fullmatch(reply):
        letter = letter_only[1] or letter_only[2]
        if letter in LETTERS[: len(choices)]:
            return letter
    return prose.final_answer(reply, ChoiceReader(choices).read)


class ChoiceReader:
    """Reads replies to one question. Its steps return a letter, `HEDGED`, or None if they find nothing."""

    def __init__(self, choices: Sequence[str]) -> None:
        self._choices = choices
        self._letters = set(LETTERS[: len(choices)])
        self._lines_without_option: set[str] = set()
        """Remembered, since a reply that repeats an option would otherwise take exponential time."""

    @cached_property
    def _texts(self) -> dict[str, str]:
        """Each option's normalised text, by its letter. Preparing them costs more than reading a short reply."""
        return {letter: _normalise(prose.plain(text)) for letter, text in zip(LETTERS, self._choices, strict=False)}

    def read(self, reply: str) -> str | None:
        """Try the ways of giving an answer, from the most explicit to the least."""
        text = prose.plain(reply).strip()
        if statements := list(self._statements(text)):
            _, letter = max(statements)
            return letter or None
        if prose.DECLINE.search(text) and _normalise(text) not in self._texts.values():
            return None
        return self._lone_label(text) or self._conclusion(text) or self._only_option_named(text)

    def _statements(self, text: str) -> Iterator[tuple[int, str]]:
        """Yield the position and the letter of each "the answer is B" and "B is correct"."""
        for statement in _STATEMENT.finditer(text):
            letter = self._leading_option(text[statement.end() :])
            if letter is not None:
                yield statement.end(), letter
        approvals = [approval for approval in _APPROVAL.finditer(text) if approval[1] in self._letters]
        # A reply that calls each of several options correct is weighing them.
        if len({approval[1] for approval in approvals}) > 1:
            return
        for approval in approvals:
            if not _JOINED_BEFORE.search(text, 0, approval.start()):
                yield approval.start(), approval[1]

    def _leading_option(self, text: str, *, by_text: bool = True) -> str | None:
        """Find the option that the text opens with: by its label or, with `by_text`, also by its text."""
        text = prose.without_prefix(text[:_LONGEST_STATEMENT], _FILLER)
        if by_text:
            sentence = _normalise(prose.first_sentence(text))
            # Anything as short as "(b)" may be a label.
            if len(sentence) > 3 and (letter := self._letter_of(sentence)):
                return letter
        label = _LEADING_LABEL.match(text)
        if label and self._is_label(label, text):
            letter = label[1].upper()
            if _OPTION_LIST.match(text) or self._second_label_follows(letter, text[label.end() :]):
                return HEDGED
            return letter
        return self._leading_option_text(_normalise(text.partition("\n")[0])) if by_text else None

    def _is_label(self, label: re.Match[str], text: str) -> bool:
        """Whether a leading letter names an option, and is no word such as "a" or "I"."""
        letter, rest = label[1], text[label.end() :]
        if letter.upper() not in self._letters:
            return False
        in_brackets = label[0] != letter
        if in_brackets or (letter.isupper() and (letter not in "AI" or _NOT_AN_ARTICLE.match(rest))):
            return True
        if _normalise(rest).startswith(self._texts[letter.upper()]):
            return True
        return letter.islower() and not re.match(r" *\w", rest) and letter not in self._texts.values()

    def _second_label_follows(self, letter: str, rest: str) -> bool:
        """Whether the text after a label goes on, perhaps past that option's text, to something like "or C"."""
        # This spares most replies the compiling of a pattern.
        if not _SECOND_LABEL.search(rest):
            return False
        option_text = re.compile(rf"[ .:(-]*{re.escape(self._texts[letter])}\)?", re.I)
        return bool(_SECOND_LABEL.match(prose.without_prefix(rest, option_text)))

    def _letter_of(self, text: str) -> str | None:
        return next((letter for letter, option in self._texts.items() if option == text), None)

    def _leading_option_text(self, line: str, options_before: int = 0) -> str | None:
        """Find the option whose text opens the line, perhaps after an article, as a whole phrase."""
        if options_before > _MOST_OPTIONS_IN_A_ROW or line in self._lines_without_option:
            return None
        for text in (line, re.sub(r"^(?:the|an?) ", "", line)):
            # Of an option that is only markup, such as "$", nothing is left to match.
            options = [option for option in self._texts.values() if option and text.startswith(option)]
            if not options:
                continue
            option = max(options, key=len)
            rest = text[len(option) :]
            if _ANOTHER_FOLLOWS.match(rest) or self._leading_option_text(rest.lstrip(",、/ "), options_before + 1):
                return HEDGED
            if _PHRASE_END.match(rest):
                return self._letter_of(option)
        self._lines_without_option.add(line)
        return None

    def _lone_label(self, text: str) -> str | None:
        """Find a label that makes up the last line or opens the reply, unless the reply only lists the options."""
        letters = [line[1] for line in _LABELLED_LINE.finditer(text) if line[1] in self._letters]
        lists_options = len(set(letters)) > 1
        first_line, last_line = text.partition("\n")[0], text.rpartition("\n")[2].strip()
        # Beside a list of the options, a label is an answer only if the list holds it too.
        if _LABEL_ALONE.fullmatch(last_line) and (not lists_options or letters[-1] in letters[:-1]):
            return self._leading_option(last_line, by_text=False)
        if lists_options:
            if _LABEL_ALONE.fullmatch(first_line.strip()) and letters[0] in letters[1:]:
                return self._leading_option(first_line.strip(), by_text=False)
            return None
        if _OPENING_LABEL.match(text):
            return None if _REJECTION.search(prose.first_sentence(text[3:])) else self._leading_option(text)
        return self._letter_of(_normalise(first_line))

    def _conclusion(self, text: str) -> str | None:
        """Find the label after the last "so", "it is" or the like, in a sentence that does not deny it."""
        for statement in reversed(list(_WEAK_STATEMENT.finditer(text))):
            letter = self._leading_option(text[statement.end() :], by_text=False)
            if letter is not None and not _NEGATION.search(prose.sentence_around(text, statement.end())):
                return letter
        return None

    def _only_option_named(self, text: str) -> str | None:
        """Find the only option that is named: by label and text anywhere, or by text at the end of one sentence."""
        normal_text = _normalise(text)
        mentions = {}
        for letter, option in self._texts.items():
            if mention := re.search(rf"(?<![a-z0-9.-]){re.escape(option)}(?![a-z0-9]|[.,]\d)", normal_text):
                mentions[letter] = mention
        if len(mentions) != 1:
            return None
        [(letter, mention)] = mentions.items()
        has_label = re.search(rf"(?<![a-z]){letter.lower()}[).:] ?$", normal_text[: mention.start()])
        ends_reply = mention.end() == len(normal_text) and _normalise(prose.first_sentence(text)) == normal_text
        is_doubted = _NEGATION.search(prose.sentence_around(normal_text, mention.start()).replace(mention[0], ""))
        return letter if (has_label or ends_reply) and not is_doubted else None


def _normalise(text: str) -> str:
    """Fold case and white space, and drop a closing full stop unless the text is nothing else."""
    return " ".join(text.casefold().split()).rstrip(".。") or text.casefold()
