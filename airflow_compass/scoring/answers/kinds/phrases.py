"""Short free-form answers, such as a name, inside a sentence.

Nothing in its spelling marks such an answer. It is a run of words that the question does not hold, at a place where
sentences put their answer. The references only help to see where such a run starts and ends.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, Clause
from airflow_compass.scoring.answers.kinds.base import Group, Kind, Mention, is_filler
from airflow_compass.scoring.answers.questions import Question
from airflow_compass.scoring.answers.words import UNSPACED, stem

_TOKEN = re.compile(
    rf"[{UNSPACED}]|(?:(?<![\w])-(?=\d))?(?:(?![{UNSPACED}])\w|(?<=\d)[.,:](?=\d)|(?<=\w)['.](?=\w)(?!s\b))+"
)
_ORDINAL_ENDING = re.compile(r"(?<=\d)(?:st|nd|rd|th)$")
_ARTICLES = {"a", "an", "the"}
_FUNCTION_WORDS = _ARTICLES | set(
    """
    is are was were be been being am has have had do does did will would can could may might
    of in on at by for from to with as and or but not no yes also than then so therefore thus hence however
    it its s he she they his her their this that these those there i you we my your our
    who whom whose which what when where why how called named known actually according based
    answer question well sure think believe probably likely 是 的 为 在 了 和 于 由 叫 即 有 被 或
    """.split()  # noqa: SIM905
)
_WORDS_FOR_PLACES = ("where", "city", "town", "country", "state", "county")
_NAME_PARTICLES = {"of", "de", "da", "di", "van", "von", "der", "la", "le", "du", "the", "and"}
# With one of these, a name is another name: York is not New York, and Henry is not Henry VIII.
_CHANGES_A_NAME_BEFORE = set(
    "new north south east west northern southern eastern western old upper lower great little anti non ex vice".split()  # noqa: SIM905
)
_CHANGES_A_NAME_AFTER = re.compile(r"(?:[IVX]{2,}|[B-HJ-Z]|Jr|Sr|\d[\d.,]*|thousand|million|billion|hundred)")
_OWNS_SOMEONE = re.compile(r"'s (?:father|mother|son|daughter|brother|sister|wife|husband|successor|rival)\b")
_ANSWER_POSITION = re.compile(
    r"""(?:\b(?:is|are|was|were|be|by|called|named|known as|termed|it's|that's|means)|[:是为叫])"""
    r"""(?: (?:actually|probably|the|an?|in|on|at))*[ "']*$"""
)
_ONLY_RELATED = re.compile(
    words.any_of("""
        than | unlike | like | not | besides | near | next to | after | before | ahead of | behind | 比
        (?:rival|contemporary|friend) of | (?:inspired|influenced) by
        succeeded | followed | beat(?:ing)? | defeat(?:ed|ing) | replac(?:ed|ing)
    """)
    + "(?: the(?: [a-z-]+)?)? ?$"
)
_GUESSING = re.compile(r"\b(?:either|maybe|perhaps|possibly|could|might|may)\b|可能")
# A name that a noun follows only describes it, as in "by French artist Manet".
_AFTER_A_NAME = re.compile(r" ?(?:$|[^\w ])| (?:in|on|at|of|for|from|during|who|which|and|with|after|around|as|to)\b")
_AFTER_A_WORD = re.compile(r""" ?(?:$|[^\w ])| (?:which|that)\b""")
_AFTER_A_SUBJECT = re.compile(
    r" ?(?:$|[.!(])|, (?:the|an?|which|who)\b| (?:is|are|was|were|has|have|had|wrote|won|\w+ed)\b|[是为]"
)
_ASKS_WHO = re.compile(r"\bwho|\bby\b|\b(?:which|what) (?:\w+ )?\w+(?:er|or|ist)\b")
_ASKS_WHERE_OR_WHEN = re.compile(
    r"(?:question:)? *(?:where|when|(?:in|on|from|at) (?:which|what))\b|.*\bin (?:which|what) \w+\?"
)
_CONTEXT = 60
_SIGNS_AFTER = re.compile(r"[+#]{1,2}")

