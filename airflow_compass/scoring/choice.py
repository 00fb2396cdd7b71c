"""Multiple choice: the last option that a reply commits to, or the likeliest one."""

import re
from collections.abc import Iterator, Sequence

from airflow_compass.records import LETTERS, PlannedScorer, Sample
from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring import prose
from airflow_compass.scoring.base import Attempt, Score, Scorer
from airflow_compass.spec import Section

CIRCULAR = "circular_accuracy"
_HEDGED = ""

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


class ChoiceSettings(Section):
    circular: bool = False
    """Ask each question once for each rotation of its options. It is right only if all of them are."""
    per_character: bool = False
    """Also report accuracy_norm, which divides each option's log-probability by its length."""


class ChoiceScorer(Scorer):
    Settings = ChoiceSettings
    methods = ("gen", "loglikelihood", "ppl")

    def __init__(self, planned: PlannedScorer) -> None:
        super().__init__(planned)
        circular = self.settings.circular
        names = [CIRCULAR, "accuracy"] if circular else ["accuracy"]
        if self.settings.per_character:
            names.append("accuracy_norm")
        self.declared_metrics = tuple(Metric(name=name) for name in names)
        self.traits = ScorerTraits(quick=True, picks_option=True, rotates_options=circular, can_be_step=not circular)

    def right_reply(self, sample: Sample) -> str:
        return f"The answer is ({sample.reference})."

    def objection(self, sample: Sample) -> str | None:
        return None if sample.choices else "the choice scorer needs options. Name their columns in 'choices'"

    def score(self, attempt: Attempt) -> Score:
        sample, logprobs = attempt.sample, [option.logprob for option in attempt.reply.options]
        letter = _likeliest(logprobs) if logprobs else extract_choice(attempt.reply.text, sample.choices)
        if letter is None:
            return Score()
        values = dict.fromkeys(self.metrics or (), float(letter == sample.reference))
        if logprobs and self.settings.per_character:
            lengths = [max(len(text.removeprefix(" ")), 1) for text in sample.continuations]
            scaled = [logprob / length for logprob, length in zip(logprobs, lengths, strict=True)]
            values["accuracy_norm"] = float(_likeliest(scaled) == sample.reference)
        return Score(letter, values)


def _likeliest(logprobs: Sequence[float]) -> str:
    return LETTERS[logprobs.index(max(logprobs))]


def extract_choice(reply: str, choices: Sequence[str]) -> str | None:
    return prose.final_answer(reply, _Reader(choices).read)