SameText = Callable[[str, str], bool]
"""Takes some words of a reply, and a reference."""


class _Token(NamedTuple):
    start: int
    end: int
    word: str


class Phrases(Kind):
    """A few words. The answer is those words as the reply writes them.

    Args:
        question: What was asked.
        accepted: The references.
        is_same: Whether some words count as a reference. Default: case, accents and marks make no difference.
    """

    comes_first = True

    def __init__(self, question: str, accepted: Sequence[str], is_same: SameText | None = None) -> None:
        self._is_same = is_same
        asked = Question(question)
        self._request = asked.request
        # The words of a passage are left out, since the answer is among them.
        self._asked = {stem(token.word) for token in _tokens(asked.without_passage)}
        self._asked_words = self._asked - _FUNCTION_WORDS
        self._is_place = not self._asked.isdisjoint(map(stem, _WORDS_FOR_PLACES))
        self._accepted: dict[str, list[tuple[str, ...]]] = {}
        """The words of each reference, by its first word, the longest first."""
        self._spelling: dict[tuple[str, ...], str] = {}
        for reference in accepted:
            key = tuple(token.word for token in _tokens(markup.normal_characters(reference)))
            if key and key not in self._spelling:
                self._spelling[key] = reference
        for key in sorted(self._spelling, key=len, reverse=True):
            self._accepted.setdefault(key[0], []).append(key)
        self._references = set(self._spelling.values())
        self._wants_a_name = sum(map(_is_name, accepted)) > len(accepted) / 2
        self.literals = [text for reference in accepted if " " in (text := markup.normal_characters(reference).lower())]

    def is_accepted(self, value: str | None) -> bool:
        """Whether a value that the reader gave is one of the references."""
        return value in self._references

    def takes_up_question(self, text: str) -> bool:
        """Whether a text repeats one of the question's words."""
        return any(stem(token.word) in self._asked_words for token in _tokens(text))

    def adds_only_context(self, phrase: str) -> bool:
        """Whether a phrase is a reference with words of the question, as in "3 races", or with a place or an author."""
        # "Paris, France" is one place, where "Keats, Byron" is two guesses.
        head = re.split(r", (?=[A-Z])" if self._is_place else r", (?=\d{4}\b)| by (?=[A-Z])", phrase, maxsplit=1)[0]
        tokens = _tokens(head)
        match = next(self._matches(tokens, Clause.of(head)), None)
        if match is None or (head != phrase and "country" in self._request):
            return False
        others = [token for token in tokens if not match.start <= token.start < match.end]
        return all(stem(token.word) in self._asked_words for token in others)

    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        text = clause.text
        tokens = _tokens(text)
        matches = list(self._matches(tokens, clause))
        taken = {position for match in matches for position in range(match.start, match.end)}
        others = [run for run in self._new_runs(tokens, text, taken) if clause.words[run.start] != ASIDE]
        if announced and not matches and not others and tokens:
            # The answer may be one of the things that the question offers.
            others = [Mention(tokens[0].start, tokens[-1].end, text[tokens[0].start : tokens[-1].end])]
        return sorted(matches + others)

    def combine(self, group: Group, clause: Clause) -> Answer:
        accepted = [value for value in group.values if self.is_accepted(value)]
        rivals = [value for value in group.values if not self.is_accepted(value) and self._could_be_the_answer(value)]
        # One more item makes another list.
        lengthens_a_list = bool(accepted) and ", " in accepted[0] and len(group.values) > 1
        if lengthens_a_list:
            return Answer(clause.text[group.start : group.end])
        if accepted and not rivals and not (group.are_alternatives and len(group.values) > len(accepted)):
            return Answer(accepted[0])
        if group.are_alternatives and len(group.values) > 1:
            between = clause.words[max(group.start - 15, 0) : group.end]
            if accepted and "(or " in between:
                return Answer(accepted[0])
            # Without a word of doubt, "or" may only give another name for the same thing.
            return UNCLEAR if accepted and not _GUESSING.search(between) else NO_ANSWER
        if accepted and self._is_one_name(group, clause):
            return Answer(accepted[0])
        return Answer(clause.text[group.start : group.end])

    def choose(self, groups: Sequence[Group], clause: Clause, *, announced: bool) -> Answer | None:
        placed = [group for group in groups if self._is_placed_as_an_answer(group, clause)]
        for group in groups:
            if any(map(self.is_accepted, group.values)) and not self._is_only_related(group, clause):
                earlier = [other for other in groups if other.start < group.start and self._is_rival(other)]
                # Of two years, the first is the answer wherever it stands.
                rivals = [other for other in earlier if other in placed or _are_years(other.values[0], group.values[0])]
                if group in placed or not rivals:
                    return self.combine(group, clause)
        candidates = [group for group in placed if announced or self._is_rival(group)]
        if not candidates and announced:
            candidates = list(groups)
        return self.combine(candidates[0], clause) if candidates else None

    def unbox(self, content: str) -> Answer:
        return super().unbox(markup.without_latex(content))

    def _is_one_name(self, group: Group, clause: Clause) -> bool:
        """Whether a group names one thing, as "Paris, France" and "July 20, 1969" do and "Keats, Byron" does not."""
        if re.search(r"\band\b|、", clause.words[group.start : group.end]) or len(group.values) > 3:
            return False
        if "country" in self._request:
            return self.is_accepted(group.values[-1])
        return self._is_place or group.values[-1].isdigit()

    def _matches(self, tokens: Sequence[_Token], clause: Clause) -> Iterator[Mention]:
        """Yield the places where a reference stands as a name of its own."""
        text, index = clause.text, 0
        while index < len(tokens):
            keys = self._accepted.get(tokens[index].word, ())
            key = next(
                (key for key in keys if key == tuple(token.word for token in tokens[index : index + len(key)])), None
            )
            if key is None or _is_part_of_another_name(tokens, index, index + len(key), text):
                index += 1
                continue
            start, end = tokens[index].start, tokens[index + len(key) - 1].end
            reference = self._spelling[key]
            is_reference = self._is_same is None or _is_written_as(reference, text, start, end, self._is_same)
            yield Mention(start, end, reference if is_reference else _with_its_signs(text, start, end))
            index += len(key)

    def _new_runs(self, tokens: Sequence[_Token], text: str, taken: set[int]) -> list[Mention]:
        """Return the runs of words that the question does not hold. One that touches a reference belongs to it."""
        runs: list[list[_Token]] = []
        previous = None
        for token in tokens:
            is_name = _is_name(text[token.start : token.end])
            is_word = token.word not in _FUNCTION_WORDS and token.start not in taken
            if is_word and (is_name or stem(token.word) not in self._asked):
                gap = text[previous.end : token.start] if previous else "."
                same_style = previous and is_name == _is_name(text[previous.start : previous.end])
                if same_style and (
                    gap in ("", " ", "-", ". ") or (is_name and gap.strip() in _NAME_PARTICLES - {"and"})
                ):
                    runs[-1].append(token)
                else:
                    runs.append([token])
                previous = token
        return [
            Mention(run[0].start, run[-1].end, text[run[0].start : run[-1].end])
            for run in runs
            if any(stem(token.word) not in self._asked for token in run)
            and taken.isdisjoint(range(run[0].start - 3, run[-1].end + 2) if _touches(run, text, taken) else ())
        ]

    def _is_placed_as_an_answer(self, group: Group, clause: Clause) -> bool:
        """Whether a group opens the clause, or follows a word such as "is" and ends its phrase."""
        is_accepted = any(map(self.is_accepted, group.values))
        if is_filler(re.sub(r"\b(?:the|an?) $", "", clause.words[: group.start][-200:])):
            is_name = " " in group.values[0] and _is_name(group.values[0].rpartition(" ")[2])
            could_answer = is_name or _AFTER_A_SUBJECT.match(clause.words, group.end)
            return is_accepted or bool(could_answer and not _ASKS_WHERE_OR_WHEN.match(self._request))
        lead_in = _ANSWER_POSITION.search(_before(group, clause))
        # "By" names a person, who is the answer only to a question about one.
        if not lead_in or (lead_in[0].startswith("by") and not is_accepted and not _ASKS_WHO.search(self._request)):
            return False
        ending = _AFTER_A_NAME if _is_name(group.values[-1]) else _AFTER_A_WORD
        return is_accepted or bool(ending.match(clause.words, group.end))

    def _is_only_related(self, group: Group, clause: Clause) -> bool:
        """Whether a group is only what the answer is compared with or follows, unless that is what was asked."""
        relation = _ONLY_RELATED.search(_before(group, clause))
        return relation is not None and relation[0].split()[0][:5] not in self._request

    def _is_rival(self, group: Group) -> bool:
        """Whether a group could be the reply's answer, and is not just a fuller name of something in the question."""
        return any(
            self._could_be_the_answer(value)
            and not any(stem(token.word) in self._asked_words for token in _tokens(value))
            for value in group.values
        )

    def _could_be_the_answer(self, value: str) -> bool:
        """Whether some words are of the references' sort: a number for a number, and a name for a name."""
        wants_a_number = any(reference[:1].isdigit() for reference in self._references)
        if value[:1].isdigit() or wants_a_number:
            return wants_a_number and any(map(str.isdigit, value))
        return _is_name(value) or not (self._wants_a_name or value.endswith("ed"))