class _Reader:
    def __init__(self, choices: Sequence[str]) -> None:
        self._texts = {letter: _folded(prose.plain(text)) for letter, text in zip(LETTERS, choices, strict=False)}

    def read(self, reply: str) -> str | None:
        text = prose.plain(reply).strip()
        if stated := max(self._statements(text), default=None):
            return stated[1] or None
        if prose.DECLINE.search(text) and _folded(text) not in self._texts.values():
            return None
        return self._standing_alone(text) or self._concluded(text) or self._only_one_named(text)

    def _statements(self, text: str) -> Iterator[tuple[int, str]]:
        for statement in _STATEMENT.finditer(text):
            if (letter := self._option_at(text[statement.end() :])) is not None:
                yield statement.end(), letter
        # A reply that calls each of several options correct is weighing them.
        approvals = [approval for approval in _APPROVAL.finditer(text) if approval[1] in self._texts]
        for approval in approvals if len({approval[1] for approval in approvals}) == 1 else ():
            if not _JOINED_BEFORE.search(text, 0, approval.start()):
                yield approval.start(), approval[1]

    def _option_at(self, text: str, *, by_text: bool = True) -> str | None:
        """The option that the text opens with, `_HEDGED` if it offers several, or None."""
        text = text[_length(_FILLER, text) : 2000]
        sentence = _folded(prose.first_sentence(text))
        if by_text and len(sentence) > 3 and (letter := self._with_text(sentence)):
            return letter
        label = _LEADING_LABEL.match(text)
        if label and self._is_label(label, text):
            letter, rest = label[1].upper(), text[label.end() :]
            if _lists_options(text):
                return _HEDGED
            own_text = re.match(rf"[ .:(-]*{re.escape(self._texts[letter])}\)?", rest, re.I)
            return _HEDGED if _SECOND_LABEL.match(rest[own_text.end() if own_text else 0 :]) else letter
        return self._opening_text(_folded(text.partition("\n")[0])) if by_text else None

    def _is_label(self, label: re.Match[str], text: str) -> bool:
        letter, rest = label[1], text[label.end() :]
        if letter.upper() not in self._texts:
            return False
        if label[0] != letter or _folded(rest).startswith(self._texts[letter.upper()]):
            return True
        if letter.islower():
            return not re.match(r" *\w", rest) and letter not in self._texts.values()
        return letter not in "AI" or bool(_NOT_AN_ARTICLE.match(rest))

    def _with_text(self, text: str) -> str | None:
        return next((letter for letter, option in self._texts.items() if option == text), None)

    def _opening_text(self, line: str) -> str | None:
        for text in (line, re.sub(r"^(?:the|an?) ", "", line)):
            opening = [option for option in self._texts.values() if text.startswith(option)]
            if opening:
                option = max(opening, key=len)
                rest = text[len(option) :]
                if re.match(rf",? ?(?:{prose.HEDGE_WORD}|and)\b", rest) or self._opening_text(rest.lstrip(",、/ ")):
                    return _HEDGED
                if re.match(r"$|[.,](?!\d)|[;!。]| ?[(]| (?:because|since|as|which)\b", rest):
                    return self._with_text(option)
        return None

    def _standing_alone(self, text: str) -> str | None:
        """A label that opens the reply or makes up its last line, unless the reply lists the options."""
        lines = list(_LABELLED_LINE.finditer(text))
        letters = [line[1] for line in lines if line[1] in self._texts]
        last_line = text.rpartition("\n")[2].strip()
        if re.fullmatch(rf"{_LABEL}\.?", last_line) and (len(set(letters)) <= 1 or letters[-1] in letters[:-1]):
            return self._option_at(last_line, by_text=False)
        if len(set(letters)) > 1:
            first_line = text.partition("\n")[0].strip()
            is_bare = re.fullmatch(rf"{_LABEL}\.?", first_line) and letters[0] in letters[1:]
            return self._option_at(first_line, by_text=False) if is_bare else None
        if re.match(r"(?:[Oo]ption )?\(?[A-Za-z](?:[).:,、。]| *(?:\n|$)| [-(])", text):
            said = prose.first_sentence(text[3:])
            rejected = re.search(r"\b(?:is|are) (?:wrong|incorrect|not correct)\b", said)
            return None if rejected else self._option_at(text)
        return self._with_text(_folded(text.partition("\n")[0]))

    def _concluded(self, text: str) -> str | None:
        for statement in reversed(list(_WEAK_STATEMENT.finditer(text))):
            rest = text[statement.end() :]
            letter = self._option_at(rest, by_text=False)
            if letter is not None and not _NEGATION.search(prose.sentence_around(text, statement.end())):
                return letter
        return None

    def _only_one_named(self, text: str) -> str | None:
        """The one option that is named: by label and text anywhere, or by text at the end of a short reply."""
        folded = _folded(text)
        named = {}
        for letter, option in self._texts.items():
            if found := re.search(rf"(?<![a-z0-9.-]){re.escape(option)}(?![a-z0-9]|[.,]\d)", folded):
                named[letter] = found
        if len(named) != 1:
            return None
        [(letter, found)] = named.items()
        labelled = re.search(rf"(?<![a-z]){letter.lower()}[).:] ?$", folded[: found.start()])
        closes = found.end() == len(folded) and _folded(prose.first_sentence(text)) == folded
        doubted = _NEGATION.search(prose.sentence_around(folded, found.start()).replace(found[0], ""))
        return letter if (labelled or closes) and not doubted else None


def _lists_options(text: str) -> bool:
    return bool(re.match(r"\(?A[).:] [^\n]*\n *\(?B[).:] ", text))


def _folded(text: str) -> str:
    return " ".join(text.casefold().split()).rstrip(".。") or text.casefold()


def _length(pattern: re.Pattern[str], text: str) -> int:
    found = pattern.match(text)
    return found.end() if found else 0