def _tokens(text: str) -> list[_Token]:
    """Return the words of a text but its articles, in lower case and without accents or inner marks."""
    tokens = (_Token(word.start(), word.end(), _fold(word[0])) for word in _TOKEN.finditer(text))
    return [token for token in tokens if token.word not in _ARTICLES]


def _fold(word: str) -> str:
    if not word.isascii():
        word = "".join(part for part in unicodedata.normalize("NFD", word) if not "\u0300" <= part <= "\u036f")
    word = _ORDINAL_ENDING.sub("", word.casefold())
    return word.replace(",", "") if word[-1].isdigit() else re.sub("['.]", "", word)


def _are_years(first: str, second: str) -> bool:
    return bool(re.fullmatch(r"\d{4} \d{4}", f"{first} {second}"))


def _is_written_as(reference: str, text: str, start: int, end: int, is_same: SameText) -> bool:
    """Whether a reference's words stand in a text with its own signs around them, as those of C++ and $5."""
    bare = re.sub(r"(?i)^(?:the|an?) ", "", reference)
    tokens = _tokens(bare)
    start, end = max(start - tokens[0].start, 0), end + len(bare) - tokens[-1].end
    return is_same(_with_its_signs(text, start, end), bare)


def _with_its_signs(text: str, start: int, end: int) -> str:
    """Return a part of a text with the signs that make it another name, as "++" does after "C"."""
    signs = _SIGNS_AFTER.match(text, end)
    return text[start : signs.end() if signs else end]


def _is_name(text: str) -> bool:
    return text[:1].isupper() or text[:1].isdigit()


def _touches(run: Sequence[_Token], text: str, taken: set[int]) -> bool:
    """Whether only a space or an initial's full stop parts a run from a reference, as in "Abraham Lincoln"."""
    start, end = run[0].start, run[-1].end
    return (start - 2 in taken and text[start - 1] in " -") or (end + 1 in taken and text[end] in " -")


def _is_part_of_another_name(tokens: Sequence[_Token], first: int, last: int, text: str) -> bool:
    if first > 0 and text[tokens[first - 1].end : tokens[first].start] in (" ", "-"):
        before = tokens[first - 1]
        if before.word in _CHANGES_A_NAME_BEFORE and (text[before.start].isupper() or text[before.end] == "-"):
            return True
    if _OWNS_SOMEONE.match(text, tokens[last - 1].end):
        return True
    if last < len(tokens) and text[tokens[last - 1].end : tokens[last].start] == " ":
        return bool(_CHANGES_A_NAME_AFTER.fullmatch(text, tokens[last].start, tokens[last].end))
    return False


def _before(group: Group, clause: Clause) -> str:
    return clause.words[max(group.start - _CONTEXT, 0) : group.start]
